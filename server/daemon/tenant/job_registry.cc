#include "server/daemon/tenant/job_registry.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "base/log.h"
#include "server/daemon/tenant/job_trace.h"
#include "server/daemon/tenant/response_limits.h"
#include "server/protocol/worker.h"

namespace weft::api {
namespace {

constexpr size_t kMaxHistory = 10000;
constexpr size_t kMaxKeptHistory = 1000;
constexpr uint64_t kMaxKeptHistoryBytes = 1 << 30;
constexpr size_t kMaxTraces = 16;

}  // namespace

JobRegistry::JobRegistry(Engine& engine, QuotaChecks& quota_checks, TimeSheet& time_sheet,
                         NameTable& data, Disk* disk, CommitQueue* commits, SavedData* saved,
                         const std::atomic<bool>& drained)
    : engine_(engine),
      quota_checks_(quota_checks),
      time_sheet_(time_sheet),
      data_(data),
      disk_(disk),
      commits_(commits),
      saved_(saved),
      drained_(drained) {}

absl::Status JobRegistry::CheckNew(const JobOrder& order) {
  if (draining_) {
    return MakeError(absl::StatusCode::kUnavailable, {},
                     "the daemon is stopping, and takes no new jobs", "submit it when it is back");
  }
  if (drained_) {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     "an admin has drained the daemon, so it takes no new jobs",
                     "submit it again after `weft drain --undo`");
  }
  WEFT_RETURN_IF_ERROR(time_sheet_.CheckQuota());
  WEFT_RETURN_IF_ERROR(quota_checks_.CheckNewJob(unfinished_.size()));
  if (disk_ == nullptr || (!order.kept() && !order.run->saves)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(disk_->fault());
  if (!order.kept()) return absl::OkStatus();
  uint64_t bytes = kRowBytes + order.KeptBytes();
  for (const NameTable::Entry& entry : order.run->changed)
    bytes += entry->IsNamed() ? saved_->RoomToSave(*entry) : 0;
  return quota_checks_.MakeRoomOnDisk(bytes,
                                      "the detached job's graph, inputs, outputs and changes");
}

std::shared_ptr<JobEntry> JobRegistry::Submit(JobOrder&& order) {
  auto record =
      std::make_shared<JobEntry>(JobEntry{.tag = order.tag,
                                          .kept = order.kept(),
                                          .key = order.key,
                                          .run = order.run,
                                          .program = order.run->prepared->program(),
                                          .outcome = {.kernels_compiled = order.kernels_compiled,
                                                      .name = std::move(order.name),
                                                      .detached = order.detached,
                                                      .submitted = absl::Now()}});
  JobEntry& job = *record;
  JobRequest& request = order.request;
  request.on_emit = [this, &job](TaskId task, std::string bytes) {
    OnEmit(job, task, std::move(bytes));
  };
  request.on_finished = [this, &job](JobResult&& result) { OnFinished(job, std::move(result)); };
  Observe(job, order);
  if (job.kept && disk_ != nullptr) {
    CountOnDisk(job, kRowBytes + order.KeptBytes());
    request.before_start = StartMarker(job);
    if (!job.run->changed.empty())
      request.before_end = [this, &job](EventLoop::Work go) { CaptureChanges(job, std::move(go)); };
  }
  if (job.kept || disk_ != nullptr) request.on_suspended = [this, &job] { OnSuspended(job); };
  if (job.run->saves) {
    request.on_save = [this, &job](std::vector<std::pair<DataRef, Snapshot>> arrays,
                                   Done<absl::Status> done) {
      std::vector<std::pair<NameTable::Entry, Snapshot>> entries;
      for (auto& [data, snapshot] : arrays)
        entries.emplace_back(*std::ranges::find(job.run->data, data, &DataEntry::data),
                             std::move(snapshot));
      saved_->Save(std::move(entries), std::move(done));
    };
  }
  job.id = engine_.Submit(std::move(request));
  time_sheet_.Watch();
  Insert(record);
  unfinished_.emplace_hint(unfinished_.end(), job.id, &job);
  if (job.kept) {
    job.log = std::make_unique<JobLog>();
    job.log->Push({job.id, job.tag, Event::Accepted{}}, /*numbered=*/true);
  }
  return record;
}

void JobRegistry::Insert(std::shared_ptr<JobEntry> job) {
  const uint64_t id = Number(job->id);
  last_id_ = std::max(last_id_, id);
  if (!job->key.empty()) keys_[job->key] = job->id;
  jobs_.emplace_hint(jobs_.end(), id, std::move(job));
}

void JobRegistry::Start(JobOrder&& order, JobOwner& owner) {
  const std::shared_ptr<JobEntry> job = Submit(std::move(order));
  job->owner = &owner;
  owner.OnEvent({job->id, job->tag, Event::Accepted{}});
}

JobId JobRegistry::StartKept(JobOrder order) {
  std::shared_ptr<const GraphOrigin> origin = order.origin;
  std::string options = disk_ == nullptr ? "" : order.options;
  const std::shared_ptr<JobEntry> job = Submit(std::move(order));
  if (disk_ == nullptr) {
    job->log->Publish();
  } else {
    StoreOrder(job, std::move(origin), std::move(options));
  }
  return job->id;
}

std::optional<JobId> JobRegistry::FindKey(const std::string& key) const {
  if (key.empty()) return std::nullopt;
  const auto found = keys_.find(key);
  return found == keys_.end() ? std::nullopt : std::optional(found->second);
}

// Delivers any event other than Accepted and Finished.
void JobRegistry::Deliver(JobEntry& job, Event event) {
  if (job.kept) {
    job.log->Push(std::move(event), /*numbered=*/true);
    if (job.run != nullptr) job.log->Publish();  // Outputs stay hidden until the result is stored.
  } else if (job.owner != nullptr) {
    job.owner->OnEvent(std::move(event));
  }
}

// Sets the callbacks that deliver the job's printed text and, ahead of its outputs, its trace.
void JobRegistry::Observe(JobEntry& job, JobOrder& order) {
  JobRequest& request = order.request;
  request.on_print = [this, &job, printed = uint64_t{0}](std::string text) mutable {
    if (printed > kMaxPrintedBytes) return;
    const uint64_t room = kMaxPrintedBytes - printed;
    printed += text.size();
    if (text.size() > room) {
      text = absl::StrCat(text.substr(0, room), "\n[a job may print ", kMaxPrintedBytes >> 20,
                          " MiB; the rest is left out]\n");
    }
    if (text.empty()) return;
    if (job.kept) job.log->output_bytes += sizeof(Event) + text.size();
    KeepPrinted(job, text);
    Deliver(job, {job.id, job.tag, Event::Printed{std::move(text)}});
  };
  if (!request.trace) return;
  const auto trace = std::make_shared<JobTrace>(order.received_ns);
  request.on_trace = [trace](const std::vector<TraceSpan>& spans) { trace->Add(spans); };
  request.on_finished = [this, &job, trace](JobResult result) {
    std::vector<v1::Trace> parts = std::move(*trace).Finish();
    if (traces_.size() == kMaxTraces) traces_.pop_front();
    traces_.emplace_back(Number(job.id), parts.front());
    for (v1::Trace& part : parts) {
      if (job.kept) job.log->output_bytes += part.SpaceUsedLong();
      Deliver(job, {job.id, job.tag, Event::Traced{std::move(part)}});
    }
    OnFinished(job, std::move(result));
  };
}

void JobRegistry::OnEmit(JobEntry& job, TaskId task, std::string bytes) {
  if (!job.kept && job.owner == nullptr) return engine_.AcknowledgeEmit(job.id, bytes.size());
  Meter& memory = *quota_checks_.usage().work;
  auto charge = std::make_shared<Charge>(memory.Take(sizeof(Event) + bytes.size()));
  if (memory.room() == 0) engine_.Cancel(job.id, memory.Refusal("the job's unread emits"));
  Deliver(job,
          {job.id, job.tag,
           Event::Emit{job.run->prepared->program(), task, std::move(bytes), std::move(charge)}});
  if (job.kept) job.log->SettleEmits(engine_, job.id);
}

void JobRegistry::OnFinished(JobEntry& job, JobResult&& result) {
  const std::shared_ptr<const RunNames> run = std::exchange(job.run, nullptr);
  if (interrupting_ && job.kept && absl::IsAborted(result.error)) {
    result.state = JobState::kInterrupted;
    lost_work_ = true;
  }
  job.outcome.state = result.state;
  job.outcome.error = std::move(result.error);
  job.outcome.stats = result.stats;
  job.outcome.finished = absl::Now();
  time_sheet_.NoteFinished(job);
  for (size_t index = 0; index < result.outputs.size(); ++index) {
    HostArray& value = result.outputs[index];
    // The output is in shared memory.
    if (value.pieces().empty() && value.layout().bytes() > 0) continue;
    if (job.kept) job.log->output_bytes += value.layout().bytes();
    const std::string& name =
        run->prepared->graph().variables[run->prepared->shape().outputs[index]].name;
    Deliver(job, {job.id, job.tag, Event::Output{name, std::move(value)}});
  }
  Event last{job.id, job.tag, Event::Finished{job.outcome, run->bytes}};
  if (job.log) job.log->Push(last, /*numbered=*/job.kept);
  if (job.owner != nullptr) std::exchange(job.owner, nullptr)->OnEvent(std::move(last));
  if (job.kept && disk_ != nullptr) return StoreResult(job);
  Publish(job);
}

void JobRegistry::Publish(JobEntry& job) {
  job.finished = true;
  const Outcome& outcome = job.outcome;
  ++finished_counts_[static_cast<size_t>(outcome.state)];
  const bool failed = outcome.state == JobState::kFailed || outcome.state == JobState::kInterrupted;
  if (const LogLevel level = failed ? LogLevel::kInfo : LogLevel::kDebug; IsLogged(level)) {
    Log(level, "job_finished",
        {{"tenant", quota_checks_.policy().name},
         {"job", Number(job.id)},
         {"name", outcome.name},
         {"state", v1::JobState_Name(static_cast<v1::JobState>(outcome.state))},
         {"error", outcome.error.message()}});
  }
  if (job.log) job.log->Publish();
  for (const auto& call : std::exchange(job.cancellers, {})) call->Respond(Describe(job));
  if (job.suspension) AnswerSuspenders(job, absl::OkStatus());
  job.suspension = nullptr;
  unfinished_.erase(job.id);
  if (!job.log || job.log->refusal.ok()) return Retire(job);
  CountOnDisk(job, 0);
  jobs_.erase(Number(job.id));
}

void JobRegistry::Retire(JobEntry& job) {
  if (!job.kept) {
    history_.push_back(job.id);
    if (history_.size() <= kMaxHistory) return;
    jobs_.erase(Number(history_.front()));
    return history_.pop_front();
  }
  uint64_t bytes = 0;
  for (const JobEntry* old : kept_history_) bytes += old->log->value_bytes();
  while (kept_history_.size() >= kMaxKeptHistory || bytes > kMaxKeptHistoryBytes) {
    auto victim = std::ranges::find_if(
        kept_history_, [](const JobEntry* old) { return old->log->watched_to_end; });
    // Jobs in the newer half stay even if watched, since a retry may still use their keys.
    if (kept_history_.size() >= kMaxKeptHistory &&
        victim - kept_history_.begin() >= kMaxKeptHistory / 2) {
      victim = kept_history_.end();
    }
    if (victim == kept_history_.end()) victim = kept_history_.begin();
    bytes -= (*victim)->log->value_bytes();
    Forget(**victim);
  }
  kept_history_.push_back(&job);
}

void JobRegistry::DropResults(uint64_t bytes) {
  std::vector<JobEntry*> victims(kept_history_.begin(), kept_history_.end());
  // Jobs with no values go last: they free little, and a retry may still use their keys.
  std::ranges::stable_sort(victims, {}, [](const JobEntry* job) {
    return std::pair(job->disk_bytes <= kRowBytes, !job->log->watched_to_end);
  });
  uint64_t freed = 0;
  auto end = victims.begin();
  while (freed < bytes && end != victims.end()) freed += (*end++)->disk_bytes;
  if (freed >= bytes) std::for_each(victims.begin(), end, [&](JobEntry* job) { Forget(*job); });
}

void JobRegistry::DropWatchedEmits() {
  for (JobEntry* job : std::vector(kept_history_.begin(), kept_history_.end())) {
    if (job->log->watched_to_end && job->log->emit_weight > 0) Forget(*job);
  }
}

// Removes a job that is in kept_history_.
void JobRegistry::Forget(JobEntry& job) {
  const uint64_t id = Number(job.id);
  job.log->dropped = true;
  CountOnDisk(job, 0);
  keys_.erase(job.key);
  kept_history_.erase(std::ranges::find(kept_history_, &job));
  jobs_.erase(id);
  // If this fails, the next daemon drops it.
  if (disk_ != nullptr) disk_->Do([id](store::TenantStore& store) { return store.DropJob(id); });
}

void JobRegistry::CancelOrphans(absl::FunctionRef<bool(JobEntry&)> orphaned, std::string_view why) {
  // The flag is true if the job is spared once it has started.
  std::vector<std::pair<JobId, bool>> doomed;
  for (const auto& [id, job] : unfinished_) {
    if (job->kept || !orphaned(*job)) continue;
    const std::optional<JobState> state = engine_.State(id);
    if (state == JobState::kRunning && job->run->changes_named_data) continue;
    if (state == JobState::kWaiting && job->run->changes_named_data_before_await) continue;
    doomed.emplace_back(id, state == JobState::kQueued && job->run->changes_named_data);
  }
  // Cancel the newest first, so that no job starts because the one ahead of it was cancelled.
  std::ranges::reverse(doomed);
  const absl::Status cancelled = absl::CancelledError(why);
  for (const auto& [id, unless_started] : doomed)
    unless_started ? engine_.Withdraw(id, cancelled) : engine_.Cancel(id, cancelled);
}

void JobRegistry::Disown(const JobOwner& owner) {
  CancelOrphans(
      [&](JobEntry& job) {
        return job.owner == &owner && std::exchange(job.owner, nullptr) != nullptr;
      },
      "the job's client went away");
}

void JobRegistry::EndSession(SessionId session) {
  CancelOrphans([&](JobEntry& job) { return std::ranges::contains(job.run->sessions, session); },
                "the job's session ended");
}

absl::StatusOr<std::shared_ptr<JobEntry>> JobRegistry::Find(uint64_t id) const {
  if (const auto found = jobs_.find(id); found != jobs_.end()) return found->second;
  return MakeError(absl::StatusCode::kNotFound, {}, absl::StrCat("there is no job ", id),
                   "only recent jobs are remembered once they have finished");
}

v1::JobInfo JobRegistry::Describe(const JobEntry& job) const {
  if (job.log && job.log->stored) return *job.log->stored;
  v1::JobInfo info;
  if (job.finished) {
    FromOutcome(Number(job.id), job.outcome, info);
    return info;
  }
  FromSubmission(Number(job.id), job.outcome, info);
  // The engine no longer knows a job whose result is about to be published.
  info.set_state(static_cast<v1::JobState>(engine_.State(job.id).value_or(JobState::kRunning)));
  info.set_waits_for(engine_.WaitsFor(job.id));
  if (info.state() != v1::SUSPENDED) return info;
  if (job.suspension->storing) {
    info.set_state(v1::RUNNING);
    info.set_waits_for("the disk to take its data");
  } else if (!job.suspension->requested) {
    info.set_state(v1::QUEUED);
    info.set_waits_for("the daemon, which is stopping");
  } else {
    info.set_waits_for("`weft resume`");
  }
  return info;
}

absl::StatusOr<v1::JobInfo> JobRegistry::Describe(uint64_t id) const {
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<JobEntry> job, Find(id));
  return Describe(*job);
}

v1::ListJobsResponse JobRegistry::List(uint64_t after_id, bool only_unfinished) const {
  v1::ListJobsResponse response;
  size_t bytes = 0;
  auto next = jobs_.upper_bound(after_id);
  for (; next != jobs_.end() && response.jobs_size() < kMaxListed && bytes < kFullResponseBytes;
       ++next) {
    if (only_unfinished && next->second->finished) continue;
    bytes += (*response.add_jobs() = Describe(*next->second)).ByteSizeLong();
  }
  response.set_more(next != jobs_.end());
  return response;
}

std::vector<v1::JobInfo> JobRegistry::Recent(size_t most) const {
  std::vector<v1::JobInfo> jobs;
  for (auto at = unfinished_.begin(); at != unfinished_.end() && jobs.size() < most; ++at) {
    jobs.push_back(Describe(*at->second));
  }
  most += jobs.size();
  for (auto at = jobs_.rbegin(); at != jobs_.rend() && jobs.size() < most; ++at) {
    if (at->second->finished) jobs.push_back(Describe(*at->second));
  }
  return jobs;
}

std::shared_ptr<const Program> JobRegistry::ProgramOf(uint64_t id) const {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : found->second->program.lock();
}

const v1::Trace* JobRegistry::TraceOf(uint64_t id) const {
  const auto found = std::ranges::find(traces_, id, [](const auto& kept) { return kept.first; });
  return found == traces_.end() ? nullptr : &found->second;
}

const JobEntry* JobRegistry::FindUnfinished(JobId id) const {
  const auto found = unfinished_.find(id);
  return found == unfinished_.end() ? nullptr : found->second;
}

void JobRegistry::CancelAll(const absl::Status& why) {
  // Cancel the newest first, so that no job starts because the one ahead of it was cancelled.
  std::vector<JobId> doomed;
  for (auto at = unfinished_.rbegin(); at != unfinished_.rend(); ++at) {
    if (engine_.State(at->first) != JobState::kSuspended) doomed.push_back(at->first);
  }
  for (const JobId id : doomed) engine_.Cancel(id, why);
}

void JobRegistry::Cancel(uint64_t id, std::string_view why,
                         std::shared_ptr<Responder<v1::JobInfo>> call) {
  const absl::StatusOr<std::shared_ptr<JobEntry>> found = Find(id);
  if (!found.ok()) return call->Finish(found.status());
  JobEntry& job = **found;
  if (job.finished) return call->Respond(Describe(job));
  job.cancellers.push_back(std::move(call));
  engine_.Cancel(job.id, absl::CancelledError(why));
}

absl::StatusOr<std::unique_ptr<JobFeed>> JobRegistry::Follow(
    uint64_t id, JobFeed::Options options, std::shared_ptr<Responder<v1::JobEvents>> call) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<JobEntry> job, Find(id));
  if (!job->log) {
    job->log = std::make_unique<JobLog>();
    if (job->finished) {
      job->log->Push({job->id, job->tag, Event::Finished{job->outcome}}, /*numbered=*/false);
      job->log->Publish();
    }
  }
  return std::make_unique<JobFeed>(engine_, disk_, std::move(job), options, std::move(call));
}

bool JobRegistry::AnyWaiting() const {
  return std::ranges::any_of(unfinished_, [&](const auto& entry) {
    const JobEntry& job = *entry.second;
    if (job.suspension && job.suspension->suspended) return true;
    return job.run != nullptr && job.run->awaits && engine_.State(job.id) == JobState::kWaiting;
  });
}

}  // namespace weft::api
