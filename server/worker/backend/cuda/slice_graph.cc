#include "server/worker/backend/cuda/slice_graph.h"

#include <algorithm>
#include <utility>

#include "server/worker/backend/program.h"

namespace weft::cuda {

SliceGraph::SliceGraph(QueueContext& context, const Nodes& nodes, uint32_t first_step,
                       std::vector<StepParts> steps)
    : context_(context),
      nodes_(nodes),
      first_step_(first_step),
      steps_(std::move(steps)),
      cache_entry_(context.machine.slice_cache(), CountBranches(), [this] { Drop(); }) {
  for (const StepParts& parts : steps_) {
    if (gpu_ == nullptr && nodes_[IdOf(parts)] != nullptr) {
      gpu_ = &context_.machine.At(context_.bound.step(IdOf(parts)).place);
    }
  }
}

absl::Status SliceGraph::Refresh(std::span<const uint64_t> versions, uint64_t version,
                                 QueueStats& stats) {
  if (gpu_ == nullptr) return absl::OkStatus();
  cache_entry_.Use();
  for (size_t i = 0; version != version_ && executable_ != nullptr && i < steps_.size(); ++i) {
    if (versions[Number(IdOf(steps_[i]))] <= version_) continue;
    CUgraphNodeParams parameters = {};
    WEFT_RETURN_IF_ERROR(Describe(steps_[i], parameters));
    const absl::Status status =
        WEFT_CU(cuGraphExecNodeSetParams, executable_.get(), handles_[i], &parameters);
    if (absl::IsAborted(status)) return status;
    if (!status.ok()) executable_.reset();
  }
  version_ = version;
  if (executable_ != nullptr) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Build());
  ++stats.graphs_built;
  return absl::OkStatus();
}

// The first launch also uploads the graph, so its time is a little too long. cuGraphUpload would
// avoid that, but can hang; see SegmentGraph::AddBlock.
absl::Status SliceGraph::Launch(QueueStream& queue_stream) {
  if (gpu_ == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(*gpu_));
  return WEFT_CU(cuGraphLaunch, executable_.get(), stream);
}

absl::Status SliceGraph::Describe(const StepParts& parts, CUgraphNodeParams& parameters) {
  const Step& step = context_.bound.step(IdOf(parts));
  WEFT_RETURN_IF_ERROR(context_.machine.At(step.place).MakeCurrent());
  return Blame(context_.bound.plan(), step,
               nodes_[IdOf(parts)]->DescribePart(parameters, parts.begin, parts.end));
}

absl::Status SliceGraph::Build() {
  WEFT_ASSIGN_OR_RETURN(graph_, MakeGraph(*gpu_));
  handles_.clear();
  const uint32_t first = steps_.front().step;
  std::vector<CUgraphNode> after;
  for (const StepParts& parts : steps_) {
    after.clear();
    for (const StepId earlier : context_.bound.step(IdOf(parts)).after) {
      if (Number(earlier) >= first) after.push_back(handles_[Number(earlier) - first]);
    }
    Node* node = nodes_[IdOf(parts)].get();
    CUgraphNodeParams parameters = {};
    parameters.type = CU_GRAPH_NODE_TYPE_EMPTY;
    if (node != nullptr) WEFT_RETURN_IF_ERROR(Describe(parts, parameters));
    WEFT_ASSIGN_OR_RETURN(const CUgraphNode added, AddStepNode(context_.bound, IdOf(parts), node,
                                                               graph_.get(), after, parameters));
    handles_.push_back(added);
  }
  WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
  WEFT_ASSIGN_OR_RETURN(executable_, Instantiate(graph_.get()));
  return absl::OkStatus();
}

// A step continues the branch of a predecessor, or starts a new branch if all of those are taken.
uint32_t SliceGraph::CountBranches() const {
  std::vector<bool> taken(steps_.size());
  return std::ranges::count_if(steps_, [&](const StepParts& parts) {
    for (const StepId earlier : context_.bound.step(IdOf(parts)).after) {
      if (Number(earlier) < steps_.front().step) continue;
      const size_t index = Number(earlier) - steps_.front().step;
      if (taken[index]) continue;
      taken[index] = true;
      return false;
    }
    return true;
  });
}

// The driver lets a launch that is under way finish.
void SliceGraph::Drop() {
  executable_.reset();
  graph_.reset();
}

absl::Status SliceClock::Begin(const Gpu& gpu, QueueStream& stream) {
  if (joined_ && stamps_.back().gpu == &gpu &&
      driver().cuEventQuery(stamps_.back().event.get()) == CUDA_ERROR_NOT_READY) {
    return absl::OkStatus();
  }
  return Record(gpu, stream, /*ends_slice=*/false);
}

absl::Status SliceClock::End(QueueStream& stream) {
  WEFT_RETURN_IF_ERROR(Record(*stamps_.back().gpu, stream, /*ends_slice=*/true));
  joined_ = true;
  return absl::OkStatus();
}

std::optional<std::chrono::nanoseconds> SliceClock::Take() {
  while (stamps_.size() > 1 && !stamps_[1].ends_slice) RetireFirst();
  float milliseconds = 0;
  // A fault is for ExecutionQueue::Check to report.
  if (stamps_.size() < 2 || driver().cuEventQuery(stamps_[1].event.get()) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  LogIfFailed(
      WEFT_CU(cuEventElapsedTime, &milliseconds, stamps_[0].event.get(), stamps_[1].event.get()));
  RetireFirst();
  return std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
}

absl::Status SliceClock::Record(const Gpu& gpu, QueueStream& queue_stream, bool ends_slice) {
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(gpu));
  std::vector<Owned<CUevent>>& spare = spare_[&gpu];
  if (spare.empty()) {
    CUevent event = nullptr;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuEventCreate, &event, CU_EVENT_DEFAULT));
    spare.emplace_back(event);
  }
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuEventRecord, spare.back().get(), stream));
  stamps_.push_back({&gpu, std::move(spare.back()), ends_slice});
  spare.pop_back();
  return absl::OkStatus();
}

void SliceClock::RetireFirst() {
  spare_[stamps_.front().gpu].push_back(std::move(stamps_.front().event));
  stamps_.pop_front();
}

}  // namespace weft::cuda
