// What a step becomes in a CUDA graph.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/worker/backend/bound_plan.h"
#include "server/worker/backend/cpu/step_runner.h"
#include "server/worker/backend/cuda/device/abi.h"
#include "server/worker/backend/cuda/kernels.h"
#include "server/worker/backend/cuda/machine.h"
#include "server/worker/backend/cuda/tables.h"
#include "server/worker/backend/program.h"

namespace weft::cuda {

// What the nodes of one execution queue share.
struct QueueContext {
  QueueContext(Machine& machine, const Executable& executable, device::U64* failure_word)
      : machine(machine),
        executable(executable),
        bound(executable.plan, *reinterpret_cast<FailedCheck*>(failure_word)),
        kernels(machine, executable),
        host_runner(executable, bound),
        failure_word(failure_word),
        counter_count(StartOf(executable.plan).counters.size()) {}

  Tables& TablesOn(const Gpu& gpu) { return tables.try_emplace(&gpu, gpu).first->second; }
  device::FailureSite SiteOf(BoundStepId id) const { return {failure_word, Number(id)}; }

  Machine& machine;
  const Executable& executable;
  BoundPlan bound;
  Kernels kernels;
  cpu::StepRunner host_runner;
  std::map<const Gpu*, Tables> tables;
  device::U64* failure_word;
  uint32_t counter_count;
};

// One step as a CUDA graph node. Several graphs may be built from the same Node.
class Node {
 public:
  virtual ~Node() = default;

  // Describes the node with the step's current addresses and arguments. The description is valid
  // until they change. The step's GPU must be current.
  virtual absl::Status Describe(CUgraphNodeParams& parameters) = 0;
  // Describes only the step's parts [first, end); see PartsOf. Valid until the next description.
  virtual absl::Status DescribePart(CUgraphNodeParams& parameters, uint32_t /*first*/,
                                    uint32_t /*end*/) {
    return Describe(parameters);
  }
  // Describes a launch that does nothing if the predicate is false. Only chains and specialised
  // kernels have one.
  virtual absl::Status DescribePredicated(CUgraphNodeParams& /*parameters*/,
                                          const device::Predicate*) {
    return absl::InternalError("the step has no predicate");
  }
  // Call this before Describe. As for streams, blocks with a lower number get the GPU sooner.
  virtual void SetPriority(int) {}
  // Sets what CUgraphNodeParams can't express, on a node that has just been added.
  virtual absl::Status SetAttributes(CUgraphNode) { return absl::OkStatus(); }
  // Takes in a change to the step. Returns true if the node must be described again.
  virtual bool ApplyChange(const BoundPlan::Change&) { return true; }

  // True for a kernel that may start before its predecessor ends, because it waits by itself.
  virtual bool MayStartEarly() const { return false; }
  virtual bool RunsOnHost() const { return false; }
  // For a step that RunsAlone, in place of Describe. It may wait for the stream.
  virtual absl::Status RunOn(CUstream) { return absl::InternalError("the step needs a graph"); }
  // Whether the step may set the failure word, and the error for a value that it left there.
  virtual bool MayFail() const { return false; }
  virtual absl::Status Explain(int32_t) const { return absl::InternalError("a step failed"); }
};

// Returns null for a step that does nothing.
absl::StatusOr<std::unique_ptr<Node>> MakeNode(QueueContext& context, BoundStepId id);

absl::StatusOr<CUgraphNode> AddNode(CUgraph graph, std::span<const CUgraphNode> after,
                                    CUgraphNodeParams parameters);
// Adds a kernel that does nothing, for a graph that must not be empty.
absl::StatusOr<CUgraphNode> AddIdleKernel(Machine& machine, const Gpu& gpu, CUgraph graph);
// Adds a step to `graph` and sets its attributes. An error names the step's task. `node` is null
// for a step that does nothing.
absl::StatusOr<CUgraphNode> AddStepNode(const BoundPlan& bound, BoundStepId id, Node* node,
                                        CUgraph graph, std::span<const CUgraphNode> after,
                                        CUgraphNodeParams& parameters,
                                        const CUgraphEdgeData* edges = nullptr);

CUgraphNodeParams KernelParameters(CUfunction function, const LaunchShape& shape, void** arguments);

// `node` must be a kernel node.
absl::Status SetNodePriority(CUgraphNode node, int priority);

// Removes nulls and duplicates, which steps without a node leave and the driver refuses.
void Deduplicate(std::vector<CUgraphNode>& nodes);

// The kinds of node that have a file of their own.
absl::StatusOr<std::unique_ptr<Node>> MakeMemoryNode(QueueContext& context, BoundStepId id);
absl::StatusOr<std::unique_ptr<Node>> MakeRecordedNode(QueueContext& context, BoundStepId id);

}  // namespace weft::cuda
