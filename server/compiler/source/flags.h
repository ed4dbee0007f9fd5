#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"

namespace weft {

// A module's compiler flags and defines, once CheckOptions has accepted them.
struct ModuleOptions {
  int standard = 20;                    // Of C++.
  int architecture = 0;                 // 90 if the code needs sm_90a, which no other GPU has.
  std::vector<std::string> cuda_flags;  // The CPU has no use for them.
  std::string directives;               // A #define or #undef on each line.
};

absl::StatusOr<ModuleOptions> CheckOptions(const Module& module);

}  // namespace weft
