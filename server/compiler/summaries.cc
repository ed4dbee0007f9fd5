#include "server/compiler/summaries.h"

#include "base/status_macros.h"
#include "server/compiler/files.h"
#include "server/protocol/codec.h"

namespace weft {

absl::StatusOr<std::vector<Summary>> ReadSummaries(std::string_view ptx,
                                                   const std::vector<SummaryRequest>& requests,
                                                   const CompileTools& tools) {
  if (requests.empty()) return std::vector<Summary>();
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  std::string message;
  Codec<std::vector<SummaryRequest>>::Append(requests, message);
  WEFT_RETURN_IF_ERROR(WriteWholeFile(scratch->path() / kUnitRequests, message));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(scratch->path() / kUnitPtx, ptx));
  WEFT_RETURN_IF_ERROR(tools.runner.ReadPtx("summarise", scratch->path(), {}, tools.deadline));
  WEFT_ASSIGN_OR_RETURN(message, ReadWholeFile(scratch->path() / kUnitAnswer));
  WEFT_ASSIGN_OR_RETURN(auto summaries, Codec<std::vector<Summary>>::Parse(message));
  summaries.resize(requests.size());
  return summaries;
}

}  // namespace weft
