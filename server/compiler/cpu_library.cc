#include "server/compiler/cpu_library.h"

#include "base/status_macros.h"
#include "server/compiler/files.h"
#include "server/compiler/prelude.h"
#include "server/compiler/source/mentions.h"
#include "server/protocol/codec.h"

namespace weft {

absl::StatusOr<std::string> BuildCpuLibrary(std::string_view ptx, const CpuRequest& request,
                                            std::span<const Kernel* const> kernels,
                                            const CompileTools& tools) {
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (!file.name.contains("/translated/") && !file.name.ends_with("/cpu_abi.h")) continue;
    WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / file.name, file.content));
  }
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, request));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitPtx, ptx));
  WEFT_ASSIGN_OR_RETURN(const auto outcome, tools.runner.Translate(directory, tools.deadline));
  if (outcome.succeeded) return ReadWholeFile(directory / kUnitBinary);

  const absl::StatusOr<std::string> answer = ReadWholeFile(directory / kUnitAnswer);
  if (!answer.ok()) {
    const std::string_view log = outcome.log;
    const std::string_view error = log.substr(std::min(log.find("error"), log.size()), 400);
    return KernelError(*kernels[0],
                       absl::StrCat("the host's compiler refused what Weft made of the PTX: ",
                                    error.substr(0, error.find('\n'))));
  }
  WEFT_ASSIGN_OR_RETURN(const CpuRefusal refusal, Codec<CpuRefusal>::Parse(*answer));
  return KernelError(*kernels[refusal.kernel % kernels.size()], refusal.problem,
                     refusal.problem.starts_with("the CPU") ? "run this task on a GPU" : "");
}

}  // namespace weft
