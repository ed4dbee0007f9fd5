#include "server/compiler/variants.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "base/status_macros.h"
#include "server/compiler/files.h"

namespace weft {

absl::StatusOr<FileCache::File> AddVariants(std::string_view ptx,
                                            const std::vector<VariantRequest>& requests,
                                            std::span<KernelRecord* const> records,
                                            const CompileTools& tools) {
  if (requests.empty()) return nullptr;
  const absl::StatusOr<CudaTarget> target = tools.runner.NvrtcTarget(tools.cuda_architecture);
  if (absl::IsFailedPrecondition(target.status())) return nullptr;
  WEFT_RETURN_IF_ERROR(target.status());

  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  WEFT_RETURN_IF_ERROR(WriteMessage(directory / kUnitRequests, requests));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitPtx, ptx));
  std::vector<std::string> flags;
  if (std::ranges::any_of(requests, &VariantRequest::wants_batched)) {
    flags.push_back(absl::StrCat("-arch=sm_", target->architecture));
  }
  WEFT_RETURN_IF_ERROR(
      tools.runner.ReadPtx("rewrite", directory, std::move(flags), tools.deadline));
  WEFT_ASSIGN_OR_RETURN(auto answers, ReadMessage<std::vector<Variants>>(directory / kUnitAnswer));
  answers.resize(requests.size());

  FileCache::File file;
  std::string name;
  if (std::ranges::any_of(answers, &Variants::max_batched_threads)) {
    WEFT_ASSIGN_OR_RETURN(const std::string code,
                          ReadWholeFile(directory / (target->as_ptx ? kUnitPtx : kUnitBinary)));
    name = DigestOf(code) + (target->as_ptx ? ".ptx" : ".cubin");
    WEFT_ASSIGN_OR_RETURN(file, tools.cache.Put(name, code));
  }
  for (size_t at = 0; at < requests.size(); ++at) {
    KernelRecord& record = *records[at];
    record.stage = std::move(answers[at].stage);
    record.max_batched_threads = answers[at].max_batched_threads;
    if (record.max_batched_threads != 0)
      record.code.batched = {name, BatchedName(requests[at].prefix)};
  }
  return file;
}

}  // namespace weft
