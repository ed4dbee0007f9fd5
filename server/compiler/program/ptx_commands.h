// The commands of weft-compile that read PTX, as server/protocol/toolchain.h describes them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace weft {

// Writes PTX to kUnitPtx, with its arithmetic pinned.
absl::Status WritePinned(std::string_view ptx);

// `build ptx`.
absl::Status ReadPtxModule();

// `rewrite nvrtc`. It loads NVRTC only if there are flags.
absl::Status MakeVariants(std::span<const std::string> flags);

// `summarise nvrtc`.
absl::Status SummariseKernels();
absl::Status LiftKernels();
absl::Status FinishSpecialised(std::span<const std::string> flags);
absl::Status InstrumentKernels(std::span<const std::string> flags);

// The first half of `translate host`, which writes kUnitSource. If the CPU can't run the code, it
// writes a CpuRefusal, and the error is INVALID_ARGUMENT.
absl::Status TranslateForCpu();

}  // namespace weft
