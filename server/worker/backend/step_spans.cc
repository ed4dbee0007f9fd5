#include "server/worker/backend/step_spans.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr size_t kTasksNamed = 3;

std::string TaskNames(const Plan& plan, std::span<const Step> steps) {
  std::vector<LabelId> tasks;
  for (const Step& step : steps) tasks.insert(tasks.end(), step.tasks.begin(), step.tasks.end());
  SortUnique(tasks);
  std::string names;
  for (size_t i = 0; i < std::min(tasks.size(), kTasksNamed); ++i) {
    const auto& [text, details] = plan.labels[tasks[i]];
    absl::StrAppend(&names, i > 0 ? ", " : "", details.task.empty() ? text : details.task);
    if (details.task.empty() && details.location.line > 0) {
      absl::StrAppend(&names, " at line ", details.location.line);
    }
  }
  if (tasks.size() > kTasksNamed) {
    absl::StrAppend(&names, " and ", tasks.size() - kTasksNamed, " more");
  }
  return names;
}

TraceSpan SpanOf(const Plan& plan, const Step& step) {
  const auto* copy = std::get_if<CopyStep>(&step.action);
  if (copy != nullptr && copy->purpose != CopyStep::Purpose::kTask) {
    const std::string& name = plan.buffers[copy->from.buffer].name;
    return {absl::StrCat(name, name.empty() ? "" : ": ", PlaceName(plan.PlaceOf(copy->from.buffer)),
                         " -> ", PlaceName(plan.PlaceOf(copy->to.buffer))),
            TraceSpan::Kind::kCopy, step.place};
  }
  std::string name = TaskNames(plan, {&step, 1});
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  if (launch != nullptr && launch->purpose == LaunchStep::Purpose::kFold) {
    name = absl::StrCat("fold", name.empty() ? "" : " for ", name);
  } else if (launch != nullptr && launch->purpose == LaunchStep::Purpose::kInitialise) {
    name = absl::StrCat("initialise", name.empty() ? "" : " for ", name);
  } else if (const auto* fill = std::get_if<FillStep>(&step.action); fill && name.empty()) {
    name = absl::StrCat("fill ", plan.buffers[fill->to.buffer].name);
  }
  return {name.empty() ? "copies and fills" : name, TraceSpan::Kind::kTask, step.place};
}

// `run` starts at the block's first step, and may stop short of its last.
void AppendRun(const Plan& plan, std::span<const StepTiming> run, std::vector<TraceSpan>& spans) {
  const Block& block = plan.blocks[run.front().block];
  const auto is_join = [&](size_t i) {
    return std::holds_alternative<JoinStep>(block.steps[run[i].step].action);
  };
  // The longest chain ending at each step.
  std::vector<std::chrono::nanoseconds> chain(run.size());
  std::vector<std::optional<size_t>> previous(run.size());
  for (size_t i = 0; i < run.size(); ++i) {
    for (const StepId earlier : block.steps[run[i].step].after) {
      if (previous[i] && chain[Number(earlier)] <= chain[i]) continue;
      chain[i] = chain[Number(earlier)];
      previous[i] = Number(earlier);
    }
    if (!is_join(i)) chain[i] += run[i].end - run[i].begin;
  }
  std::vector<bool> critical(run.size());
  std::optional<size_t> at = std::ranges::max_element(chain) - chain.begin();
  for (; at; at = previous[*at]) critical[*at] = true;

  for (size_t i = 0; i < run.size(); ++i) {
    if (is_join(i)) continue;
    TraceSpan& span = spans.emplace_back(SpanOf(plan, block.steps[run[i].step]));
    span.begin_ns = run[i].begin.count();
    span.end_ns = run[i].end.count();
    span.critical = critical[i];
  }
}

}  // namespace

std::string NameOf(const Plan& plan, std::span<const Step> steps) {
  if (steps.size() == 1) return SpanOf(plan, steps.front()).name;
  const std::string names = TaskNames(plan, steps);
  return names.empty() ? "copies and fills" : names;
}

std::vector<TraceSpan> StepSpans(const Plan& plan, std::span<const StepTiming> timings) {
  std::vector<TraceSpan> spans;
  while (!timings.empty()) {
    const size_t count = std::min(timings.size(), plan.blocks[timings.front().block].steps.size());
    AppendRun(plan, timings.first(count), spans);
    timings = timings.subspan(count);
  }
  return spans;
}

}  // namespace weft
