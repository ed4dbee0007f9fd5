#include "server/daemon/engine/suspender.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/daemon/engine/backing_warnings.h"
#include "server/daemon/engine/stopped_values.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

// Suspending costs a new plan, so jobs that only hand work to each other are left alone.
constexpr std::chrono::milliseconds kShortestStall{200};

bool IsStalled(const Job& job, std::chrono::nanoseconds now) {
  if (job.awaiting) return now - job.awaits_since > kShortestStall;
  return job.unacknowledged_bytes > kEmitWindow && now - job.acknowledged_at > kShortestStall;
}

// True if the job's next plan would find its modules' variables as this one leaves them. Each
// device has its own copy of them, and so does each plan that sets any by `symbols`.
bool CanKeepVariables(const PlanSet& plan_set) {
  return !plan_set.placement_is_open &&
         std::ranges::none_of(plan_set.program->graph.tasks, [](const Task& task) {
           const auto* kernel = std::get_if<KernelTask>(&task.work);
           return kernel != nullptr && !kernel->symbol_operands.empty();
         });
}

}  // namespace

void Suspender::Suspend(const std::shared_ptr<Job>& job) {
  if (job->state == Job::State::kEnding || std::exchange(job->suspending, true)) return;
  job->ticket ? AskWorker(*job, /*keeps_variables=*/false) : OnRequeued(job);
}

void Suspender::Resume(const std::shared_ptr<Job>& job, Hold before_start) {
  job->suspending = false;
  if (job->state == Job::State::kSuspended) job->MoveTo(Job::State::kQueued);
  if (before_start) job->request.before_start = std::move(before_start);
  AwaitInQueue(job);
  deferred_work_.Rescan();
}

void Suspender::TakeUp(const std::shared_ptr<Job>& job) {
  const JobProgress& progress = job->request.progress;
  job->suspending = job->request.suspended;
  if (job->suspending) job->MoveTo(Job::State::kSuspended);
  if (!progress.point) return;
  job->request.run = preparer_.PrepareRest(job->run(), progress);
  job->stats = progress.stats;
  job->run_time = progress.run_time;
  AwaitInQueue(job);
}

bool Suspender::Unpin(Place place) {
  if (place == Place::kHost) return false;
  bool coming = false;
  const std::chrono::nanoseconds now = SteadyNow();
  for (const std::shared_ptr<Job>& job : in_flight_.StartedJobs()) {
    if (!job->ticket || !IsStalled(*job, now)) continue;
    const InFlightJob& sent = *in_flight_.Find(*job->ticket);
    if (sent.plan->device_bytes[DeviceIndex(place)] == 0) continue;
    const bool stays = CanKeepVariables(*job->run().plan_set);
    if (!stays && std::ranges::any_of(sent.plan->planned.plan.stops, &Stop::needs_variables))
      continue;
    if (!sent.stopping) AskWorker(*job, /*keeps_variables=*/stays);
    coming = true;
  }
  return coming;
}

void Suspender::AskWorker(const Job& job, bool keeps_variables) {
  const Ticket ticket = job.ticket.value_or(Ticket{});
  in_flight_.Find(ticket)->stopping = true;
  worker_.Send(to_worker::Suspend{ticket, keeps_variables});
}

absl::Status Suspender::OnStopped(InFlightJob& sent, const from_worker::Finished& finished) {
  const std::shared_ptr<Job> job = sent.job;
  const from_worker::Stopped stopped = finished.stopped.value_or(from_worker::Stopped());
  const Stop* stop = sent.plan->planned.plan.StopAt(stopped.instruction);
  if (stop == nullptr || stopped.counters.size() < stop->point.loops)
    return absl::AbortedError("the worker suspended the job where it has no stop");
  WEFT_ASSIGN_OR_RETURN(StoppedValues values,
                        StoppedValues::Find(memory_, data_store_, sent, *stop, finished.reached));

  JobProgress& progress = job->request.progress;
  values.Commit(progress);
  progress.point = stop->point;
  progress.counters.assign(stopped.counters.begin(), stopped.counters.begin() + stop->point.loops);
  if (stop->after_pass) progress.counters.back() *= stop->passes_of_a_count;
  progress.worker_pid = stop->needs_variables ? worker_.pid() : 0;
  if (stop->needs_variables && !job->variables) job->variables = KeepModules(sent);
  job->request.run = preparer_.PrepareRest(job->run(), progress);
  if (stopped.awaiting && sent.taken_signal) job->signal_in_hand = sent.taken_signal;
  job->MoveTo(Job::State::kCopyingOut);
  std::move(values).Copy(deferred_work_, [this, job](const absl::Status& status) {
    if (job->state == Job::State::kCopyingOut) job->MoveTo(Job::State::kQueued);
    if (!status.ok()) canceller_.Cancel(job->id, status);
    OnRequeued(job);
    deferred_work_.Rescan();
  });
  return absl::OkStatus();
}

// A worker unloads a module with the last plan instance that uses it. So the worker keeps this
// instance, although its memory is freed.
std::shared_ptr<void> Suspender::KeepModules(const InFlightJob& sent) {
  sent.plan_instance->lingers = true;
  return std::make_shared<AtEnd>(
      deferred_work_.IfAlive([this, plan = sent.plan, plan_instance = sent.plan_instance->id] {
        worker_.Send(to_worker::DropPlanInstance{plan_instance});
      }));
}

void Suspender::OnRequeued(const std::shared_ptr<Job>& job) {
  if (job->saving) return job->AfterSave([this, job] { OnRequeued(job); });
  if (!job->suspending || job->state != Job::State::kQueued || !job->WhyStopped().ok()) return;
  job->MoveTo(Job::State::kSuspended);
  // A suspended job can't use a signal, so it leaves it to others.
  canceller_.StopAwaiting(*job);
  if (const std::optional<std::string> event = std::exchange(job->signal_in_hand, std::nullopt))
    waits_.Signal(*event);
  job->pin = nullptr;
  // Data that it was only about to change would otherwise be failed by a crash.
  for (const DataUse& use : job->run().uses) CallOffWarning(*use.data, in_flight_, deferred_work_);
  deferred_work_.Later([job] {
    if (job->state == Job::State::kSuspended && job->request.on_suspended)
      job->request.on_suspended();
  });
}

// A job that goes on with an await needs no memory, and no worker, until it has its signal.
void Suspender::AwaitInQueue(const std::shared_ptr<Job>& job) {
  const std::optional<ResumePoint>& point = job->request.progress.point;
  if (!point || job->suspending || job->ticket || job->awaiting || job->signal_in_hand) return;
  const Graph& graph = job->run().graph();
  if (const auto* await = std::get_if<AwaitTask>(&graph.tasks[point->task].work))
    messages_.Await(job, await->event);
}

}  // namespace weft
