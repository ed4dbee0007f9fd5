#include "server/worker/backend/cuda/segment_graph.h"

#include <functional>

#include "core/plan/cost.h"
#include "server/worker/backend/program.h"

namespace weft::cuda {

SegmentGraph::SegmentGraph(QueueContext& context, const Nodes& nodes, uint32_t begin, uint32_t end,
                           Controller* controller, CompletionCounter* counter)
    : context_(context),
      nodes_(nodes),
      begin_(begin),
      first_step_(context.bound.FirstStep(begin)),
      controller_(controller),
      counter_(counter),
      from_device_(context.bound.plan().device_launch),
      handles_(context.bound.FirstStep(end) - first_step_) {
  if (controller != nullptr) gpu_ = &controller->gpu();
  for (uint32_t i = 0; i < handles_.size() && gpu_ == nullptr; ++i) {
    const BoundStepId id{first_step_ + i};
    if (nodes[id] != nullptr) gpu_ = &context.machine.At(context.bound.step(id).place);
  }
}

absl::Status SegmentGraph::BuildIfNeeded(QueueStats& stats) {
  if (executable_ != nullptr || gpu_ == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(graph_, MakeGraph(*gpu_));
  unrolled_handles_.clear();
  if (controller_ != nullptr) {
    WEFT_RETURN_IF_ERROR(
        controller_->BuildInto(graph_.get(), std::bind_front(&SegmentGraph::AddBlock, this)));
  } else {
    WEFT_ASSIGN_OR_RETURN(const AddedBlock block, AddBlock(graph_.get(), begin_, {}));
    if (counter_ != nullptr)
      WEFT_RETURN_IF_ERROR(AddNode(graph_.get(), block.ends, counter_->Describe()).status());
  }
  WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
  auto executable = Instantiate(
      graph_.get(), (from_device_ ? CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH : 0) |
                        (has_priorities_ ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0));
  if (!executable.ok()) {
    return AsRefusal(executable.status(), from_device_
                                              ? "CUDA can't launch this graph from the device"
                                              : "CUDA can't run this graph");
  }
  executable_ = *std::move(executable);
  ++stats.graphs_built;
  return from_device_ ? BuildLauncher() : absl::OkStatus();
}

absl::StatusOr<AddedBlock> SegmentGraph::AddBlock(CUgraph graph, uint32_t run,
                                                  const BlockOptions& options) {
  if (!options.unrolled && !from_device_) WEFT_RETURN_IF_ERROR(SetPriorities(run));
  const uint32_t first = context_.bound.FirstStep(run);
  const uint32_t count = context_.bound.FirstStep(run + 1) - first;
  std::vector<CUgraphNode> handles(count);
  std::vector<bool> followed(count);
  std::vector<CUgraphNode> after;
  for (uint32_t i = 0; i < count; ++i) {
    const BoundStepId id{first + i};
    const auto& earlier_steps = context_.bound.step(id).after;
    after.clear();
    for (const StepId earlier : earlier_steps) {
      after.push_back(handles[Number(earlier)]);
      followed[Number(earlier)] = true;
    }
    bool early = earlier_steps.size() == 1 &&
                 MayOverlap(BoundStepId{first + Number(earlier_steps.front())}, id);
    if (earlier_steps.empty()) {
      after = options.after;
      // A block with one end ends in its last step.
      early = options.follows_itself && after.size() == 1 &&
              MayOverlap(BoundStepId{first + count - 1}, id);
    }
    // While other processes use the GPU, a graph with branches can hang if it is launched right
    // after cuGraphUpload (driver 580). A graph that the device launches needs that call, so its
    // steps run in sequence, and its launch waits for the upload.
    if (from_device_ && i > 0) {
      after = {handles[i - 1]};
      followed[i - 1] = true;
    }
    Deduplicate(after);
    const device::Predicate* predicate = i == 0 ? options.first_predicate : options.later_predicate;
    WEFT_ASSIGN_OR_RETURN(handles[i], AddStep(graph, id, after, early, predicate));
    if (options.unrolled) {
      unrolled_handles_.emplace(id, std::pair(handles[i], predicate));
    } else {
      handles_[Number(id) - first_step_] = handles[i];
    }
  }
  std::vector<CUgraphNode> ends;
  for (uint32_t i = 0; i < count; ++i) {
    if (!followed[i]) ends.push_back(handles[i]);
  }
  Deduplicate(ends);
  if (ends.empty()) {
    WEFT_ASSIGN_OR_RETURN(const CUgraphNode nothing, AddIdleKernel(context_.machine, *gpu_, graph));
    ends.push_back(nothing);
  }
  return AddedBlock{std::move(handles), std::move(ends)};
}

absl::Status SegmentGraph::SetPriorities(uint32_t run) {
  const Plan& plan = context_.bound.plan();
  const IdVector<StepId, uint8_t> urgencies =
      Urgencies(plan, plan.blocks[std::get<instruction::Run>(plan.program[run]).block]);
  if (urgencies.empty()) return absl::OkStatus();
  int last = 0;
  int first = 0;
  WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuCtxGetStreamPriorityRange, &last, &first));
  for (uint32_t i = 0; i < urgencies.size(); ++i) {
    if (Node* node = nodes_[BoundStepId{context_.bound.FirstStep(run) + i}].get()) {
      node->SetPriority(last + (first - last) * urgencies[StepId{i}] / kMostUrgent);
    }
  }
  has_priorities_ = true;
  return absl::OkStatus();
}

// The earlier launch must wait for those before it too, so that its end implies theirs.
bool SegmentGraph::MayOverlap(BoundStepId earlier, BoundStepId later) const {
  const auto waits_by_itself = [&](BoundStepId at) {
    return nodes_[at] != nullptr && nodes_[at]->MayStartEarly();
  };
  return !from_device_ && waits_by_itself(earlier) && waits_by_itself(later) &&
         context_.bound.step(earlier).place == context_.bound.step(later).place;
}

absl::StatusOr<CUgraphNode> SegmentGraph::AddStep(CUgraph graph, BoundStepId id,
                                                  std::span<const CUgraphNode> after, bool early,
                                                  const device::Predicate* predicate) {
  CUgraphNodeParams parameters = {};
  if (nodes_[id] == nullptr) {
    if (after.size() <= 1) return after.empty() ? nullptr : after.front();
    parameters.type = CU_GRAPH_NODE_TYPE_EMPTY;
    return AddNode(graph, after, parameters);
  }
  WEFT_RETURN_IF_ERROR(predicate == nullptr
                           ? Describe(id, parameters)
                           : nodes_[id]->DescribePredicated(parameters, predicate));
  static constexpr CUgraphEdgeData kEarly = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                             .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  return AddStepNode(context_.bound, id, nodes_[id].get(), graph, after, parameters,
                     early ? &kEarly : nullptr);
}

absl::Status SegmentGraph::Describe(BoundStepId id, CUgraphNodeParams& parameters) {
  const Step& step = context_.bound.step(id);
  WEFT_RETURN_IF_ERROR(context_.machine.At(step.place).MakeCurrent());
  return Blame(context_.bound.plan(), step, nodes_[id]->Describe(parameters));
}

absl::Status SegmentGraph::BuildLauncher() {
  WEFT_ASSIGN_OR_RETURN(const CUfunction function,
                        context_.machine.BuiltIn(*gpu_, "launch", "WeftLaunch"));
  device::DeviceLaunchArguments arguments = {executable_.get(),
                                             {context_.failure_word, device::kDeviceLaunchStep}};
  void* pointer = &arguments;
  WEFT_ASSIGN_OR_RETURN(const Owned<CUgraph> graph, MakeGraph(*gpu_));
  WEFT_RETURN_IF_ERROR(AddNode(graph.get(), {}, KernelParameters(function, {}, &pointer)).status());
  WEFT_ASSIGN_OR_RETURN(launcher_, Instantiate(graph.get()));
  uploaded_ = false;
  return absl::OkStatus();
}

absl::Status SegmentGraph::Update(BoundStepId id, QueueStats& stats) {
  if (executable_ == nullptr) return absl::OkStatus();
  CUgraphNodeParams parameters = {};
  WEFT_RETURN_IF_ERROR(Describe(id, parameters));
  const auto set = [&](CUgraphNode node) {
    return WEFT_CU(cuGraphExecNodeSetParams, executable_.get(), node, &parameters);
  };
  absl::Status status = set(handles_[Number(id) - first_step_]);
  for (auto [copy, end] = unrolled_handles_.equal_range(id); copy != end; ++copy) {
    const auto [node, predicate] = copy->second;
    WEFT_RETURN_IF_ERROR(predicate == nullptr
                             ? Describe(id, parameters)
                             : nodes_[id]->DescribePredicated(parameters, predicate));
    status.Update(set(node));
  }
  if (absl::IsAborted(status)) return status;
  if (status.ok()) {
    ++stats.nodes_updated;
    uploaded_ = false;
  } else {
    ++stats.updates_refused;
    executable_.reset();
  }
  return absl::OkStatus();
}

absl::Status SegmentGraph::Launch(QueueStream& queue_stream) {
  if (gpu_ == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(*gpu_));
  if (!from_device_) return WEFT_CU(cuGraphLaunch, executable_.get(), stream);
  if (!std::exchange(uploaded_, true)) {
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphUpload, executable_.get(), stream));
    // The execution queue is idle, so this waits only for the upload; see AddBlock.
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamSynchronize, stream));
  }
  return WEFT_CU(cuGraphLaunch, launcher_.get(), stream);
}

}  // namespace weft::cuda
