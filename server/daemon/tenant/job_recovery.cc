// The part of JobRegistry that recovers the jobs of an earlier daemon.

#include <algorithm>

#include "absl/time/clock.h"
#include "server/daemon/tenant/graph_catalog.h"
#include "server/daemon/tenant/job_records.h"
#include "server/daemon/tenant/job_registry.h"
#include "state.pb.h"

namespace weft::api {
namespace {

using store::JobRecord;
using store::TenantStore;

// The sequence number of an interrupted job's last event. A crash loses the count of the job's
// emits, and this number must be above any that a watcher has seen.
constexpr uint64_t kInterruptedSequence = uint64_t{1} << 52;

absl::Status Damaged() { return absl::DataLossError("its record is damaged"); }

absl::Time SubmissionTime(const v1::JobInfo& info) {
  return absl::UnixEpoch() + absl::Seconds(info.submitted());
}

// Returns the entry of a job that won't run again.
std::shared_ptr<JobEntry> EntryOf(const JobRecord& record) {
  return std::make_shared<JobEntry>(JobEntry{.id = JobId{record.id},
                                             .tag = record.tag,
                                             .kept = true,
                                             .key = record.key,
                                             .log = std::make_unique<JobLog>()});
}

// Reads the position and the carried arrays into `progress`, and lists the arrays in `suspension`.
absl::Status ReadProgress(const state::Progress& message, const Graph& graph,
                          const SavedData& saved, JobProgress& progress, Suspension& suspension) {
  if (!message.has_position()) return absl::OkStatus();
  const std::optional<TaskId> task = TaskWithStoredNumber(graph, message.position().task());
  if (!task) return Damaged();
  progress.counters.assign(message.position().counters().begin(),
                           message.position().counters().end());
  progress.point = {*task, static_cast<uint32_t>(progress.counters.size())};
  progress.run_time = absl::Seconds(message.run_seconds());
  for (const auto& [number, id] : message.carried()) {
    const NameTable::Entry entry = saved.FindRecovered(id);
    if (!entry || number >= graph.variables.size() ||
        entry->layout != graph.variables[VariableId{number}].layout)
      return Damaged();
    progress.carried[VariableId{number}] = entry->data;
    suspension.carried[entry->data] = entry;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobOrder> JobRegistry::RebuildOrder(const JobRecord& record, GraphCatalog& graphs,
                                                   const state::Progress& progress) {
  absl::StatusOr<std::string> bytes;
  WEFT_RETURN_IF_ERROR(disk_->DoNow(
      [&](TenantStore& store) { return (bytes = store.OrderOf(record.id)).status(); }));
  state::Order message;
  v1::RunOptions options;
  if (!message.ParseFromString(*bytes) || !message.has_graph() ||
      !options.ParseFromString(message.options())) {
    return Damaged();
  }
  std::optional<std::vector<NameTable::Entry>> data;
  if (!record.progress.empty()) {
    data.emplace();
    for (const uint64_t id : progress.data_ids()) data->push_back(saved_->FindRecovered(id));
  }
  WEFT_ASSIGN_OR_RETURN(const GraphCatalog::Built built, graphs.Rebuild(message.graph()));
  WEFT_ASSIGN_OR_RETURN(JobOrder order, built.graph->Order(std::move(options), std::move(data)));
  if (!std::ranges::equal(SortedDataIds(*order.run), message.data_ids())) {
    return absl::DataLossError("data that it uses was replaced after it was submitted");
  }
  return order;
}

absl::StatusOr<std::vector<v1::JobEvent>> JobRegistry::StoredEvents(uint64_t id) {
  std::vector<v1::JobEvent> events;
  WEFT_RETURN_IF_ERROR(disk_->DoNow([&](TenantStore& store) -> absl::Status {
    for (uint64_t after = 0;;) {
      WEFT_ASSIGN_OR_RETURN(const std::optional<store::EventPage> page, store.PageAfter(id, after));
      if (!page) return absl::OkStatus();
      v1::JobEvents message;
      if (!message.ParseFromString(page->events)) return Damaged();
      std::ranges::move(*message.mutable_events(), std::back_inserter(events));
      after = page->last_sequence;
    }
  }));
  return events;
}

bool JobRegistry::Restore(const TenantStore::Contents& contents, GraphCatalog& graphs,
                          absl::FunctionRef<bool()> stopping) {
  for (const JobRecord& record : contents.jobs) {
    v1::JobInfo info;
    if (!info.ParseFromString(record.info)) info.Clear();
    info.set_id(record.id);
    if (record.stage == JobRecord::Stage::kFinished) {
      const std::shared_ptr<JobEntry> job = EntryOf(record);
      job->finished = true;
      job->log->stored = std::move(info);
      job->log->output_bytes = record.event_bytes;
      CountOnDisk(*job, kRowBytes + record.event_bytes);
      Insert(job);
      Retire(*job);
      continue;
    }
    const absl::Status status =
        record.stage == JobRecord::Stage::kQueued ? Requeue(record, info, graphs) : Interruption();
    if (stopping()) return false;
    if (!status.ok()) EndUnfinished(record, info, status);
  }
  // The signals are removed from the disk first, or a crash would deliver them twice.
  if (contents.signals.empty() ||
      !disk_->DoNow([](TenantStore& store) { return store.PutSignals({}); }).ok())
    return true;
  for (const auto& [event, count] : contents.signals) {
    for (uint64_t given = 0; given < count; ++given) engine_.Signal(event);
  }
  return true;
}

absl::Status JobRegistry::Requeue(const JobRecord& record, const v1::JobInfo& info,
                                  GraphCatalog& graphs) {
  state::Progress progress;
  if (!progress.ParseFromString(record.progress)) return Damaged();
  WEFT_ASSIGN_OR_RETURN(JobOrder order, RebuildOrder(record, graphs, progress));
  JobRequest& request = order.request;
  request.id = JobId{record.id};
  request.suspended = record.suspended;
  if (request.deadline) {
    *request.deadline -= absl::Now() - SubmissionTime(info);
    if (*request.deadline <= absl::ZeroDuration())
      return absl::DeadlineExceededError("its deadline passed");
  }
  Suspension suspension{.requested = record.suspended, .suspended = record.suspended};
  WEFT_RETURN_IF_ERROR(
      ReadProgress(progress, order.run->prepared->graph(), *saved_, request.progress, suspension));
  WEFT_ASSIGN_OR_RETURN(std::vector<v1::JobEvent> events, StoredEvents(record.id));
  request.progress.stats = ToStats(info.stats());
  request.progress.half_written = saved_->TakeHalfWritten(record.id);
  for (const NameTable::Entry& entry : order.run->data) {
    if (entry->removed) suspension.drafts.push_back(saved_->HoldDraft(entry->id));
  }
  for (const auto& [data, entry] : suspension.carried)
    suspension.drafts.push_back(saved_->HoldDraft(entry->id));

  const std::shared_ptr<JobEntry> job = Submit(std::move(order));
  job->outcome.submitted = SubmissionTime(info);
  if (!record.progress.empty()) {
    job->suspension = std::make_unique<Suspension>(std::move(suspension));
    job->log = std::make_unique<JobLog>();
    for (v1::JobEvent& event : events) {
      job->log->next_sequence = event.sequence();
      if (!event.has_emit() && !event.has_accepted())
        job->log->output_bytes += event.SpaceUsedLong();
      job->log->Push({job->id, job->tag, Event::Stored{std::move(event)}}, /*numbered=*/true);
    }
    job->log->next_sequence = progress.next_sequence();
    job->log->SettleEmits(engine_, job->id);
    CountOnDisk(*job, job->disk_bytes + record.event_bytes);
  }
  job->log->Publish();
  return absl::OkStatus();
}

void JobRegistry::EndUnfinished(const JobRecord& record, const v1::JobInfo& info,
                                absl::Status error) {
  const bool interrupted = record.stage != JobRecord::Stage::kQueued;
  const bool has_run = interrupted || info.has_stats();
  if (!interrupted) {
    error = WithDetails(
        absl::Status(absl::IsNotFound(error) ? absl::StatusCode::kDataLoss : error.code(),
                     absl::StrCat("the job was ", has_run ? "suspended" : "queued",
                                  " when the daemon ended, and can't run now: ", error.message())),
        DetailsOf(error));
  }
  const std::shared_ptr<JobEntry> job = EntryOf(record);
  job->outcome = {.state = interrupted ? JobState::kInterrupted : JobState::kFailed,
                  .error = std::move(error),
                  .name = info.name(),
                  .detached = info.detached(),
                  .submitted = SubmissionTime(info),
                  .finished = absl::Now()};
  job->log->Push({job->id, job->tag, Event::Accepted{}}, /*numbered=*/true);
  if (has_run) job->log->next_sequence = kInterruptedSequence;
  job->log->Push({job->id, job->tag, Event::Finished{job->outcome}}, /*numbered=*/true);
  // If this write fails, the next daemon ends the job in the same way.
  disk_->DoNow([&](TenantStore& store) { return ResultRows(*job).rows(store); }).IgnoreError();
  CountOnDisk(*job, kRowBytes);
  Insert(job);
  Publish(*job);
}

}  // namespace weft::api
