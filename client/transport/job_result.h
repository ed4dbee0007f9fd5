#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/transport/array.h"
#include "weft/v1/job.pb.h"

namespace weft::client {

struct Emit {
  std::string name;
  Array value;
};

// Everything that a job's events have reported.
struct JobResult {
  uint64_t id = 0;
  uint64_t tag = 0;
  v1::JobState state = v1::JOB_STATE_UNSPECIFIED;
  absl::Status status;  // Why it failed, was cancelled or was refused.
  v1::JobStats stats;
  std::vector<Emit> emits;
  std::map<std::string, Array> outputs;
  std::string printed;  // What the job's kernels printed.
  v1::Trace trace;
};

// Puts the events of one job together.
class JobGatherer {
 public:
  // Returns whether this was the job's last event.
  bool Add(const v1::JobEvent& event);

  // Holds whole values only. The caller may take emits and printed text out as they come.
  JobResult& result() { return result_; }

 private:
  std::optional<Array> Join(const v1::ValueChunk& chunk);

  JobResult result_;
  std::map<std::string, Array> unfinished_;
};

// Adds a chunk to the value that it is part of.
void AppendChunk(const v1::ValueChunk& chunk, Array& value);

}  // namespace weft::client
