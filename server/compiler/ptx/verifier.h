// Checks that a function is understood in full and is well formed. Code is verified before a
// rewrite, to see whether it is opaque, and again after it, to catch the rewrite's own mistakes.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// The function's names must be bound. `is_defined` says whether its module has a name.
absl::Status Verify(const Function& function, absl::FunctionRef<bool(std::string_view)> is_defined);

}  // namespace weft::ptx
