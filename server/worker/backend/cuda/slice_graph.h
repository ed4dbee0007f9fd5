#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/worker/backend/block_parts.h"
#include "server/worker/backend/cuda/queue_stream.h"
#include "server/worker/backend/cuda/segment_graph.h"

namespace weft::cuda {

// The CUDA graph of one slice of a block. It catches up with changed steps only when it is used,
// and is built again if the worker's SliceCache has dropped it.
class SliceGraph {
 public:
  SliceGraph(QueueContext& context, const Nodes& nodes, uint32_t first_step,
             std::vector<StepParts> steps);

  // Null if it has nothing to do.
  const Gpu* gpu() const { return gpu_; }

  // `versions` has, for each step, the execution queue's version when its description last changed.
  absl::Status Refresh(std::span<const uint64_t> versions, uint64_t version, QueueStats& stats);
  absl::Status Launch(QueueStream& stream);

 private:
  BoundStepId IdOf(const StepParts& parts) const { return BoundStepId{first_step_ + parts.step}; }
  absl::Status Describe(const StepParts& parts, CUgraphNodeParams& parameters);
  absl::Status Build();
  uint32_t CountBranches() const;
  void Drop();

  QueueContext& context_;
  const Nodes& nodes_;
  uint32_t first_step_;  // Of the block.
  std::vector<StepParts> steps_;
  const Gpu* gpu_ = nullptr;

  uint64_t version_ = 0;
  std::vector<CUgraphNode> handles_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
  SliceCache::Entry cache_entry_;
};

// Times an execution queue's slices by the GPU's clock. A slice that is queued behind another costs
// one event.
class SliceClock {
 public:
  // These two go around the launch. Other work of the execution queue that is queued between two
  // slices counts as the second's, unless Break is called.
  absl::Status Begin(const Gpu& gpu, QueueStream& stream);
  absl::Status End(QueueStream& stream);
  void Break() { joined_ = false; }

  // As ExecutionQueue::TakeSliceTime.
  std::optional<std::chrono::nanoseconds> Take();

 private:
  struct Stamp {
    const Gpu* gpu;
    Owned<CUevent> event;
    bool ends_slice;
  };

  absl::Status Record(const Gpu& gpu, QueueStream& stream, bool ends_slice);
  void RetireFirst();

  std::deque<Stamp> stamps_;  // A slice begins at the one before its end.
  std::map<const Gpu*, std::vector<Owned<CUevent>>> spare_;
  bool joined_ = false;
};

}  // namespace weft::cuda
