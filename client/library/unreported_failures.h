// A job that is refused, or is atomic and fails, leaves its data with the old value. If nobody
// waits for the job, a read of that data would look like the job's result. So the read reports the
// failure.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

namespace weft::inline library::detail {

// One of a graph's data.
struct DataUse {
  std::string name;  // Empty for the data of a child graph.
  uint64_t id = 0;   // In the daemon; 0 if each job has its own.
  bool changed = false;
};

// The daemon's data that one job uses.
struct Footprint {
  std::vector<uint64_t> Ids(bool only_changed) const;

  std::shared_ptr<const std::vector<DataUse>> graph;
  absl::flat_hash_map<std::string, uint64_t> bindings;
};

// Jobs are known by their tags, which rise in the order in which they were started.
class UnreportedFailures {
 public:
  bool empty() const { return failures_.empty(); }

  void JobFailed(uint64_t job, const Footprint& footprint, const absl::Status& why);
  // If the job used spoiled data, the data that it changed is spoiled too.
  void JobSucceeded(uint64_t job, const Footprint& footprint);
  void Overwritten(uint64_t data, uint64_t after_job);
  void Reported(uint64_t job) { failures_.erase(job); }

  // Each returns the first failure that spoiled the data, or OK, and marks that failure as
  // reported.
  absl::Status TakeForRead(uint64_t data, uint64_t after_job);
  absl::Status TakeForJob(uint64_t job, const Footprint& footprint);

 private:
  // Data is spoiled for the jobs after `since`, up to and including `until`.
  struct Interval {
    uint64_t since = 0;
    uint64_t until = std::numeric_limits<uint64_t>::max();
  };
  struct Failure {
    bool Spoils(uint64_t data, uint64_t job) const;

    absl::Status why;
    absl::flat_hash_map<uint64_t, Interval> spoiled;  // By the data's id.
  };

  absl::Status Take(const std::vector<uint64_t>& data, uint64_t job);

  absl::btree_map<uint64_t, Failure> failures_;  // By job.
};

}  // namespace weft::inline library::detail
