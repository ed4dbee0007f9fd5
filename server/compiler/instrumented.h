// Has weft-compile add to a unit's kernels what their tasks need: see rewrite/instrument.h.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/compiler/runner.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// Whether the kernel's entry is an instrumented copy.
bool NeedsInstrumenting(const Kernel& kernel);
// All that the copy depends on, apart from its source.
std::string InstrumentationOf(const Kernel& kernel);

struct Instrumented {
  std::string ptx;
  std::string cubin;  // Only if there were flags.
};

// `kernels` has one for each request.
absl::StatusOr<Instrumented> Instrument(std::string_view ptx,
                                        const std::vector<InstrumentRequest>& requests,
                                        std::span<const Kernel* const> kernels,
                                        const std::vector<std::string>& flags,
                                        const CompileTools& tools);

}  // namespace weft
