// Writes the entry of a specialised kernel, which deals its stages' threads to its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/plan/specialised_kernel.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// Returns the name of the function for a kernel, given a request that lacks only names; see
// server/compiler/lift/lift.h.
using FindLifted = absl::FunctionRef<std::string(KernelId, LiftRequest)>;

// The text needs prelude/specialised/schedules.h.
std::string WriteSpecialisedEntry(const SpecialisedKernel& kernel, std::string_view name,
                                  FindLifted find_lifted);

std::vector<uint32_t> ParameterBytes(const SpecialisedKernel& kernel);

}  // namespace weft
