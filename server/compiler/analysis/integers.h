// What PTX's instructions on integers and predicates compute.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "server/compiler/analysis/expressions.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Reads a literal. A float in hexadecimal counts as its bits.
std::optional<int64_t> BitsOfNumber(std::string_view text);
// Whether a literal is a float of another size, and so has other bits as an operand.
bool IsConverted(std::string_view literal, uint32_t bits);

// `read` gives the operand at a position, as a number of so many bits. `register_bits` is the size
// of the result's register. Returns nothing for an instruction that a summary has no expression
// for.
std::optional<uint32_t> IntegerResultOf(const Instruction& instruction, uint32_t register_bits,
                                        absl::FunctionRef<uint32_t(size_t, uint32_t)> read,
                                        Expressions& expressions);

// What a wider register holds once it is given a value of that type.
uint32_t Extended(uint32_t value, Type type, uint32_t register_bits, Expressions& expressions);

}  // namespace weft::ptx
