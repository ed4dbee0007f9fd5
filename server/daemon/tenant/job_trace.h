#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "server/protocol/trace_span.h"
#include "weft/v1/job.pb.h"

namespace weft {

// Gathers the timeline of one job, which is being submitted now.
class JobTrace {
 public:
  // If its graph came with it, `received_ns` is when, by the steady clock; otherwise 0.
  explicit JobTrace(int64_t received_ns);

  // They may be a worker's, so nothing in them is trusted.
  void Add(std::span<const TraceSpan> spans);
  // In order of time, in messages of a size that any client takes. Time that nothing else accounts
  // for, up to the first step, is queueing.
  std::vector<v1::Trace> Finish() &&;

 private:
  int64_t submitted_ns_;
  int64_t origin_ns_;
  std::vector<TraceSpan> spans_;
};

// The start of the timelines of a tenant's last few traced jobs.
class RecentTraces {
 public:
  void Keep(uint64_t job, const v1::Trace& trace);
  const v1::Trace* Find(uint64_t job) const;

 private:
  std::deque<std::pair<uint64_t, v1::Trace>> traces_;
};

}  // namespace weft
