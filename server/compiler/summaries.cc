#include "server/compiler/summaries.h"

#include "base/status_macros.h"
#include "server/compiler/files.h"

namespace weft {

absl::StatusOr<std::vector<Reading>> ReadSummaries(std::string_view ptx,
                                                   const std::vector<SummaryRequest>& requests,
                                                   const CompileTools& tools) {
  if (requests.empty()) return std::vector<Reading>();
  WEFT_ASSIGN_OR_RETURN(const auto scratch, tools.cache.MakeScratch());
  WEFT_RETURN_IF_ERROR(WriteMessage(scratch->path() / kUnitRequests, requests));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(scratch->path() / kUnitPtx, ptx));
  WEFT_RETURN_IF_ERROR(tools.runner.ReadPtx("summarise", scratch->path(), {}, tools.deadline));
  WEFT_ASSIGN_OR_RETURN(auto summaries,
                        ReadMessage<std::vector<Reading>>(scratch->path() / kUnitAnswer));
  summaries.resize(requests.size());
  return summaries;
}

}  // namespace weft
