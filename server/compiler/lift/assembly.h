#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/compiler/lift/names.h"

namespace weft::ptx {

// Returns an asm statement that runs a part of the entry's body: one instruction, without its
// guard, or a whole scope that starts at statement `begin`.
//
// `symbol` gives the name of a variable or a function that C++ has no name for. If `address` isn't
// empty, it is an expression that takes the place of the instruction's own address.
absl::StatusOr<std::string> KeepAsAssembly(std::span<const Statement> statements, size_t begin,
                                           const Function& entry, LiftedNames& names,
                                           absl::FunctionRef<std::string(const Operand&)> symbol,
                                           std::string_view address = "");

}  // namespace weft::ptx
