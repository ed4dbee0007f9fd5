#include "server/daemon/engine/tuner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "core/plan/cost.h"
#include "core/plan/specialise/specialise.h"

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
// A job that is thought to take this long gains from waiting for its forms, even if it runs once.
constexpr double kMicrosecondsWorthAWait = 3e6;

bool IsLong(const CachedPlan& plain) {
  return LaunchMicroseconds(plain.planned.plan) > kMicrosecondsWorthAWait;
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
    Begin(plain);
  }
  Contest& contest = *plain->contest;
  if (contest.jobs_wait && contest.phase == Phase::kWaiting) Build(plain);
  if (contest.jobs_wait) return nullptr;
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
    LogNotSpecialised(absl::InternalError(finished.message));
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

void Tuner::Begin(const std::shared_ptr<CachedPlan>& plain) {
  plain->contest = std::make_shared<Contest>();
  Contest& contest = *plain->contest;
  if (machine_.options().specialising == Specialising::kAlways) {
    contest.jobs_wait = true;
    return;
  }
  contest.outline = OutlineOf(*plain);
  contest.jobs_wait = IsLong(*plain);
  std::optional<FormRecipe> recipe = RecallWinner(*compiler_, contest.outline);
  if (!recipe) return;
  contest.jobs_wait = true;
  contest.phase = Phase::kBuilding;
  deferred_work_.InBackground(
      [order = OrderFor(*plain), recipe = *std::move(recipe), &compiler = *compiler_] {
        return std::make_shared<BuiltForms>(RebuildForm(order, recipe, compiler));
      },
      [this, weak = std::weak_ptr(plain)](const std::shared_ptr<BuiltForms>& built) {
        deferred_work_.Rescan();
        const std::shared_ptr<CachedPlan> owner = weak.lock();
        if (owner == nullptr || owner->contest == nullptr) return;
        if (!built->forms.empty()) return Enter(owner, *built);
        owner->contest->phase = Phase::kWaiting;
        owner->contest->jobs_wait = IsLong(*owner);
      });
}

FormOrder Tuner::OrderFor(const CachedPlan& plain) const {
  FormOrder order = {plain.plan_set->program,
                     plain.plan_set->shape,
                     plain.entry,
                     plain.budgets,
                     plain.planned.open_devices,
                     TuningsFor(*plain.plan_set),
                     memory_.usage().work,
                     absl::Now() + policy_.quotas.compile_time.value_or(absl::InfiniteDuration())};
  const Entrant& timed = plain.contest->entrants[0];
  const double microseconds = timed.runs > 0  ? absl::ToDoubleMicroseconds(timed.best)
                              : IsLong(plain) ? LaunchMicroseconds(plain.planned.plan)
                                              : 0;
  for (Tuning& tuning : order.tunings) tuning.plain_microseconds = microseconds;
  return order;
}

void Tuner::Build(const std::shared_ptr<CachedPlan>& plain) {
  if (std::exchange(is_building_, true)) return;
  plain->contest->phase = Phase::kBuilding;
  deferred_work_.InBackground(
      [order = OrderFor(*plain), &compiler = *compiler_] {
        return std::make_shared<BuiltForms>(BuildForms(order, compiler));
      },
      [this, weak = std::weak_ptr(plain)](const std::shared_ptr<BuiltForms>& built) {
        is_building_ = false;
        deferred_work_.Rescan();
        const std::shared_ptr<CachedPlan> owner = weak.lock();
        if (owner == nullptr || owner->contest == nullptr) return;
        if (built->is_settled && !built->forms.empty())
          Remember(*owner->contest, built->forms[0].recipe);
        Enter(owner, *built);
      });
}

void Tuner::Enter(const std::shared_ptr<CachedPlan>& plain, BuiltForms& built) {
  Contest& contest = *plain->contest;
  contest.jobs_wait = false;
  for (auto& [planned, recipe, compiled] : built.forms)
    contest.entrants.push_back(
        {plans_.AddSpecialised(plain, std::move(planned), std::move(compiled)), recipe});
  if (built.is_settled || built.forms.empty() ||
      machine_.options().specialising == Specialising::kAlways)
    return Settle(*plain, contest.entrants.size() - 1);
  // The best of many short runs would beat the best of a few.
  if (contest.entrants[0].best < kLeastTimed) contest.entrants[0] = {};
  contest.key = built.key;
  contest.phase = Phase::kTiming;
  Advance(*plain);
}

void Tuner::Advance(CachedPlan& plain) {
  Contest& contest = *plain.contest;
  // The plain plan goes last, since a job may not run again.
  for (size_t turn = 1; turn <= contest.entrants.size(); ++turn) {
    const size_t at = turn % contest.entrants.size();
    const Entrant& one = contest.entrants[at];
    const bool is_timed = one.samples > 0 && one.samples * one.best >= kLeastTimed;
    if (!is_timed && one.runs - one.samples < kMostUntimedRuns && one.samples < kMostSamples)
      return MakeCurrent(plain, at);
  }
  std::string times;
  for (const Entrant& one : contest.entrants)
    absl::StrAppend(&times, absl::ToInt64Microseconds(one.best), " ");
  Log(LogLevel::kDebug, "tuned", {{"microseconds", times}});
  const auto fastest = std::ranges::min_element(contest.entrants, {}, &Entrant::best);
  Remember(contest, fastest->recipe);
  Settle(plain, fastest - contest.entrants.begin());
}

void Tuner::Remember(const Contest& contest, const FormRecipe& winner) {
  deferred_work_.InBackground(
      [&compiler = *compiler_, key = contest.key, outline = contest.outline, winner] {
        RememberWinner(compiler, key, outline, winner);
        return true;
      },
      [](bool) {});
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
