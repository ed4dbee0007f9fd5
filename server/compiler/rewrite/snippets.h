// Small pieces of code that several rewrites add.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Each instruction of the text that has no guard of its own gets `guard`.
void AppendCode(std::string_view text, std::vector<Statement>& body,
                const std::optional<Operand>& guard = std::nullopt);

// Returns code that sets a register as a load would, from the 64-bit register that holds the bytes.
std::string TakeFromWord(std::string_view word, int64_t offset, Type type, std::string_view target,
                         Type target_type);

// Returns code that sets a 64-bit register to the address that an operand such as [a+4] gives.
std::string TakeAddress(const Operand& address, std::string_view target);

// Line information refers to files that only the kernel's own module lists.
void DropLineInformation(std::vector<Statement>& body);

}  // namespace weft::ptx
