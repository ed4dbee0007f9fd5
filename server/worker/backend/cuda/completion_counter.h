#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/worker/backend/cuda/node.h"

namespace weft::cuda {

// A kernel at the end of a graph that replaces a Store: each run writes the next consecutive value
// to the progress word. It costs the device less than a Store does, and costs the host nothing.
class CompletionCounter {
 public:
  // True if the job is one launch, where a Store would be much of the cost. The kernel has no
  // system-wide fence, so the launch may touch only its own device's memory.
  static bool Suits(const Plan& plan);
  // `launch` is the node of the plan's only step, and must outlive the counter.
  static absl::StatusOr<std::unique_ptr<CompletionCounter>> Make(QueueContext& context,
                                                                 Node& launch);

  // The result is valid for as long as this object lives.
  CUgraphNodeParams Describe();
  // Call this before launching a graph with `count` of these kernels. The first will store `value`.
  absl::Status SetTarget(uint32_t* word, uint32_t value, uint32_t count, QueueStream& stream);

  // A job batch's graph has the launch and this kernel once for each job. Refresh it before each
  // use, with a `version` that changes whenever the launch's description does.
  absl::Status RefreshJobBatch(uint64_t version);
  absl::Status LaunchJobBatch(QueueStream& stream);

 private:
  CompletionCounter(const Gpu& gpu, Node& launch, CUfunction function, DeviceMemory memory)
      : gpu_(gpu), launch_(launch), function_(function), memory_(std::move(memory)) {}

  absl::Status BuildJobBatch(CUgraphNodeParams& launch);

  const Gpu& gpu_;
  Node& launch_;
  CUfunction function_;
  DeviceMemory memory_;
  char* address_ = memory_.get();
  void* argument_ = &address_;
  device::CompletionCounterState next_ = {};  // What memory_ holds once all queued work has run.

  uint64_t version_ = 0;
  std::vector<CUgraphNode> launches_;
  Owned<CUgraph> job_batch_;
  Owned<CUgraphExec> executable_;
};

}  // namespace weft::cuda
