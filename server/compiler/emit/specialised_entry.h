// Writes the entry of a specialised kernel, which deals its stages' threads to its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/plan/specialised_kernel.h"

namespace weft {

// The function that a stage calls; see server/compiler/lift/lift.h.
struct LiftedStage {
  std::string name;
  uint32_t indices = 0;
};
using FindLifted = absl::FunctionRef<LiftedStage(const SpecialisedKernel::Stage&)>;

// The text needs prelude/specialised/schedules.h.
std::string WriteSpecialisedEntry(const SpecialisedKernel& kernel, std::string_view name,
                                  FindLifted find_lifted);

std::vector<uint32_t> ParameterBytes(const SpecialisedKernel& kernel);

}  // namespace weft
