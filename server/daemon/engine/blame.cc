#include "server/daemon/engine/blame.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

constexpr uint64_t kMarkerOffset = 4;

// A copy or a fill can't fault.
bool RunsCode(const Step& step) {
  return !step.tasks.empty() && (std::holds_alternative<LaunchStep>(step.action) ||
                                 std::holds_alternative<CallStep>(step.action) ||
                                 std::holds_alternative<CaptureStep>(step.action));
}

// The worker wrote the marker, so it may be anything.
const Label* MarkedTask(const InFlightJob& sent) {
  const auto& labels = sent.plan->planned.plan.labels;
  const uint32_t word =
      std::atomic_ref(*reinterpret_cast<uint32_t*>(sent.progress->data() + kMarkerOffset));
  return word == 0 || word > labels.size() ? nullptr : &labels[LabelId{word - 1}];
}

// Returns the task with code that passes the test, if exactly one does.
const Label* OnlyTask(const Plan& plan, absl::FunctionRef<bool(const Label&)> test) {
  const Label* found = nullptr;
  for (const Block& block : plan.blocks) {
    for (const Step& step : block.steps) {
      if (!RunsCode(step)) continue;
      for (const LabelId task : step.tasks) {
        const Label& label = plan.labels[task];
        if (&label == found || !test(label)) continue;
        if (found != nullptr) return nullptr;
        found = &label;
      }
    }
  }
  return found;
}

}  // namespace

void ResetProgress(const InFlightJob& sent) {
  std::memset(sent.progress->data(), 0, kProgressBytes);
  std::memcpy(sent.progress->data(), &sent.progress_base, sizeof sent.progress_base);
}

RegionId MarkTasks(Plan& plan) {
  const RegionId region = plan.regions.Add({Place::kHost, kProgressBytes});
  const BufferId marker = plan.buffers.Add({region, 0, kProgressBytes, "marker"});
  for (Block& block : plan.blocks) {
    IdVector<StepId, Step> steps;
    const auto append = [&](Step step) {
      step.after.clear();
      if (!steps.empty()) step.after.push_back(static_cast<StepId>(steps.size() - 1));
      steps.Add(std::move(step));
    };
    for (Step& step : block.steps) {
      if (RunsCode(step) && step.place != Place::kHost) {
        const uint32_t word = Number(step.tasks.front()) + 1;
        FillStep mark{.to = {marker, kMarkerOffset}, .rows = {sizeof word}};
        mark.value.bytes += {reinterpret_cast<const char*>(&word), sizeof word};
        append({std::move(mark), step.place});
      }
      append(std::move(step));
    }
    block.steps = std::move(steps);
  }
  return region;
}

absl::Status Blame(const InFlightJob& sent, const absl::Status& death, bool ran_alone) {
  if (!absl::IsAborted(death)) return death;
  const std::string_view cause = death.message();
  const std::string problem = absl::StrCat("the worker died: ", cause);
  const Plan& plan = sent.plan->planned.plan;

  // On the CPU the worker knows what each thread was running.
  if (!absl::StrContains(cause, "a kernel faulted")) {
    const Label* named = OnlyTask(plan, [&](const Label& label) {
      return absl::StrContains(
          cause, MakeError(absl::StatusCode::kAborted, label.details, label.text).message());
    });
    return WithDetails(absl::AbortedError(problem), named ? named->details : ErrorDetails{});
  }

  const Label* task =
      sent.plan->marker ? MarkedTask(sent) : OnlyTask(plan, [](const Label&) { return true; });
  if (task == nullptr) {
    return MakeError(absl::StatusCode::kAborted, {}, problem,
                     ran_alone
                         ? "to find the task, run the job with --check"
                         : "several jobs were running; to find the task, run each with --check");
  }
  return MakeError(absl::StatusCode::kAborted, task->details,
                   absl::StrCat(problem, ran_alone ? ", in " : ", while this job ran ", task->text),
                   ran_alone ? "" : "other jobs were running too, and the fault may be theirs");
}

}  // namespace weft
