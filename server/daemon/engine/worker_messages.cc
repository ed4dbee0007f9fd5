#include "server/daemon/engine/worker_messages.h"

#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "server/daemon/engine/backing_warnings.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

bool IsEmitOf(const Graph& graph, const from_worker::Emitted& emitted) {
  if (Number(emitted.task) >= graph.tasks.size()) return false;
  const auto* emit = std::get_if<EmitTask>(&graph.tasks[emitted.task].work);
  return emit != nullptr && emitted.bytes.size() == BytesOf(*emit, graph);
}

// A plan of fetches serves any data, so the worker can't know whose they are.
void NameFetches(const InFlightJob& sent, std::vector<TraceSpan>& spans) {
  const PreparedRun& run = sent.job->run();
  auto fetch = sent.fetches.begin();
  for (TraceSpan& span : spans) {
    if (span.kind != TraceSpan::Kind::kCopy || fetch == sent.fetches.end()) continue;
    span.name = absl::StrCat(run.uses[run.pieces[fetch->piece].array].data->label, ": ",
                             PlaceName(fetch->from), " -> ", PlaceName(fetch->to));
    ++fetch;
  }
}

}  // namespace

void WorkerMessages::Hear(FromWorker& message) {
  std::visit([this](auto& content) { On(content); }, message);
}

void WorkerMessages::Trace(std::shared_ptr<Job> job, std::vector<TraceSpan> spans) {
  if (!job->request.trace || !job->request.on_trace) return;
  deferred_work_.Later(
      [job = std::move(job), spans = std::move(spans)] { job->request.on_trace(spans); });
}

std::shared_ptr<Job> WorkerMessages::JobOf(Ticket ticket) const {
  const InFlightJob* sent = in_flight_.Find(ticket);
  return sent != nullptr && sent->fetches.empty() ? sent->job : nullptr;
}

void WorkerMessages::On(from_worker::Traced& traced) {
  const InFlightJob* sent = in_flight_.Find(traced.ticket);
  if (sent == nullptr) return;
  NameFetches(*sent, traced.spans);
  Trace(sent->job, std::move(traced.spans));
}

void WorkerMessages::On(from_worker::Printed& printed) {
  std::shared_ptr<Job> job = JobOf(printed.ticket);
  if (!job || !job->request.on_print) return;
  deferred_work_.Later([job = std::move(job), text = std::move(printed.text)]() mutable {
    job->request.on_print(std::move(text));
  });
}

void WorkerMessages::On(from_worker::Emitted& emitted) {
  std::shared_ptr<Job> job = JobOf(emitted.ticket);
  if (!job) return;
  if (!IsEmitOf(job->run().graph(), emitted))
    return worker_.Kill(absl::AbortedError("it sent a malformed emit"));
  const uint64_t window = in_flight_.Find(emitted.ticket)->stopping
                              ? EmitWindowWhileStopping(job->run().plan_set->largest_emit_bytes)
                              : kEmitWindow;
  if (job->unacknowledged_bytes > window)
    return worker_.Kill(absl::AbortedError("it sent emits faster than they were taken"));
  if (job->unacknowledged_bytes == 0) job->acknowledged_at = SteadyNow();
  job->unacknowledged_bytes += emitted.bytes.size() + kEmitOverhead;
  EventLoop::Work deliver = [job, emitted = std::move(emitted)]() mutable {
    job->request.on_emit(emitted.task, std::move(emitted.bytes));
  };
  if (!job->saving) return deferred_work_.Later(std::move(deliver));
  job->AfterSave(
      [this, deliver = std::move(deliver)]() mutable { deferred_work_.Later(std::move(deliver)); });
}

void WorkerMessages::On(const from_worker::Signalled& signalled) {
  const std::shared_ptr<Job> job = JobOf(signalled.ticket);
  if (!job) return;
  const auto left = job->signals.find(signalled.event);
  if (left == job->signals.end())
    return worker_.Kill(absl::AbortedError("it gave a signal that its job doesn't have"));
  if (--left->second == 0) job->signals.erase(left);
  if (job->saving) return static_cast<void>(++job->signals_behind_save[signalled.event]);
  waits_.Signal(signalled.event);
}

void WorkerMessages::On(const from_worker::Awaiting& awaiting) {
  const std::shared_ptr<Job> job = JobOf(awaiting.ticket);
  if (!job || job->awaiting) return;
  if (!job->run().plan_set->awaited_events.contains(awaiting.event))
    return worker_.Kill(absl::AbortedError("it awaited an event that its job doesn't"));
  InFlightJob& sent = *in_flight_.Find(awaiting.ticket);
  if (std::exchange(sent.idle_at, awaiting.reached)) return;
  sent.taken_signal.reset();
  job->AfterSave([this, job, awaiting] {
    if (job->ticket != awaiting.ticket || !job->cancellation.ok()) return;
    std::exchange(job->signal_in_hand, std::nullopt) ? TakeSignal(*job, awaiting.event)
                                                     : Await(job, awaiting.event);
  });
}

void WorkerMessages::Await(const std::shared_ptr<Job>& job, const std::string& event) {
  const WaitId wait = waits_.Await(event, [this, job, event] {
    job->awaiting.reset();
    TakeSignal(*job, event);
  });
  job->awaiting = {wait, event};
  job->awaits_since = SteadyNow();
  canceller_.LookForDeadlockSoon();
}

void WorkerMessages::TakeSignal(Job& job, const std::string& event) {
  if (!job.ticket) {
    job.signal_in_hand = event;
    return deferred_work_.Rescan();
  }
  const Ticket ticket = *job.ticket;
  InFlightJob& sent = *in_flight_.Find(ticket);
  sent.taken_signal = event;
  // Only now does the disk hear of what the job writes after the await.
  if (job.request.atomic ||
      !WarnBackings(ArraysToWarn(job.run(), sent.plan->planned, sent.phases_committed),
                    deferred_work_, [this, ticket] { Wake(ticket); })) {
    Wake(ticket);
  }
}

void WorkerMessages::Wake(Ticket ticket) {
  InFlightJob* sent = in_flight_.Find(ticket);
  if (sent == nullptr) return;
  sent->idle_at.reset();
  sent->saving = false;
  worker_.Send(to_worker::Wake{ticket});
}

void WorkerMessages::On(const from_worker::Saving& saving) {
  const std::shared_ptr<Job> job = JobOf(saving.ticket);
  if (!job) return;
  InFlightJob& sent = *in_flight_.Find(saving.ticket);
  if (saving.index >= sent.plan->planned.saves.size() || !job->request.on_save ||
      std::exchange(sent.saving, true)) {
    return worker_.Kill(absl::AbortedError("it came to a save that its job doesn't have"));
  }
  job->AfterSave([this, saving] { Save(saving.ticket, saving.index); });
}

void WorkerMessages::Save(Ticket ticket, uint32_t index) {
  const std::shared_ptr<Job> job = JobOf(ticket);
  if (!job || !job->cancellation.ok()) return;
  const InFlightJob& sent = *in_flight_.Find(ticket);
  job->saving = true;
  snapshots_.SaveFrom(
      sent, sent.plan->planned.saves[index],
      [this, job, ticket](absl::StatusOr<Snapshots::Arrays> arrays) {
        if (!arrays.ok()) return EndSave(*job, arrays.status());
        Wake(ticket);
        job->request.on_save(*std::move(arrays), [this, job](absl::Status status) {
          deferred_work_.Later([this, job, status = std::move(status)] { EndSave(*job, status); });
        });
      });
}

void WorkerMessages::EndSave(Job& job, const absl::Status& status) {
  if (!status.ok()) {
    job.save_failure = WithDetails(
        {status.code(), absl::StrCat("a save task failed: ", status.message())}, DetailsOf(status));
    canceller_.Cancel(job.id, job.save_failure);
  }
  job.saving = false;
  for (const auto& [event, count] : std::exchange(job.signals_behind_save, {})) {
    for (uint64_t given = 0; given < count; ++given) waits_.Signal(event);
  }
  // One of these may start the next save, which the rest then wait for.
  for (EventLoop::Work& work : std::exchange(job.behind_save, {})) job.AfterSave(std::move(work));
  deferred_work_.Rescan();
}

}  // namespace weft
