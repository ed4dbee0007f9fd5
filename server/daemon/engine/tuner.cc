#include "server/daemon/engine/tuner.h"

#include <algorithm>
#include <future>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/digest.h"
#include "base/log.h"
#include "core/plan/specialise/specialise.h"
#include "server/compiler/compiler.h"

namespace weft {
namespace {

using Entrant = Contest::Entrant;
using Phase = Contest::Phase;

// Specialising takes about a second, which a short job that runs once would never repay.
constexpr int kRunsBeforeBuilding = 2;
constexpr absl::Duration kLongRun = absl::Milliseconds(100);
// The first short jobs after a build are slow, since the threads that they need have gone to sleep.
constexpr absl::Duration kLeastTimed = absl::Milliseconds(1);
constexpr int kMostSamples = 32;
// A job that shares its device may never run without a pause.
constexpr int kMostUntimedRuns = 4;
constexpr size_t kMaxTasks = 100'000;
constexpr char kPlain[] = "plain";

struct Built {
  struct Form {
    PlannedJob planned;
    std::string name;
    CompiledGraph compiled;
  };

  std::vector<Form> forms;
  std::string key;
  bool is_settled = false;  // The winner was known, and is the only form, or the plain plan.
};

// All that the background work uses.
struct Order {
  std::shared_ptr<const Program> program;
  JobShape shape;
  IdVector<PieceId, EntryState> entry;
  std::vector<uint64_t> budgets;
  std::vector<Tuning> tunings;
  std::shared_ptr<Meter> meter;
  absl::Time deadline;
};

// Calls the function for each number, each on a thread of its own.
template <typename Work>
auto AtOnce(size_t count, const Work& work) {
  std::vector<std::future<std::invoke_result_t<Work, size_t>>> futures;
  for (size_t number = 0; number < count; ++number)
    futures.push_back(std::async(std::launch::async, work, number));
  return futures;
}

void LogFailure(const absl::Status& status) {
  Log(absl::IsInternal(status) ? LogLevel::kWarning : LogLevel::kDebug, "not_specialised",
      {{"why", status.message()}});
}

Built BuildForms(const Order& order, Compiler& compiler) try {
  const auto& [graph, compiled] = *order.program;
  const auto plan = [&](size_t number) {
    PlanRequest request{graph, compiled.facts, order.shape, order.entry, order.budgets};
    request.tuning = order.tunings[number];
    return Metered(*order.meter, "a specialised plan", [&] { return PlanJob(request); });
  };
  Built built;
  std::vector<Built::Form> forms;
  for (auto& future : AtOnce(order.tunings.size(), plan)) {
    absl::StatusOr<PlannedJob> planned = future.get();
    if (!planned.ok()) LogFailure(planned.status());
    if (!planned.ok() || planned->specialised.empty()) continue;
    std::string name =
        DigestOf(Compiler::NameOf(compiled, planned->specialised), ToText(planned->plan));
    if (std::ranges::contains(forms, name, &Built::Form::name)) continue;
    built.key += name;
    forms.push_back({*std::move(planned), std::move(name)});
  }
  if (const std::string winner = forms.empty() ? kPlain : compiler.Recall(built.key);
      !winner.empty() && (forms.empty() || order.tunings.size() > 1)) {
    std::erase_if(forms, [&](const Built::Form& form) { return form.name != winner; });
    built.is_settled = true;
  }
  auto futures = AtOnce(forms.size(), [&](size_t number) {
    return compiler.Specialise(graph, compiled, forms[number].planned.specialised, order.deadline);
  });
  for (size_t number = 0; number < forms.size(); ++number) {
    absl::StatusOr<CompiledGraph> code = futures[number].get();
    if (!code.ok()) {
      LogFailure(code.status());
      continue;
    }
    forms[number].compiled = *std::move(code);
    built.forms.push_back(std::move(forms[number]));
  }
  return built;
} catch (const std::exception& error) {
  LogFailure(absl::ResourceExhaustedError(error.what()));
  return {};
}

}  // namespace

std::vector<Tuning> Tuner::TuningsFor(const PlanSet& plan_set) const {
  const Specialising when = machine_.options().specialising;
  const DeviceFacts& device = machine_.devices().front();
  const Graph& graph = plan_set.program->graph;
  if (compiler_ == nullptr || when == Specialising::kNever ||
      (when == Specialising::kAuto && !device.cuda) || graph.kernels.empty() ||
      graph.tasks.size() > kMaxTasks || graph.device_launch ||
      std::ranges::contains(plan_set.shape.disabled_passes, "specialise"))
    return {};
  std::vector<Tuning> tunings = TuningsToTry(device.multiprocessors, device.shared_bytes);
  if (when == Specialising::kAlways) tunings.resize(1);
  return tunings;
}

std::shared_ptr<CachedPlan> Tuner::Choose(const std::shared_ptr<CachedPlan>& plain,
                                          const Job& job) {
  if (plain->contest == nullptr) {
    if (plain->planned.staged || TuningsFor(*plain->plan_set).empty()) return plain;
    plain->contest = std::make_shared<Contest>();
  }
  const Contest& contest = *plain->contest;
  if (machine_.options().specialising == Specialising::kAlways &&
      contest.phase != Phase::kSettled) {
    if (contest.phase == Phase::kWaiting) Build(plain);
    return nullptr;
  }
  const std::shared_ptr<CachedPlan>& form = contest.entrants[contest.current].plan;
  if (form == nullptr || job.request.trace) return plain;
  const IdVector<PieceId, PieceState> states = job.run().PlannedStates();
  const IdVector<PieceId, EntryState> entry =
      EntryStates(states, plain->plan_set->placement_is_open);
  const auto is_as_planned = [&](PieceId piece) {
    return entry[piece].value == form->entry[piece].value;
  };
  return form->Suits(memory_.DeviceBudgets(job.memory_wait.budget_caps)) &&
                 std::ranges::all_of(form->planned.consulted, is_as_planned)
             ? form
             : plain;
}

bool Tuner::OnFinished(InFlightJob& sent, const from_worker::Finished& finished) {
  const std::shared_ptr<CachedPlan> plain =
      sent.plan->planned.tuning ? sent.plan->plain.lock() : sent.plan;
  const absl::Time now = absl::Now();
  const absl::Duration elapsed = now - std::max(sent.sent_at, std::exchange(last_finish_, now));
  const bool is_refused = plain != sent.plan && !finished.started && sent.phases_committed == 0 &&
                          finished.code != 0 &&
                          finished.code != static_cast<int>(absl::StatusCode::kCancelled);
  if (plain == nullptr || plain->contest == nullptr) return is_refused;
  Contest& contest = *plain->contest;
  if (is_refused) {
    LogFailure(absl::InternalError(finished.message));
    Settle(*plain, 0);
    return true;
  }
  const auto entrant =
      std::ranges::find(contest.entrants, plain == sent.plan ? nullptr : sent.plan, &Entrant::plan);
  sent.job->stats.tuning = contest.phase != Phase::kSettled;
  if (contest.phase == Phase::kSettled || finished.code != 0 || entrant == contest.entrants.end() ||
      sent.job->request.trace)
    return false;
  ++entrant->runs;
  entrant->best = std::min(entrant->best, elapsed);
  if (finished.stats.graphs_built == 0 && finished.stats.pauses == 0) ++entrant->samples;
  if (contest.phase == Phase::kWaiting &&
      (entrant->runs >= kRunsBeforeBuilding || elapsed > kLongRun))
    Build(plain);
  if (contest.phase == Phase::kTiming) Advance(*plain);
  return false;
}

void Tuner::Build(const std::shared_ptr<CachedPlan>& plain) {
  if (std::exchange(is_building_, true)) return;
  Contest& contest = *plain->contest;
  contest.phase = Phase::kBuilding;
  Order order = {plain->plan_set->program,
                 plain->plan_set->shape,
                 plain->entry,
                 plain->budgets,
                 TuningsFor(*plain->plan_set),
                 memory_.usage().work,
                 absl::Now() + policy_.quotas.compile_time.value_or(absl::InfiniteDuration())};
  for (Tuning& tuning : order.tunings) {
    if (contest.entrants[0].runs > 0)
      tuning.plain_microseconds = absl::ToDoubleMicroseconds(contest.entrants[0].best);
  }
  deferred_work_.InBackground(
      [order = std::move(order), &compiler = *compiler_] {
        return std::make_shared<Built>(BuildForms(order, compiler));
      },
      [this, weak = std::weak_ptr(plain)](const std::shared_ptr<Built>& built) {
        is_building_ = false;
        deferred_work_.Rescan();
        const std::shared_ptr<CachedPlan> owner = weak.lock();
        if (owner == nullptr || owner->contest == nullptr) return;
        Contest& begun = *owner->contest;
        for (auto& [planned, name, compiled] : built->forms)
          begun.entrants.push_back(
              {plans_.AddSpecialised(owner, std::move(planned), std::move(compiled)), name});
        if (built->is_settled || built->forms.empty() ||
            machine_.options().specialising == Specialising::kAlways)
          return Settle(*owner, begun.entrants.size() - 1);
        // The best of many short runs would beat the best of a few.
        if (begun.entrants[0].best < kLeastTimed) begun.entrants[0] = {};
        begun.key = built->key;
        begun.phase = Phase::kTiming;
        Advance(*owner);
      });
}

void Tuner::Advance(CachedPlan& plain) {
  Contest& contest = *plain.contest;
  const auto fastest = std::ranges::min_element(contest.entrants, {}, &Entrant::best);
  const auto next = std::ranges::find_if(contest.entrants, [&](const Entrant& one) {
    return one.runs - one.samples < kMostUntimedRuns && one.samples < kMostSamples &&
           (one.samples == 0 || one.samples * one.best < kLeastTimed);
  });
  if (next != contest.entrants.end()) return MakeCurrent(plain, next - contest.entrants.begin());
  std::string times;
  for (const Entrant& one : contest.entrants)
    absl::StrAppend(&times, absl::ToInt64Microseconds(one.best), " ");
  Log(LogLevel::kDebug, "tuned", {{"microseconds", times}});
  deferred_work_.InBackground(
      [&compiler = *compiler_, key = contest.key,
       name = fastest->plan == nullptr ? kPlain : fastest->name] {
        compiler.Remember(key, name);
        return true;
      },
      [](bool) {});
  Settle(plain, fastest - contest.entrants.begin());
}

void Tuner::MakeCurrent(CachedPlan& plain, size_t entrant) {
  Contest& contest = *plain.contest;
  contest.current = entrant;
  for (size_t at = 0; at < contest.entrants.size(); ++at)
    (at == 0 ? plain : *contest.entrants[at].plan).is_superseded = at != entrant;
}

void Tuner::Settle(CachedPlan& plain, size_t winner) {
  Contest& contest = *plain.contest;
  MakeCurrent(plain, winner);
  std::vector<Entrant> all = std::exchange(contest.entrants, {{}});
  for (size_t at = 1; at < all.size(); ++at) {
    at == winner ? contest.entrants.push_back(std::move(all[at]))
                 : plans_.Discard(std::move(all[at].plan));
  }
  contest.current = contest.entrants.size() - 1;
  contest.phase = Phase::kSettled;
}

}  // namespace weft
