// Says which registers an instruction sets, and where a kernel's parameters lie.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Tells a register from all others of its function.
using RegisterId = std::pair<uint32_t, std::string_view>;

// Returns nothing unless the operand is a register, or an address in one.
std::optional<RegisterId> RegisterIn(const Function& function, const Operand& operand);

// The operands that an instruction sets, in order.
std::vector<const Operand*> ResultsOf(const Instruction& instruction);

constexpr uint64_t kMaxArgumentBytes = 32 << 10;  // No GPU takes more.

// Where a kernel's parameter starts among its arguments; core/graph/kernel.h has the layout.
uint64_t ArgumentOffset(const Function& entry, size_t parameter);

// If the instruction loads from a kernel's parameter by its name, where among the arguments.
std::optional<uint64_t> ArgumentLoadedBy(const Function& entry, const Instruction& instruction);

}  // namespace weft::ptx
