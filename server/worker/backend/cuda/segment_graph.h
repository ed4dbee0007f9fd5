#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/worker/backend/cuda/completion_counter.h"
#include "server/worker/backend/cuda/controller.h"
#include "server/worker/backend/cuda/node.h"
#include "server/worker/backend/cuda/queue_stream.h"

namespace weft::cuda {

using Nodes = IdVector<BoundStepId, std::unique_ptr<Node>>;

// The CUDA graph of instructions [begin, end): one Run, or a whole segment if there is a
// controller. If there is a completion counter, it ends the Run's graph. The arguments must outlive
// the graph.
class SegmentGraph {
 public:
  SegmentGraph(QueueContext& context, const Nodes& nodes, uint32_t begin, uint32_t end,
               Controller* controller, CompletionCounter* counter);

  // Builds the graph, or rebuilds it after an update that the driver refused.
  absl::Status BuildIfNeeded(QueueStats& stats);
  // Call this when a step's description has changed, and then call BuildIfNeeded.
  absl::Status Update(BoundStepId id, QueueStats& stats);
  absl::Status Launch(QueueStream& stream);

 private:
  absl::StatusOr<AddedBlock> AddBlock(CUgraph graph, uint32_t run, const BlockOptions& options);
  absl::Status SetPriorities(uint32_t run);
  bool MayOverlap(BoundStepId earlier, BoundStepId later) const;
  absl::StatusOr<CUgraphNode> AddStep(CUgraph graph, BoundStepId id,
                                      std::span<const CUgraphNode> after, bool early,
                                      const device::Predicate* predicate);
  absl::Status Describe(BoundStepId id, CUgraphNodeParams& parameters);
  absl::Status BuildLauncher();

  QueueContext& context_;
  const Nodes& nodes_;
  uint32_t begin_;
  uint32_t first_step_;
  Controller* controller_;
  CompletionCounter* counter_;
  bool from_device_;
  const Gpu* gpu_ = nullptr;  // Null if the graph has nothing to do.

  std::vector<CUgraphNode> handles_;  // Each step's node, or a stand-in for it.
  // A step's unrolled copies.
  std::multimap<BoundStepId, std::pair<CUgraphNode, const device::Predicate*>> unrolled_handles_;
  bool has_priorities_ = false;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
  Owned<CUgraphExec> launcher_;  // For a launch from the device.
  bool uploaded_ = false;
};

}  // namespace weft::cuda
