#include "server/worker/backend/cpu/queue.h"

#include <sys/eventfd.h>

#include <atomic>
#include <deque>
#include <latch>
#include <map>
#include <system_error>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/plan/steps.h"
#include "server/worker/backend/bound_plan.h"
#include "server/worker/backend/cpu/dag.h"
#include "server/worker/backend/cpu/step_runner.h"
#include "server/worker/backend/program.h"

namespace weft::cpu {
namespace {

constexpr uint64_t kMaxHeldEmitBytes = 1 << 20;
// Each slice passes from the worker's thread to the execution queue's and back.
constexpr std::chrono::milliseconds kShortestSlice{2};
// The worker sleeps while a loop runs, and is woken this often to see whether the loop should
// yield.
constexpr std::chrono::milliseconds kBetweenSignsOfLife{20};

// Faults in kernels don't count.
bool MayFail(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  return HoldsAny<CallStep, VerifyStep>(step.action) || HasChecks(step) ||
         LateValuesOf(step) != LateId{} || (launch && launch->shape.cooperative);
}

class CpuQueue final : public ExecutionQueue {
 public:
  CpuQueue(std::shared_ptr<const Executable> executable, int progress_fd)
      : executable_(std::move(executable)),
        plan_(executable_->plan),
        progress_fd_(progress_fd),
        bound_(plan_, failed_check_),
        runner_(*executable_, bound_),
        dags_(plan_.program.size()) {}

  ~CpuQueue() override {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    queued_.Signal();
  }

  absl::Status Start() {
    for (uint32_t id = 0; id < bound_.step_count(); ++id) {
      WEFT_RETURN_IF_ERROR(runner_.Prepare(BoundStepId{id}));
      if (MayFail(bound_.step(BoundStepId{id}))) pipelines_ = false;
    }
    for (uint32_t at = 0; at < plan_.program.size(); ++at) {
      if (const auto* run = std::get_if<instruction::Run>(&plan_.program[at])) {
        const Block& block = plan_.blocks[run->block];
        const BlockParts& parts = parts_.try_emplace(at, block).first->second;
        dags_[at] = std::make_unique<Dag>(block, bound_.FirstStep(at), parts.In(parts.All()));
      }
    }
    stats_.graphs_built = plan_.segments.size();
    try {
      thread_ = std::jthread([this] { Serve(); });
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("can't start a thread: ", error.what()));
    }
    return absl::OkStatus();
  }

  bool Pipelines() const override { return pipelines_; }

  absl::Status Bind(std::span<const RegionBinding> changed, std::string_view parameters) override {
    return Queue([this, regions = std::vector(changed.begin(), changed.end()),
                  values = std::string(parameters)] { bound_.Bind(regions, values); });
  }

  absl::Status Run(const Position& at) override {
    return Queue([this, at] { RunBlock(at); });
  }

  absl::Status RunSlice(const Position& at, TimeSlice slice) override {
    return Queue([this, at, slice] {
      Dag& dag = DagOf(at.next, slice);
      const auto start = std::chrono::steady_clock::now();
      RunDag(at, dag);
      const absl::MutexLock lock(mutex_);
      slice_times_.push_back(std::chrono::steady_clock::now() - start);
      Notify();
    });
  }

  std::optional<std::chrono::nanoseconds> TakeSliceTime() override {
    const absl::MutexLock lock(mutex_);
    if (slice_times_.empty()) return std::nullopt;
    const std::chrono::nanoseconds time = slice_times_.front();
    slice_times_.pop_front();
    return time;
  }

  std::chrono::nanoseconds ShortestSlice() const override { return kShortestSlice; }

  absl::Status Fetch(BufferId buffer) override {
    return Queue([this, buffer] { fetched_ = BytesOf(buffer); });
  }

  absl::Status Store(uint32_t* word, uint32_t value) override {
    return Queue([this, word, value] {
      if (!failure_.ok()) Poison();
      std::atomic_ref(*word).store(value, std::memory_order_release);
      Notify();
    });
  }

  absl::Status WaitFor(ExecutionQueue& other) override {
    const auto reached = std::make_shared<std::latch>(1);
    WEFT_RETURN_IF_ERROR(static_cast<CpuQueue&>(other).Queue([reached] { reached->count_down(); }));
    return Queue([reached] { reached->wait(); });
  }

  absl::Status Mark() override {
    return Queue([this, mark = ++last_mark_] {
      reached_mark_ = mark;
      Notify();
    });
  }

  bool ReachedMark() override { return reached_mark_ == last_mark_; }

  absl::Status Check() override {
    return poisoned_ ? absl::AbortedError(failure_.message()) : absl::OkStatus();
  }

  std::string_view Fetched() const override { return fetched_; }
  absl::Status Failure() override { return failure_; }
  void FlushPrinted() override {}

  bool CanDrive(uint32_t segment) const override {
    return plan_.segments[segment].driver.has_value();
  }

  absl::Status Drive(uint32_t segment, const Position& from) override {
    asked_to_yield_ = false;
    driven_ = {.position = from};
    return Queue([this, end = plan_.segments[segment].end] {
      while (driven_.position.next != end && DriveOne(driven_.position)) {
      }
    });
  }

  void AskToYield() override { asked_to_yield_ = true; }

  std::optional<EmittedValue> TakeEmit() override {
    const absl::MutexLock lock(mutex_);
    if (emits_.empty()) return std::nullopt;
    EmittedValue value = std::move(emits_.front());
    emits_.pop_front();
    held_emit_bytes_ -= sizeof value + value.bytes.size();
    return value;
  }

  DriveResult Driven() const override { return driven_; }

  QueueStats TakeStats() override { return std::exchange(stats_, {}); }

 private:
  using Work = absl::AnyInvocable<void()>;

  absl::Status Queue(Work work) {
    {
      const absl::MutexLock lock(mutex_);
      queue_.push_back(std::move(work));
    }
    queued_.Signal();
    return absl::OkStatus();
  }

  void Serve() {
    std::vector<Work> batch;
    while (true) {
      {
        const absl::MutexLock lock(mutex_);
        while (queue_.empty() && !stopping_) queued_.Wait(&mutex_);
        if (queue_.empty()) return;
        batch.swap(queue_);
      }
      for (Work& work : batch) work();
      batch.clear();
    }
  }

  void Notify() const { eventfd_write(progress_fd_, 1); }

  // No job that is queued behind a failed one may run, here or in another execution queue. So this
  // thread blocks for good and the worker exits, as it does after a fault on a GPU.
  void Poison() {
    poisoned_ = true;
    Notify();
    poisoned_.wait(true);
  }

  std::string_view BytesOf(BufferId buffer) const {
    return {bound_.AddressOf(buffer), plan_.buffers[buffer].bytes};
  }

  Dag& DagOf(uint32_t at, TimeSlice slice) {
    std::unique_ptr<Dag>& dag = slices_[{at, slice}];
    if (dag == nullptr) {
      const Block& block = plan_.blocks[std::get<instruction::Run>(plan_.program[at]).block];
      dag = std::make_unique<Dag>(block, bound_.FirstStep(at), parts_.at(at).In(slice));
    }
    return *dag;
  }

  void RunBlock(const Position& at) { RunDag(at, *dags_[at.next]); }

  void RunDag(const Position& at, Dag& dag) {
    if (!failure_.ok()) return;
    bound_.BindCounters(at.next, at.counters);
    failure_ = bound_.BindLateValues(at.next, at.counters);
    if (failure_.ok()) failure_ = dag.Run(runner_);
    if (bound_.HasFailed()) failure_ = ToStatus(failed_check_);
  }

  // Carries out one instruction. Returns false if the Drive must stop.
  bool DriveOne(Position& position) {
    const Instruction& next = plan_.program[position.next];
    if (FollowJump(plan_, bound_.parameters(), position)) {
      if (!std::holds_alternative<instruction::NextPass>(next)) return true;
      if (const auto now = std::chrono::steady_clock::now(); now > next_sign_of_life_) {
        next_sign_of_life_ = now + kBetweenSignsOfLife;
        Notify();
      }
      return !asked_to_yield_;
    }
    if (const auto* jump = std::get_if<instruction::JumpIfClear>(&next)) {
      FollowFlag(*jump, BytesOf(jump->flag), position);
      return true;
    }
    if (const auto* run = std::get_if<instruction::Run>(&next)) {
      RunBlock(position);
      driven_.bytes_copied += plan_.blocks[run->block].bytes_copied;
    } else if (const auto* emit = std::get_if<instruction::Emit>(&next); !emit || !Hold(*emit)) {
      return false;
    }
    ++position.next;
    return failure_.ok();
  }

  // Buffers an emit for TakeEmit. Returns false if the buffer is full.
  bool Hold(const instruction::Emit& emit) {
    const absl::MutexLock lock(mutex_);
    if (held_emit_bytes_ >= kMaxHeldEmitBytes) return false;
    if (emits_.empty()) Notify();
    emits_.push_back({emit.task, std::string(emit.value ? BytesOf(*emit.value) : "")});
    held_emit_bytes_ += sizeof(EmittedValue) + emits_.back().bytes.size();
    return true;
  }

  const std::shared_ptr<const Executable> executable_;
  const Plan& plan_;
  const int progress_fd_;

  // Only the worker's main thread uses these.
  bool pipelines_ = true;
  uint32_t last_mark_ = 0;
  QueueStats stats_;

  // Only thread_ uses these, unless the queue is idle or poisoned.
  FailedCheck failed_check_;
  BoundPlan bound_;
  StepRunner runner_;
  std::vector<std::unique_ptr<Dag>> dags_;  // By instruction.
  std::map<uint32_t, BlockParts> parts_;    // By instruction.
  std::map<std::pair<uint32_t, TimeSlice>, std::unique_ptr<Dag>> slices_;
  absl::Status failure_;
  std::string fetched_;
  DriveResult driven_;
  std::chrono::steady_clock::time_point next_sign_of_life_;

  std::atomic<uint32_t> reached_mark_ = 0;
  std::atomic<bool> asked_to_yield_ = false;
  std::atomic<bool> poisoned_ = false;

  absl::Mutex mutex_;
  std::deque<std::chrono::nanoseconds> slice_times_ ABSL_GUARDED_BY(mutex_);
  std::vector<Work> queue_ ABSL_GUARDED_BY(mutex_);
  std::deque<EmittedValue> emits_ ABSL_GUARDED_BY(mutex_);
  uint64_t held_emit_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::CondVar queued_;

  std::jthread thread_;  // Last, so that it is joined before the other members are destroyed.
};

}  // namespace

absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    std::shared_ptr<const Executable> executable, int progress_fd) {
  auto queue = std::make_unique<CpuQueue>(std::move(executable), progress_fd);
  WEFT_RETURN_IF_ERROR(queue->Start());
  return queue;
}

}  // namespace weft::cpu
