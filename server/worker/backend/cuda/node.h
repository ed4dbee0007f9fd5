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
        bound(executable.plan),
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

class Node {
 public:
  virtual ~Node() = default;

  // With the step's present addresses and arguments, and for as long as those stay. The step's GPU
  // is current.
  virtual absl::Status Describe(CUgraphNodeParams& parameters) = 0;
  // The same for the step's parts [first, end); see PartsOf. It holds until the next description.
  virtual absl::Status DescribePart(CUgraphNodeParams& parameters, uint32_t /*first*/,
                                    uint32_t /*end*/) {
    return Describe(parameters);
  }
  // The same for a launch that does nothing if its predicate is shut. Only a chain can be asked.
  virtual absl::Status DescribePredicated(CUgraphNodeParams& /*parameters*/,
                                          const device::Predicate*) {
    return absl::InternalError("the step has no predicate");
  }
  // Before it is first described. As a stream's: the lower, the sooner its blocks get the GPU.
  virtual void SetPriority(int) {}
  // For what a description can't say.
  virtual absl::Status SetAttributes(CUgraphNode) { return absl::OkStatus(); }
  // Returns whether the description may now differ.
  virtual bool ApplyChange(const BoundPlan::Change&) { return true; }

  // Whether it is a kernel that may be started before the kernel in front of it ends, since it
  // waits for that by itself.
  virtual bool MayStartEarly() const { return false; }
  virtual bool RunsOnHost() const { return false; }
  // Whether it may set the failure word, and what it means if it did.
  virtual bool MayFail() const { return false; }
  virtual absl::Status Explain(int32_t) const { return absl::InternalError("a step failed"); }
};

// Null for a step that does nothing.
absl::StatusOr<std::unique_ptr<Node>> MakeNode(QueueContext& context, BoundStepId id);

// Adds a step to `graph` and sets its attributes. An error names the step's task. `node` is null
// for a step that does nothing.
absl::StatusOr<CUgraphNode> AddStepNode(const BoundPlan& bound, BoundStepId id, Node* node,
                                        CUgraph graph, std::span<const CUgraphNode> after,
                                        CUgraphNodeParams& parameters,
                                        const CUgraphEdgeData* edges = nullptr);

CUgraphNodeParams KernelParameters(CUfunction function, const LaunchShape& shape, void** arguments);

// For a kernel node.
absl::Status SetNodePriority(CUgraphNode node, int priority);

// Steps without a node leave nulls and repeats, which the driver refuses.
void Deduplicate(std::vector<CUgraphNode>& nodes);

// The kinds of node that have a file of their own.
absl::StatusOr<std::unique_ptr<Node>> MakeMemoryNode(QueueContext& context, BoundStepId id);
absl::StatusOr<std::unique_ptr<Node>> MakeRecordedNode(QueueContext& context, BoundStepId id);

}  // namespace weft::cuda
