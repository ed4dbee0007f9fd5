// Compiles a plan's specialised kernels: it has their stages lifted, writes their entries, and
// gives the whole to NVRTC.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/plan/specialised_kernel.h"
#include "server/compiler/runner.h"
#include "server/protocol/code.h"

namespace weft {

// These are Compiler::Specialise and Compiler::NameOf.
absl::StatusOr<CompiledGraph> BuildSpecialised(const Graph& graph, const CompiledGraph& compiled,
                                               std::span<const SpecialisedKernel> kernels,
                                               const CompileTools& tools);
std::string DigestOfSpecialised(const CompiledGraph& compiled,
                                std::span<const SpecialisedKernel> kernels);

}  // namespace weft
