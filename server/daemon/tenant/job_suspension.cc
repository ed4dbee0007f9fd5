// The part of JobRegistry that suspends jobs, on request or for the next daemon.

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "server/daemon/tenant/job_records.h"
#include "server/daemon/tenant/job_registry.h"
#include "state.pb.h"

namespace weft::api {
namespace {

using store::TenantStore;

bool IsHeld(const JobEntry& job) {
  return job.suspension && (job.suspension->requested || job.suspension->parked);
}

bool IsSuspended(const JobEntry& job) {
  return job.run && job.suspension && job.suspension->suspended;
}

Suspension& SuspensionOf(JobEntry& job) {
  if (!job.suspension) job.suspension = std::make_unique<Suspension>();
  return *job.suspension;
}

CommitQueue::Change SuspensionRows(JobEntry& job, const JobProgress& progress) {
  state::Progress message;
  v1::JobInfo info;
  FromSubmission(Number(job.id), job.outcome, info);
  if (progress.point) {
    message.mutable_position()->set_task(
        StoredNumberOf(job.run->prepared->graph(), progress.point->task));
    message.mutable_position()->mutable_counters()->Assign(progress.counters.begin(),
                                                           progress.counters.end());
    message.set_run_seconds(absl::ToDoubleSeconds(progress.run_time));
    FromStats(progress.stats, *info.mutable_stats());
  }
  for (const auto& [variable, data] : progress.carried)
    (*message.mutable_carried())[Number(variable)] = job.suspension->carried.at(data)->id;
  for (const NameTable::Entry& entry : job.run->data) message.add_data_ids(entry->id);
  message.set_next_sequence(job.log->next_sequence);
  const store::JobRecord record = {.id = Number(job.id),
                                   .info = info.SerializeAsString(),
                                   .suspended = job.suspension->requested,
                                   .progress = message.SerializeAsString()};
  return {.rows = [record, events = job.log->events](
                      TenantStore& store) { return store.SuspendJob(record, PagesOf(events)); },
          .bytes = job.log->value_bytes()};
}

}  // namespace

absl::Status JobRegistry::CheckSuspendable(const JobEntry& job) const {
  const auto refuse = [&](std::string_view why, std::string_view advice) {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     absl::StrCat("job ", Number(job.id), " can't be suspended, since ", why),
                     advice);
  };
  if (draining_) return absl::UnavailableError("the daemon is stopping; try again when it is back");
  if (!job.kept) return refuse("it ends with its client", "run it detached");
  if (job.run && !IsHeld(job) && engine_.State(job.id) != JobState::kQueued &&
      std::ranges::any_of(job.run->prepared->program()->compiled.facts,
                          &KernelFacts::variable_group)) {
    return refuse("its kernels keep values in a module's variables", "keep those in data");
  }
  return absl::OkStatus();
}

void JobRegistry::Suspend(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call) {
  const absl::StatusOr<std::shared_ptr<JobEntry>> found = Find(id);
  if (!found.ok()) return call->Finish(found.status());
  JobEntry& job = **found;
  if (job.finished) return call->Respond(Describe(job));
  if (const absl::Status status = CheckSuspendable(job); !status.ok()) return call->Finish(status);
  Suspension& suspension = SuspensionOf(job);
  suspension.requested = true;
  suspension.suspenders.push_back(std::move(call));
  // If the job is suspended already, an earlier attempt may have failed to store it.
  IsSuspended(job) ? OnSuspended(job) : engine_.Suspend(job.id);
}

void JobRegistry::OnSuspended(JobEntry& job) {
  Suspension& suspension = SuspensionOf(job);
  suspension.suspended = true;
  if (suspension.storing) return;
  // During a shutdown, StoreAll stores the job later.
  if (disk_ == nullptr || !suspension.requested || interrupting_)
    return AnswerSuspenders(job, absl::OkStatus());
  StoreSuspension(jobs_.at(Number(job.id)));
}

void JobRegistry::AnswerSuspenders(JobEntry& job, const absl::Status& status) {
  for (const auto& call : std::exchange(job.suspension->suspenders, {}))
    status.ok() ? call->Respond(Describe(job)) : call->Finish(status);
  for (auto& call : std::exchange(job.suspension->resumers, {}))
    Resume(Number(job.id), std::move(call));
}

void JobRegistry::Resume(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call) {
  const absl::StatusOr<std::shared_ptr<JobEntry>> found = Find(id);
  if (!found.ok()) return call->Finish(found.status());
  JobEntry& job = **found;
  if (job.finished || !job.run || !job.suspension || !job.suspension->requested)
    return call->Respond(Describe(job));
  Suspension& suspension = *job.suspension;
  if (suspension.storing) return suspension.resumers.push_back(std::move(call));
  suspension.requested = false;
  if (!suspension.parked) {
    suspension.suspended = false;
    engine_.Resume(job.id, disk_ != nullptr && !job.started ? StartMarker(job) : nullptr);
  }
  AnswerSuspenders(job, absl::OkStatus());
  if (disk_ == nullptr) return call->Respond(Describe(job));
  commits_->Add({.rows = [id](TenantStore& store) { return store.MarkResumed(id); },
                 .done =
                     [this, job = *found, call = std::move(call)](const absl::Status& status) {
                       status.ok() ? call->Respond(Describe(*job)) : call->Finish(status);
                     }});
}

// Lists, as drafts to save, all the data that a suspended job needs in order to resume.
std::vector<SavedData::SaveRequest> JobRegistry::ArraysOf(JobEntry& job,
                                                          const JobProgress& progress) {
  std::map<DataRef, NameTable::Entry> carried;
  std::vector<NameTable::Entry> entries = job.run->data;
  for (const auto& [variable, data] : progress.carried) {
    NameTable::Entry& entry = carried[data] = job.suspension->carried[data];
    if (!entry) {
      entry = std::make_shared<DataEntry>(
          DataEntry{.id = data_.NewId(),
                    .layout = job.run->prepared->graph().variables[variable].layout,
                    .data = data,
                    .removed = true});
    }
    entries.push_back(entry);
  }
  job.suspension->carried = std::move(carried);
  std::ranges::sort(entries, {}, &DataEntry::id);
  entries.erase(std::ranges::unique(entries).begin(), entries.end());
  std::vector<SavedData::SaveRequest> arrays;
  for (const NameTable::Entry& entry : entries) {
    SavedData::SaveRequest& request = arrays.emplace_back(entry, /*as_draft=*/true);
    if (!entry->IsNamed()) job.suspension->drafts.push_back(saved_->HoldDraft(entry->id));
    const auto pieces = progress.half_written.find(entry->data);
    if (pieces == progress.half_written.end()) continue;
    request.half_written = pieces->second;
    request.job = Number(job.id);
  }
  return arrays;
}

void JobRegistry::StoreSuspension(const std::shared_ptr<JobEntry>& job) {
  Suspension& suspension = *job->suspension;
  suspension.storing = true;
  const JobProgress progress = engine_.ProgressOf(job->id);
  // The drafts that the disk has now stay until it has the new ones.
  const auto old_drafts = std::make_shared<std::vector<std::shared_ptr<void>>>(suspension.drafts);
  std::vector<SavedData::SaveRequest> arrays;
  // If the job hasn't started, earlier jobs may still be changing its data, so none is saved.
  if (progress.point) {
    suspension.drafts.clear();
    arrays = ArraysOf(*job, progress);
  }
  const auto stored = [this, job, old_drafts](const absl::Status& status) {
    if (!job->suspension) return;
    job->suspension->storing = false;
    if (status.ok()) job->started = false;
    if (!status.ok()) std::ranges::move(*old_drafts, std::back_inserter(job->suspension->drafts));
    if (!job->run) return;  // The job was cancelled, and Publish will respond.
    if (status.ok()) return AnswerSuspenders(*job, status);
    AnswerSuspenders(*job, WithContext("the job is suspended, but only in memory: ", status));
  };
  saved_->Capture(std::move(arrays), [this, job, progress, stored](SavedData::BatchPtr batch) {
    const absl::Status unwritten =
        job->run ? SavedData::FirstError(*batch) : absl::CancelledError();
    if (!unwritten.ok()) return stored(unwritten);
    CommitQueue::Change change = SuspensionRows(*job, progress);
    change.done = stored;
    saved_->Commit(std::move(batch), std::move(change));
  });
}

void JobRegistry::Park(JobEntry& job) {
  SuspensionOf(job).parked = true;
  engine_.Suspend(job.id);
}

bool JobRegistry::ParkQueued() {
  if (disk_ == nullptr) return false;
  bool any = false;
  for (const auto& [id, job] : unfinished_) {
    if (job->started || IsHeld(*job) || !job->cancellers.empty() ||
        engine_.State(id) != JobState::kQueued || (!any && !job->kept)) {
      continue;
    }
    Park(*job);
    any = true;
  }
  return any;
}

void JobRegistry::ParkUnattended() {
  const auto is_queued = [&](const auto& entry) {
    return !IsHeld(*entry.second) && engine_.State(entry.first) == JobState::kQueued;
  };
  if (disk_ == nullptr || std::ranges::any_of(unfinished_, is_queued)) return;
  for (const auto& [id, job] : unfinished_) {
    if (job->kept && job->log->feeds.empty() && !IsHeld(*job) &&
        engine_.State(id) == JobState::kRunning)
      Park(*job);
  }
}

bool JobRegistry::AnyActive() const {
  bool waiting = false;
  for (const auto& [id, job] : unfinished_) {
    const JobState state = engine_.State(id).value_or(JobState::kRunning);
    if (state == JobState::kRunning || (state == JobState::kQueued && job->started)) return true;
    waiting |= state == JobState::kWaiting || state == JobState::kSuspended;
  }
  return !waiting && !unfinished_.empty();
}

void JobRegistry::ParkAll() {
  interrupting_ = true;
  for (const auto& [id, job] : std::views::reverse(unfinished_))
    job->kept ? Park(*job) : engine_.Cancel(id, Interruption());
}

void JobRegistry::InterruptStragglers() {
  for (const auto& [id, job] : std::views::reverse(unfinished_)) {
    if (engine_.State(id) != JobState::kSuspended || engine_.ProgressOf(id).worker_pid != 0)
      engine_.Cancel(id, Interruption());
  }
}

bool JobRegistry::AllAreSuspended() const {
  return std::ranges::all_of(unfinished_, [&](const auto& entry) {
    const JobEntry& job = *entry.second;
    return IsSuspended(job) && !job.suspension->storing &&
           engine_.State(job.id) == JobState::kSuspended &&
           engine_.ProgressOf(job.id).worker_pid == 0;
  });
}

void JobRegistry::StoreAll(Done<bool> done) {
  absl::btree_map<uint64_t, SavedData::SaveRequest> by_id;
  for (const NameTable::Entry& entry : data_.Named()) {
    if (!saved_->HasNothingToSave(*entry)) by_id[entry->id] = {entry};
  }
  for (const auto& [id, job] : unfinished_) {
    for (SavedData::SaveRequest& request : ArraysOf(*job, engine_.ProgressOf(id))) {
      if (request.job != 0)
        by_id[request.entry->id] = std::move(request);
      else if (!request.entry->IsNamed())
        by_id.try_emplace(request.entry->id, std::move(request));
    }
  }
  std::vector<SavedData::SaveRequest> arrays;
  for (auto& [id, request] : by_id) arrays.push_back(std::move(request));
  if (arrays.empty()) return StoreParked(std::move(done));
  saved_->Capture(
      std::move(arrays), [this, done = std::move(done)](SavedData::BatchPtr batch) mutable {
        const bool has_all = SavedData::FirstError(*batch).ok();
        saved_->FailUnwritten(*batch);
        saved_->Commit(
            std::move(batch),
            {.done = [this, has_all, done = std::move(done)](const absl::Status& status) mutable {
              lost_work_ |= !has_all;
              if (status.ok()) return StoreParked(std::move(done));
              Log(LogLevel::kError, "data_not_saved",
                  {{"tenant", quota_checks_.policy().name}, {"why", status.message()}});
              std::move(done)(false);
            }});
      });
}

// Stores the parked jobs, whose data is already on disk. A job that needs an array that couldn't be
// saved finds that array failed in the next daemon.
void JobRegistry::StoreParked(Done<bool> done) {
  TenantStore::Signals signals;
  for (const auto& [id, job] : unfinished_) {
    CommitQueue::Change change = SuspensionRows(*job, engine_.ProgressOf(id));
    change.done = [this, id](const absl::Status& status) {
      if (status.ok()) return;
      lost_work_ = true;
      Log(LogLevel::kError, "job_not_stored",
          {{"tenant", quota_checks_.policy().name},
           {"job", Number(id)},
           {"why", status.message()}});
    };
    commits_->Add(std::move(change));
    for (const Task& task : job->run->prepared->graph().tasks) {
      const auto* await = std::get_if<AwaitTask>(&task.work);
      const uint64_t count = await == nullptr ? 0 : engine_.SignalCount(await->event);
      if (count > 0) signals[await->event] = count;
    }
  }
  CommitQueue::Change last = {.done = [this, needed = !signals.empty(),
                                       done = std::move(done)](const absl::Status& status) mutable {
    std::move(done)(!lost_work_ && (status.ok() || !needed));
  }};
  if (!signals.empty())
    last.rows = [signals](TenantStore& store) { return store.PutSignals(signals); };
  commits_->Add(std::move(last));
}

}  // namespace weft::api
