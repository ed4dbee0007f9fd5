#pragma once

#include <optional>
#include <string>

#include "server/compiler/lift/names.h"

namespace weft::ptx {

// Returns C++ that does what the instruction does, without its guard. Returns nothing unless it is
// arithmetic that the optimiser gains by understanding.
std::optional<std::string> LiftArithmetic(const Instruction& instruction, LiftedNames& names);

}  // namespace weft::ptx
