#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "server/worker/backend/block_parts.h"
#include "server/worker/backend/cuda/queue_stream.h"
#include "server/worker/backend/cuda/segment_graph.h"

namespace weft::cuda {

// The CUDA graph of one slice of a block. Call Refresh before each Launch: it applies changes to
// the steps, and rebuilds the graph if the worker's SliceCache has evicted it.
class SliceGraph {
 public:
  SliceGraph(QueueContext& context, const Nodes& nodes, uint32_t first_step,
             std::vector<StepParts> steps);

  // Null if the slice has nothing to do.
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
  uint32_t first_step_;  // The BoundStepId of the block's first step.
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
  // Call Begin before a launch and End after it. Other work that is queued between two slices
  // counts as part of the second, unless Break is called.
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

  std::deque<Stamp> stamps_;  // A slice begins at the stamp before the one that ends it.
  std::map<const Gpu*, std::vector<Owned<CUevent>>> spare_;
  bool joined_ = false;
};

}  // namespace weft::cuda
