#include "server/worker/backend/cuda/queue.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/plan/steps.h"
#include "server/worker/backend/cuda/segment_graph.h"
#include "server/worker/backend/cuda/slice_graph.h"

namespace weft::cuda {
namespace {

// In pinned memory.
struct Words {
  device::U64 failure;  // It and the next are a FailedCheck if a check fails first.
  device::U64 failed_value;
  uint32_t mark;
};

class CudaQueue final : public ExecutionQueue {
 public:
  CudaQueue(Machine& machine, std::shared_ptr<const Executable> executable, PinnedMemory words)
      : executable_(std::move(executable)),
        plan_(executable_->plan),
        words_(std::move(words)),
        context_(machine, *executable_, &this->words().failure),
        controllers_(plan_.segments.size()),
        graphs_(plan_.program.size()),
        graph_of_step_(context_.bound.step_count()),
        step_versions_(context_.bound.step_count()),
        stream_(machine.At(Place::kHost)) {}

  absl::Status Load() {
    for (uint32_t id = 0; id < context_.bound.step_count(); ++id) {
      WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Node> node, MakeNode(context_, BoundStepId{id}));
      nodes_.push_back(std::move(node));
    }
    // The device's copy of a graph is not updated in stream order.
    pipelines_ = !plan_.device_launch && !MayFail(0, plan_.program.size()) &&
                 !MakesChecks(0, plan_.program.size()) && plan_.late_values.size() == 1 &&
                 !AnyNode(0, plan_.program.size(),
                          [](const Node&, const Step& step) { return RunsAlone(step); });
    for (size_t i = 0; i < plan_.segments.size(); ++i) {
      if (!FitsConditionalNodes(plan_.segments[i])) continue;
      // After a failed check, a loop does no harm until ReachedMark stops it, unless it emits.
      const auto [begin, end, driver] = plan_.segments[i];
      const bool emits = std::any_of(
          plan_.program.begin() + begin, plan_.program.begin() + end,
          [](const Instruction& one) { return std::holds_alternative<instruction::Emit>(one); });
      controllers_[i] =
          std::make_unique<Controller>(context_, plan_.segments[i], [&](uint32_t run) {
            return MayFail(run, run + 1) || (emits && MakesChecks(run, run + 1));
          });
    }
    if (pipelines_ && CompletionCounter::Suits(plan_) && !executable_->prints) {
      WEFT_ASSIGN_OR_RETURN(counter_, CompletionCounter::Make(context_, *nodes_.front()));
    }
    for (auto& [gpu, tables] : context_.tables) WEFT_RETURN_IF_ERROR(tables.Allocate());
    return stream_.Anywhere().status();
  }

  bool Pipelines() const override { return pipelines_; }

  absl::Status Bind(std::span<const RegionBinding> changed, std::string_view parameters) override {
    context_.bound.Bind(changed, parameters);
    undriven_.reset();
    WEFT_RETURN_IF_ERROR(ApplyChanges());
    if (std::exchange(built_, true)) return absl::OkStatus();
    for (size_t i = 0; i < plan_.segments.size(); ++i) WEFT_RETURN_IF_ERROR(BuildSegment(i));
    return counter_ != nullptr ? counter_->RefreshJobBatch(version_) : absl::OkStatus();
  }

  absl::Status Run(const Position& at) override {
    clock_.Break();
    WEFT_RETURN_IF_ERROR(BindValues(at));
    if (RunsAloneAt(at.next)) return RunAlone(at.next);
    if (HasOwnGraph(at.next) && counter_ == nullptr) return Launch(at.next);
    WEFT_ASSIGN_OR_RETURN(SliceGraph* const graph, ReadySlice(at.next, PartsAt(at.next).All()));
    return graph->Launch(stream_);
  }

  absl::Status RunAndStore(const Position& at, uint32_t* word, uint32_t value) override {
    if (counter_ == nullptr) return ExecutionQueue::RunAndStore(at, word, value);
    WEFT_RETURN_IF_ERROR(PrepareCounter(word, value, 1));
    return graphs_[at.next]->Launch(stream_);
  }

  absl::Status RunJobBatch(uint32_t* word, uint32_t first_value) override {
    if (counter_ == nullptr) return ExecutionQueue::RunJobBatch(word, first_value);
    WEFT_RETURN_IF_ERROR(PrepareCounter(word, first_value, kJobsPerBatch));
    WEFT_RETURN_IF_ERROR(counter_->RefreshJobBatch(version_));
    return counter_->LaunchJobBatch(stream_);
  }

  absl::Status RunSlice(const Position& at, TimeSlice slice) override {
    WEFT_RETURN_IF_ERROR(BindValues(at));
    if (RunsAloneAt(at.next)) {
      WEFT_RETURN_IF_ERROR(clock_.Begin(context_.machine.At(FirstStepAt(at.next).place), stream_));
      WEFT_RETURN_IF_ERROR(RunAlone(at.next));
    } else {
      WEFT_ASSIGN_OR_RETURN(SliceGraph* const graph, ReadySlice(at.next, slice));
      const Gpu& gpu = graph->gpu() != nullptr ? *graph->gpu() : context_.machine.At(Place::kHost);
      WEFT_RETURN_IF_ERROR(clock_.Begin(gpu, stream_));
      WEFT_RETURN_IF_ERROR(graph->Launch(stream_));
    }
    context_.machine.CountSubmission();
    return clock_.End(stream_);
  }

  std::optional<std::chrono::nanoseconds> TakeSliceTime() override { return clock_.Take(); }
  std::chrono::nanoseconds ShortestSlice() const override { return {}; }

  absl::Status Fetch(BufferId buffer) override {
    const Gpu& gpu = context_.machine.At(plan_.PlaceOf(buffer));
    fetched_bytes_ = plan_.buffers[buffer].bytes;
    if (fetched_bytes_ > fetch_capacity_) {
      WEFT_ASSIGN_OR_RETURN(fetched_, AllocatePinned(gpu, fetched_bytes_));
      fetch_capacity_ = fetched_bytes_;
    }
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, stream_.On(gpu));
    return WEFT_CU(cuMemcpyAsync, DevicePointer(fetched_.get()),
                   DevicePointer(context_.bound.AddressOf(buffer)), fetched_bytes_, stream);
  }

  absl::Status Store(uint32_t* word, uint32_t value) override {
    last_submission_ = context_.machine.CountSubmission();
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, stream_.Anywhere());
    const CUresult result = driver().cuStreamWriteValue32(stream, DevicePointer(word), value, 0);
    if (result != CUDA_ERROR_NOT_SUPPORTED) return ToStatus(result, "cuStreamWriteValue32");
    // A GPU without stream memory operations takes a little longer.
    return WEFT_CU(cuMemsetD32Async, DevicePointer(word), value, 1, stream);
  }

  absl::Status WaitFor(ExecutionQueue& other) override {
    clock_.Break();
    return stream_.WaitFor(static_cast<CudaQueue&>(other).stream_);
  }

  absl::Status Mark() override { return Store(&words().mark, ++last_mark_); }

  bool ReachedMark() override {
    // Streams share a few hardware queues, so another execution queue's later work may be stuck
    // behind this loop. In that case the lease lapses, and the loop stops and is queued again.
    if (driver_ != nullptr && last_submission_ == context_.machine.submissions())
      driver_->RenewLease();
    if (driver_ != nullptr && context_.bound.HasFailed()) driver_->AskToYield();
    return std::atomic_ref(words().mark) == last_mark_;
  }

  absl::Status Check() override { return stream_.Check(); }

  std::string_view Fetched() const override { return {fetched_.get(), fetched_bytes_}; }

  absl::Status Failure() override {
    const uint64_t word = std::atomic_ref(words().failure);
    if (word == 0) return absl::OkStatus();
    const uint32_t step = word - 1;
    const int32_t value = word >> 32;
    if (step == device::kDeviceLaunchStep) {
      return absl::InternalError(
          absl::StrCat("the device couldn't launch the graph: CUDA error ", value));
    }
    if ((word & FailedCheck::kTaskMark) != 0)
      return ToStatus(
          std::bit_cast<FailedCheck>(std::array{words().failure, words().failed_value}));
    return nodes_.at(step)->Explain(value);
  }

  // The driver hands over what kernels have printed when a stream is waited for.
  void FlushPrinted() override {
    const absl::StatusOr<CUstream> stream = stream_.Anywhere();
    LogIfFailed(stream.ok() ? WEFT_CU(cuStreamSynchronize, *stream) : stream.status());
  }

  bool CanDrive(uint32_t segment) const override {
    return controllers_[segment] != nullptr && !undriven_;
  }

  absl::Status Drive(uint32_t index, const Position& from) override {
    clock_.Break();
    const Segment& segment = plan_.segments[index];
    driver_ = nullptr;
    for (uint32_t at = segment.begin; at < segment.end; ++at) {
      if (context_.bound.BindLateValues(at, from.counters).ok()) continue;
      // The job may never get to that step, so the worker follows it to find out.
      undriven_ = from;
      return absl::OkStatus();
    }
    driver_ = controllers_[index].get();
    WEFT_RETURN_IF_ERROR(BindLiveCounters(segment, *driver_, from.counters));
    // Prepare must come last, because rebuilding the graph changes its conditional handles.
    driver_->Prepare(from);
    return Launch(segment.begin);
  }

  void AskToYield() override {
    if (driver_ != nullptr) driver_->AskToYield();
  }
  std::optional<EmittedValue> TakeEmit() override {
    return driver_ != nullptr ? driver_->TakeEmit() : std::nullopt;
  }
  DriveResult Driven() const override {
    return undriven_ ? DriveResult{*undriven_} : driver_->Result();
  }

  QueueStats TakeStats() override { return std::exchange(stats_, {}); }

 private:
  Words& words() const { return *reinterpret_cast<Words*>(words_.get()); }

  template <typename Test>
  bool AnyNode(uint32_t begin, uint32_t end, const Test& test) const {
    for (uint32_t i = context_.bound.FirstStep(begin); i < context_.bound.FirstStep(end); ++i) {
      const BoundStepId id{i};
      if (nodes_[id] != nullptr && test(*nodes_[id], context_.bound.step(id))) return true;
    }
    return false;
  }

  bool MayFail(uint32_t begin, uint32_t end) const {
    return AnyNode(begin, end, [](const Node& node, const Step&) { return node.MayFail(); });
  }

  bool MakesChecks(uint32_t begin, uint32_t end) const {
    return AnyNode(begin, end, [](const Node&, const Step& step) { return HasChecks(step); });
  }

  absl::Status BindValues(const Position& at) {
    context_.bound.BindCounters(at.next, at.counters);
    return context_.bound.BindLateValues(at.next, at.counters);
  }

  const Step& FirstStepAt(uint32_t run) const {
    return context_.bound.step(BoundStepId{context_.bound.FirstStep(run)});
  }
  bool RunsAloneAt(uint32_t run) const {
    return context_.bound.FirstStep(run + 1) > context_.bound.FirstStep(run) &&
           RunsAlone(FirstStepAt(run));
  }

  absl::Status RunAlone(uint32_t run) {
    WEFT_RETURN_IF_ERROR(UploadChanges());
    const Step& step = FirstStepAt(run);
    WEFT_ASSIGN_OR_RETURN(const CUstream stream, stream_.On(context_.machine.At(step.place)));
    WEFT_RETURN_IF_ERROR(context_.machine.At(step.place).MakeCurrent());
    return Blame(plan_, step, nodes_[BoundStepId{context_.bound.FirstStep(run)}]->RunOn(stream));
  }

  bool FitsConditionalNodes(const Segment& segment) const {
    return segment.driver && !plan_.device_launch &&
           !AnyNode(segment.begin, segment.end, [&](const Node& node, const Step& step) {
             return node.RunsOnHost() ||
                    &context_.machine.At(step.place) != &context_.machine.At(*segment.driver);
           });
  }

  // False if the Run is part of a driven segment's graph, or runs as a slice.
  bool HasOwnGraph(uint32_t run) const {
    const auto segment = std::ranges::upper_bound(plan_.segments, run, {}, &Segment::end);
    return controllers_[segment - plan_.segments.begin()] == nullptr && graphs_[run] != nullptr;
  }

  const BlockParts& PartsAt(uint32_t run) {
    const BlockId block = std::get<instruction::Run>(plan_.program[run]).block;
    return parts_.try_emplace(block, plan_.blocks[block]).first->second;
  }

  absl::StatusOr<SliceGraph*> ReadySlice(uint32_t run, TimeSlice slice) {
    WEFT_RETURN_IF_ERROR(UploadChanges());
    std::unique_ptr<SliceGraph>& graph = slices_[{run, slice}];
    if (graph == nullptr) {
      graph = std::make_unique<SliceGraph>(context_, nodes_, context_.bound.FirstStep(run),
                                           PartsAt(run).In(slice));
    }
    WEFT_RETURN_IF_ERROR(graph->Refresh(step_versions_, version_, stats_));
    return graph.get();
  }

  absl::Status BuildSegment(size_t index) {
    const Segment& segment = plan_.segments[index];
    if (std::unique_ptr<Controller>& controller = controllers_[index]) {
      const std::vector<int64_t> zeros(context_.counter_count);
      WEFT_RETURN_IF_ERROR(BindLiveCounters(segment, *controller, zeros));
      const absl::Status status = BuildGraph(segment.begin, segment.end, controller.get());
      if (status.ok() || absl::IsAborted(status)) return status;
      spdlog::info("the worker follows a segment that the device can't: {}", status.message());
      std::fill(graph_of_step_.begin() + context_.bound.FirstStep(segment.begin),
                graph_of_step_.begin() + context_.bound.FirstStep(segment.end), nullptr);
      graphs_[segment.begin].reset();
      controller.reset();
    }
    for (uint32_t at = segment.begin; at < segment.end; ++at) {
      if (!std::holds_alternative<instruction::Run>(plan_.program[at]) || RunsAloneAt(at)) continue;
      if (++undriven_runs_ <= kMaxUndrivenGraphs || plan_.device_launch) {
        WEFT_RETURN_IF_ERROR(BuildGraph(at, at + 1, nullptr));
      }
    }
    return absl::OkStatus();
  }

  absl::Status BuildGraph(uint32_t begin, uint32_t end, Controller* controller) {
    graphs_[begin] =
        std::make_unique<SegmentGraph>(context_, nodes_, begin, end, controller, counter_.get());
    std::fill(graph_of_step_.begin() + context_.bound.FirstStep(begin),
              graph_of_step_.begin() + context_.bound.FirstStep(end), graphs_[begin].get());
    return graphs_[begin]->BuildIfNeeded(stats_);
  }

  absl::Status BindLiveCounters(const Segment& segment, const Controller& controller,
                                std::span<const int64_t> counters) {
    for (uint32_t at = segment.begin; at < segment.end; ++at) {
      context_.bound.BindCounters(at, counters, controller.live_counters());
    }
    return ApplyChanges();
  }

  // Brings nodes and the host's image of the tables up to date with the bound plan.
  absl::Status ApplyChanges() {
    const std::vector<BoundPlan::Change> changes = context_.bound.TakeChanges();
    std::vector<BoundStepId> described;
    for (const BoundPlan::Change& change : changes) {
      Node* node = nodes_[change.step].get();
      if (node == nullptr) continue;
      const bool differs = node->ApplyChange(change);
      if (differs) step_versions_[change.step] = ++version_;
      if (graph_of_step_[change.step] == nullptr) continue;
      if (differs) {
        described.push_back(change.step);
      } else {
        ++stats_.nodes_updated;
      }
    }
    for (const BoundStepId id : described) {
      WEFT_RETURN_IF_ERROR(graph_of_step_[id]->Update(id, stats_));
    }
    for (const BoundStepId id : described) {
      WEFT_RETURN_IF_ERROR(graph_of_step_[id]->BuildIfNeeded(stats_));
    }
    return absl::OkStatus();
  }

  absl::Status UploadChanges() {
    WEFT_RETURN_IF_ERROR(ApplyChanges());
    for (auto& [gpu, tables] : context_.tables) WEFT_RETURN_IF_ERROR(tables.Upload(stream_));
    return absl::OkStatus();
  }

  absl::Status PrepareCounter(uint32_t* word, uint32_t value, uint32_t count) {
    clock_.Break();
    last_submission_ = context_.machine.CountSubmission();
    WEFT_RETURN_IF_ERROR(UploadChanges());
    return counter_->SetTarget(word, value, count, stream_);
  }

  absl::Status Launch(uint32_t instruction) {
    WEFT_RETURN_IF_ERROR(UploadChanges());
    return graphs_[instruction]->Launch(stream_);
  }

  const std::shared_ptr<const Executable> executable_;
  const Plan& plan_;
  PinnedMemory words_;
  QueueContext context_;
  Nodes nodes_;
  std::vector<std::unique_ptr<Controller>> controllers_;  // By segment.
  std::unique_ptr<CompletionCounter> counter_;
  std::vector<std::unique_ptr<SegmentGraph>> graphs_;  // By their first instruction.
  IdVector<BoundStepId, SegmentGraph*> graph_of_step_;
  std::map<BlockId, BlockParts> parts_;
  std::map<std::pair<uint32_t, TimeSlice>, std::unique_ptr<SliceGraph>> slices_;  // By instruction.
  IdVector<BoundStepId, uint64_t> step_versions_;  // See SliceGraph::Refresh.
  uint64_t version_ = 0;
  SliceClock clock_;
  QueueStream stream_;

  bool pipelines_ = false;
  bool built_ = false;
  uint32_t undriven_runs_ = 0;
  Controller* driver_ = nullptr;      // The controller of the last Drive.
  std::optional<Position> undriven_;  // Where this job was when a Drive gave up.
  uint32_t last_mark_ = 0;
  uint64_t last_submission_ = 0;
  PinnedMemory fetched_;
  uint64_t fetched_bytes_ = 0;
  uint64_t fetch_capacity_ = 0;
  QueueStats stats_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    Machine& machine, std::shared_ptr<const Executable> executable) {
  WEFT_ASSIGN_OR_RETURN(PinnedMemory words,
                        AllocatePinned(machine.At(Place::kHost), sizeof(Words)));
  auto queue = std::make_unique<CudaQueue>(machine, std::move(executable), std::move(words));
  WEFT_RETURN_IF_ERROR(queue->Load());
  return queue;
}

}  // namespace weft::cuda
