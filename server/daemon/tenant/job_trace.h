#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/protocol/trace_span.h"
#include "weft/v1/job.pb.h"

namespace weft {

// Collects the timeline of one job. Construct it when the job is submitted.
class JobTrace {
 public:
  // If the job came with its graph, `received_ns` is when, by the steady clock. Otherwise it is 0.
  explicit JobTrace(int64_t received_ns);

  // The spans may come from a worker, so their number, names and times are clamped.
  void Add(std::span<const TraceSpan> spans);
  // Returns the spans in time order, split into one or more messages that any client accepts. Any
  // gap before the first step is reported as queueing.
  std::vector<v1::Trace> Finish() &&;

 private:
  int64_t submitted_ns_;
  int64_t origin_ns_;
  std::vector<TraceSpan> spans_;
};

}  // namespace weft
