#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/worker/backend/cuda/node.h"

namespace weft::cuda {

// A kernel at the end of a graph that does a Store's work, for as long as each stores one more than
// the last in the same word. It costs the device less than a Store does, and the host nothing.
class CompletionCounter {
 public:
  // Whether the job is one launch, to which a Store would add much. The kernel makes no fence for
  // the host, so the launch must keep to its own device's memory.
  static bool Suits(const Plan& plan);
  // `launch` is that step's node, and outlives it.
  static absl::StatusOr<std::unique_ptr<CompletionCounter>> Make(QueueContext& context,
                                                                 Node& launch);

  // It holds for as long as this does.
  CUgraphNodeParams Describe();
  // Comes before each launch of a graph with so many of these kernels.
  absl::Status SetTarget(uint32_t* word, uint32_t value, uint32_t count, QueueStream& stream);

  // The graph of a round has the launch and the kernel for each job. It catches up with the
  // launch's description only when it is used; `version` changes with that.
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
