// The part of JobRegistry that puts orders and results on disk.
#include "server/daemon/tenant/job_records.h"

#include <algorithm>

#include "base/log.h"
#include "server/daemon/tenant/job_registry.h"
#include "state.pb.h"

namespace weft::api {
namespace {

using store::JobRecord;
using store::TenantStore;

void FailForUnsavedChanges(JobEntry& job, const absl::Status& why) {
  job.changes = nullptr;
  job.outcome.state = JobState::kFailed;
  job.outcome.error = WithContext(
      "the job ran to its end, but its changes to named data, which stand "
      "in memory, could not be saved: ",
      why);
  std::get<Event::Finished>(job.log->events.back().what).outcome = job.outcome;
}

}  // namespace

absl::Status Interruption() {
  return MakeError(absl::StatusCode::kAborted, {}, "the daemon ended before the job finished",
                   "check the data that it changes, and submit it again");
}

absl::Status WithContext(std::string_view context, const absl::Status& error) {
  return WithDetails({error.code(), absl::StrCat(context, error.message())}, DetailsOf(error));
}

std::function<std::optional<store::EventPage>()> PagesOf(const EventLog& events) {
  return [&events,
          cursor = EventLog::Cursor{events.begin()}]() mutable -> std::optional<store::EventPage> {
    const v1::JobEvents page = events.Pack(cursor, events.end());
    if (page.events().empty()) return std::nullopt;
    return store::EventPage{page.events().rbegin()->sequence(), page.SerializeAsString()};
  };
}

uint32_t StoredNumberOf(const Graph& graph, TaskId task) {
  return std::count_if(graph.tasks.begin(), graph.tasks.begin() + Number(task), IsUserTask);
}

std::optional<TaskId> TaskWithStoredNumber(const Graph& graph, uint32_t number) {
  for (TaskId id{}; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    if (IsUserTask(graph.tasks[id]) && number-- == 0) return id;
  }
  return std::nullopt;
}

std::vector<uint64_t> SortedDataIds(const RunNames& run) {
  std::vector<uint64_t> ids;
  for (const NameTable::Entry& entry : run.data) ids.push_back(entry->id);
  std::ranges::sort(ids);
  return ids;
}

void JobRegistry::StoreOrder(const std::shared_ptr<JobEntry>& job,
                             std::shared_ptr<const GraphOrigin> origin, std::string options) {
  v1::JobInfo info;
  FromSubmission(Number(job->id), job->outcome, info);
  disk_->Do(
      [record = JobRecord{Number(job->id), job->key, job->tag, JobRecord::Stage::kQueued,
                          info.SerializeAsString()},
       origin = std::move(origin), options = std::move(options),
       ids = SortedDataIds(*job->run)](TenantStore& store) mutable {
        state::Order order;
        origin->ToMessage(*order.mutable_graph());
        order.set_options(std::move(options));
        order.mutable_data_ids()->Assign(ids.begin(), ids.end());
        std::string bytes;
        if (!order.SerializeToString(&bytes)) {
          return absl::InvalidArgumentError("a detached job's graph and inputs are over 2 GiB");
        }
        return store.PutJob(record, bytes);
      },
      [this, job](const absl::Status& status) {
        JobLog& log = *job->log;
        if (status.ok()) {
          log.visible = 1;
        } else {
          log.refusal = status;
          keys_.erase(job->key);
          engine_.Cancel(job->id, status);
        }
        for (JobFeed* feed : log.feeds) feed->Wake();
      });
}

Hold JobRegistry::StartMarker(JobEntry& job) {
  return [this, &job](EventLoop::Work go) {
    job.started = true;
    commits_->Add(
        {.rows = [id = Number(job.id)](TenantStore& store) { return store.MarkStarted(id); },
         .done =
             [this, job = jobs_.at(Number(job.id)),
              go = std::move(go)](const absl::Status& status) mutable {
               // Without the mark, the job would run a second time after a crash.
               if (!status.ok()) return engine_.Cancel(job->id, status);
               if (job->log->refusal.ok()) std::move(go)();
             }});
  };
}

void JobRegistry::CaptureChanges(JobEntry& job, EventLoop::Work go) {
  std::vector<SavedData::SaveRequest> arrays;
  absl::flat_hash_set<uint64_t> ids;
  for (const NameTable::Entry& entry : job.run->changed) {
    if (entry->IsNamed() && ids.insert(entry->id).second) arrays.push_back({entry});
  }
  saved_->Capture(std::move(arrays), [&job, go = std::move(go)](SavedData::BatchPtr batch) mutable {
    job.changes = std::move(batch);
    std::move(go)();
  });
}

CommitQueue::Change JobRegistry::ResultRows(const JobEntry& job) const {
  v1::JobInfo info;
  FromOutcome(Number(job.id), job.outcome, info);
  return {.rows = [id = Number(job.id), info = info.SerializeAsString(), events = job.log->events](
                      TenantStore& store) { return store.FinishJob(id, info, PagesOf(events)); },
          .bytes = job.log->value_bytes()};
}

void JobRegistry::StoreResult(JobEntry& job) {
  const absl::Status written = job.changes ? SavedData::FirstError(*job.changes) : absl::OkStatus();
  if (!written.ok()) FailForUnsavedChanges(job, written);
  // CheckNew made room for the outputs, but couldn't know the size of the emits and prints.
  const uint64_t order_bytes = job.disk_bytes;
  const uint64_t bytes = kRowBytes + job.log->value_bytes();
  const absl::Status room =
      bytes > order_bytes ? quota_checks_.MakeRoomOnDisk(bytes - order_bytes, "the job's result")
                          : absl::OkStatus();
  const std::shared_ptr<JobEntry> kept = jobs_.at(Number(job.id));
  if (!room.ok()) return StoreChangesAlone(kept, room);
  CountOnDisk(job, std::max(bytes, order_bytes));
  CommitQueue::Change change = ResultRows(job);
  change.done = [this, kept, bytes, order_bytes](const absl::Status& status) {
    CountOnDisk(*kept, status.ok() ? bytes : order_bytes);
    if (!status.ok()) return StoreChangesAlone(kept, status);
    kept->changes = nullptr;
    Publish(*kept);
  };
  job.changes ? saved_->Commit(job.changes, std::move(change)) : commits_->Add(std::move(change));
}

// Called when the result can't be stored. The result is still sent to clients, but the job fails
// unless its changes to named data can be saved.
void JobRegistry::StoreChangesAlone(const std::shared_ptr<JobEntry>& job, const absl::Status& why) {
  const auto publish = [this, job, why](const absl::Status& saved) {
    if (!saved.ok()) {
      FailForUnsavedChanges(*job, saved);
      return StoreResult(*job);
    }
    if (job->log->refusal.ok()) {
      Log(LogLevel::kError, "result_not_stored",
          {{"tenant", quota_checks_.policy().name},
           {"job", Number(job->id)},
           {"why", why.message()}});
    }
    Publish(*job);
  };
  SavedData::BatchPtr changes = std::exchange(job->changes, nullptr);
  changes ? saved_->Commit(std::move(changes), {.done = publish}) : publish(absl::OkStatus());
}

}  // namespace weft::api
