#include "server/worker/backend/cpu/dag.h"

#include <oneapi/tbb/task_group.h>

#include <atomic>
#include <optional>
#include <utility>

namespace weft::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kWorkWorthSharing{50};

}  // namespace

class Dag::ParallelRun {
 public:
  ParallelRun(const Dag& dag, const StepRunner& runner)
      : dag_(dag), runner_(runner), waiting_for_(dag.predecessor_counts_) {}

  absl::Status Run() {
    for (uint32_t step = 0; step < waiting_for_.size(); ++step) {
      if (dag_.predecessor_counts_[step] == 0) Spawn(step);
    }
    group_.wait();
    return failure_;
  }

  std::chrono::nanoseconds work() const { return std::chrono::nanoseconds(nanoseconds_); }

 private:
  void Spawn(uint32_t step) {
    group_.run([this, step] { RunFrom(step); });
  }

  // Continues with one ready successor on this thread, since its inputs are in this core's cache.
  void RunFrom(uint32_t first) {
    const Clock::time_point start = Clock::now();
    for (std::optional<uint32_t> next = first; next && !failed_;) {
      const uint32_t step = *std::exchange(next, std::nullopt);
      if (absl::Status status = dag_.RunOne(runner_, step); !status.ok()) {
        if (!failed_.exchange(true)) failure_ = std::move(status);
        break;
      }
      for (const uint32_t successor : dag_.successors_[step]) {
        if (--std::atomic_ref(waiting_for_[successor]) != 0) continue;
        if (next) Spawn(*next);
        next = successor;
      }
    }
    nanoseconds_ += std::chrono::nanoseconds(Clock::now() - start).count();
  }

  const Dag& dag_;
  const StepRunner& runner_;
  std::vector<uint32_t> waiting_for_;
  std::atomic<int64_t> nanoseconds_ = 0;
  std::atomic<bool> failed_ = false;
  absl::Status failure_;
  tbb::task_group group_;
};

Dag::Dag(const Block& block, uint32_t first_step, std::vector<StepParts> steps)
    : first_step_(first_step),
      steps_(std::move(steps)),
      predecessor_counts_(steps_.size()),
      successors_(steps_.size()) {
  for (uint32_t index = 0; index < steps_.size(); ++index) {
    const Step& step = block.steps[StepId{steps_[index].step}];
    for (const StepId earlier : step.after) {
      if (Number(earlier) < steps_.front().step) continue;
      successors_[Number(earlier) - steps_.front().step].push_back(index);
      ++predecessor_counts_[index];
    }
    if (index > 0 && (step.after.empty() || Number(step.after.back()) != steps_[index - 1].step)) {
      is_chain_ = false;
    }
  }
}

absl::Status Dag::RunOne(const StepRunner& runner, uint32_t index) const {
  const auto [step, begin, end] = steps_[index];
  return runner.RunPart(BoundStepId{first_step_ + step}, begin, end);
}

absl::Status Dag::Run(const StepRunner& runner) {
  if (!is_chain_ && last_work_ >= kWorkWorthSharing) {
    ParallelRun run(*this, runner);
    const absl::Status status = run.Run();
    last_work_ = run.work();
    return status;
  }
  const Clock::time_point start = Clock::now();
  for (uint32_t step = 0; step < successors_.size(); ++step) {
    WEFT_RETURN_IF_ERROR(RunOne(runner, step));
  }
  last_work_ = Clock::now() - start;
  return absl::OkStatus();
}

}  // namespace weft::cpu
