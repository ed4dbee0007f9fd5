#include "server/api/job_table.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "server/api/response_limits.h"

namespace weft::api {
namespace {

constexpr uint64_t kEmitQuota = 64 << 20;
constexpr size_t kMaxHistory = 10000;
constexpr size_t kMaxDetachedHistory = 1000;
constexpr uint64_t kMaxDetachedHistoryBytes = 1 << 30;

// What an event counts towards kEmitQuota.
uint64_t EmitWeight(const Event& event) {
  const auto* emit = std::get_if<Event::Emit>(&event.what);
  return emit == nullptr ? 0 : sizeof event + emit->bytes.size();
}

}  // namespace

// The events that watchers get: all of a detached job's, and only the last of another's.
struct JobTable::Kept {
  EventLog log;
  std::vector<Watcher*> watchers;
  uint64_t emit_weight = 0;          // Of the log,
  uint64_t acknowledged_weight = 0;  // and of its events before this one:
  uint64_t first_unacknowledged = 0;
  uint64_t output_bytes = 0;
  bool watched_to_end = false;
};

struct JobTable::Job {
  JobId id{};
  uint64_t tag = 0;
  bool detached = false;
  std::shared_ptr<const ResolvedRun> run;  // Null once it has finished,
  Outcome outcome;                         // and then this holds.
  JobOwner* owner = nullptr;
  std::unique_ptr<Kept> kept;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> cancellers;

  bool finished() const { return run == nullptr; }
};

class JobTable::Watcher final : public Handler {
 public:
  Watcher(JobTable& table, std::shared_ptr<Job> job, std::shared_ptr<Responder<v1::JobEvents>> call)
      : table_(table),
        job_(std::move(job)),
        call_(std::move(call)),
        cursor_{job_->kept->log.begin()},
        written_(cursor_.event) {
    job_->kept->watchers.push_back(this);
  }

  ~Watcher() override {
    std::erase(job_->kept->watchers, this);
    table_.SettleEmits(*job_);
  }

  void Advance() override {
    if (!call_->Written()) return;
    written_ = cursor_.event;
    table_.SettleEmits(*job_);
    Kept& kept = *job_->kept;
    if (written_ < kept.log.end()) return call_->Write(kept.log.Pack(cursor_));
    if (!job_->finished()) return;
    kept.watched_to_end = true;
    call_->Finish(absl::OkStatus());
  }

  void Wake() { call_->Wake(); }
  uint64_t written() const { return written_; }

 private:
  JobTable& table_;
  const std::shared_ptr<Job> job_;
  const std::shared_ptr<Responder<v1::JobEvents>> call_;
  EventLog::Cursor cursor_;
  uint64_t written_;  // The events before this one.
};

JobTable::JobTable(Engine& engine) : engine_(engine) {}
JobTable::~JobTable() = default;

void JobTable::Start(JobOrder order, JobOwner& owner) {
  auto record = std::make_shared<Job>(Job{.tag = order.tag,
                                          .detached = order.detached,
                                          .run = std::move(order.run),
                                          .outcome = {.kernels_compiled = order.kernels_compiled},
                                          .owner = &owner});
  Job& job = *record;
  order.request.on_emit = [this, &job](TaskId task, std::string bytes) {
    OnEmit(job, task, std::move(bytes));
  };
  order.request.on_finished = [this, &job](JobResult result) {
    OnFinished(job, std::move(result));
  };
  job.id = engine_.Submit(std::move(order.request));
  jobs_.emplace_hint(jobs_.end(), Number(job.id), std::move(record));
  unfinished_.emplace_hint(unfinished_.end(), job.id, &job);
  if (job.detached) {
    job.kept = std::make_unique<Kept>();
    Keep(job, {job.id, job.tag, Event::Accepted{}});
  }
  owner.OnEvent({job.id, job.tag, Event::Accepted{}});
}

void JobTable::OnEmit(Job& job, TaskId task, std::string bytes) {
  if (!job.detached && job.owner == nullptr) return engine_.AcknowledgeEmit(job.id, bytes.size());
  Event event{job.id, job.tag, Event::Emit{job.run->program, task, std::move(bytes)}};
  if (!job.detached) return job.owner->OnEvent(std::move(event));
  Keep(job, std::move(event));
  SettleEmits(job);
}

void JobTable::OnFinished(Job& job, JobResult result) {
  const std::shared_ptr<const ResolvedRun> run = std::exchange(job.run, nullptr);
  job.outcome = {result.state, std::move(result.error), result.stats, job.outcome.kernels_compiled};
  for (size_t index = 0; index < result.outputs.size(); ++index) {
    HostArray& value = result.outputs[index];
    if (job.detached) job.kept->output_bytes += value.layout().bytes();
    const std::string& name = run->program->graph.variables[run->outputs[index]].name;
    Event event{job.id, job.tag, Event::Output{name, std::move(value)}};
    if (job.detached) {
      Keep(job, std::move(event));
    } else if (job.owner != nullptr) {
      job.owner->OnEvent(std::move(event));
    }
  }
  Event last{job.id, job.tag, Event::Finished{job.outcome, run->bytes}};
  if (job.kept) Keep(job, last);
  if (job.owner != nullptr) std::exchange(job.owner, nullptr)->OnEvent(std::move(last));
  for (const auto& call : std::exchange(job.cancellers, {})) call->Respond(Describe(job));
  unfinished_.erase(job.id);
  Retire(job);
}

void JobTable::Keep(Job& job, Event event) {
  job.kept->emit_weight += EmitWeight(event);
  job.kept->log.Push(std::move(event));
  for (Watcher* watcher : job.kept->watchers) watcher->Wake();
}

// Emits within the quota are acknowledged at once, and stay for any later watcher. Past it, room is
// made only by dropping those that all the present watchers have been sent.
void JobTable::SettleEmits(Job& job) {
  Kept& kept = *job.kept;
  const auto acknowledge_next = [&] {
    const Event& event = kept.log[kept.first_unacknowledged++];
    kept.acknowledged_weight += EmitWeight(event);
    if (const auto* emit = std::get_if<Event::Emit>(&event.what)) {
      engine_.AcknowledgeEmit(job.id, emit->bytes.size());
    }
  };
  const uint64_t sent =
      kept.watchers.empty() ? 0 : std::ranges::min(kept.watchers, {}, &Watcher::written)->written();
  while (kept.emit_weight > kEmitQuota && kept.log.begin() < sent) {
    if (kept.first_unacknowledged == kept.log.begin()) acknowledge_next();
    const uint64_t weight = EmitWeight(kept.log[kept.log.begin()]);
    kept.emit_weight -= weight;
    kept.acknowledged_weight -= weight;
    kept.log.Pop();
  }
  while (kept.first_unacknowledged < kept.log.end() &&
         kept.acknowledged_weight + EmitWeight(kept.log[kept.first_unacknowledged]) <= kEmitQuota) {
    acknowledge_next();
  }
}

void JobTable::Retire(const Job& job) {
  if (!job.detached) {
    history_.push_back(job.id);
    if (history_.size() <= kMaxHistory) return;
    jobs_.erase(Number(history_.front()));
    return history_.pop_front();
  }
  const auto bytes_of = [](const Job* old) {
    return old->kept->emit_weight + old->kept->output_bytes;
  };
  uint64_t bytes = 0;
  for (const Job* old : detached_history_) bytes += bytes_of(old);
  while (detached_history_.size() >= kMaxDetachedHistory || bytes > kMaxDetachedHistoryBytes) {
    auto victim = std::ranges::find_if(detached_history_,
                                       [](const Job* old) { return old->kept->watched_to_end; });
    if (victim == detached_history_.end()) victim = detached_history_.begin();
    bytes -= bytes_of(*victim);
    const uint64_t id = Number((*victim)->id);
    detached_history_.erase(victim);
    jobs_.erase(id);
  }
  detached_history_.push_back(&job);
}

void JobTable::CancelOrphans(absl::FunctionRef<bool(Job&)> orphaned, std::string_view why) {
  std::vector<JobId> doomed;
  for (const auto& [id, job] : unfinished_) {
    if (!orphaned(*job) || job->detached) continue;
    const std::optional<JobState> state = engine_.State(id);
    if (state == JobState::kRunning && job->run->changes_named_data) continue;
    if (state == JobState::kWaiting && job->run->changes_named_data_before_await) continue;
    doomed.push_back(id);
  }
  // The last first, so that none starts because the one before it went.
  std::ranges::reverse(doomed);
  for (const JobId id : doomed) engine_.Cancel(id, absl::CancelledError(why));
}

void JobTable::Disown(const JobOwner& owner) {
  CancelOrphans(
      [&](Job& job) { return job.owner == &owner && std::exchange(job.owner, nullptr) != nullptr; },
      "the job's client went away");
}

void JobTable::EndSession(SessionId session) {
  CancelOrphans([&](Job& job) { return std::ranges::contains(job.run->sessions, session); },
                "the job's session ended");
}

absl::StatusOr<std::shared_ptr<JobTable::Job>> JobTable::Find(uint64_t id) const {
  if (const auto found = jobs_.find(id); found != jobs_.end()) return found->second;
  return MakeError(absl::StatusCode::kNotFound, {}, absl::StrCat("there is no job ", id),
                   "only recent jobs are remembered once they have finished");
}

v1::JobInfo JobTable::Describe(const Job& job) const {
  v1::JobInfo info;
  if (job.finished()) {
    FromOutcome(Number(job.id), job.outcome, info);
    return info;
  }
  info.set_id(Number(job.id));
  // The engine has no state for a job whose result is on its way here.
  info.set_state(static_cast<v1::JobState>(engine_.State(job.id).value_or(JobState::kRunning)));
  return info;
}

absl::StatusOr<v1::JobInfo> JobTable::Describe(uint64_t id) const {
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, Find(id));
  return Describe(*job);
}

v1::ListJobsResponse JobTable::List(uint64_t after_id) const {
  v1::ListJobsResponse response;
  size_t bytes = 0;
  auto next = jobs_.upper_bound(after_id);
  for (; next != jobs_.end() && response.jobs_size() < kMaxListed && bytes < kFullResponseBytes;
       ++next) {
    bytes += (*response.add_jobs() = Describe(*next->second)).ByteSizeLong();
  }
  response.set_more(next != jobs_.end());
  return response;
}

void JobTable::Cancel(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call) {
  const absl::StatusOr<std::shared_ptr<Job>> found = Find(id);
  if (!found.ok()) return call->Finish(found.status());
  Job& job = **found;
  if (job.finished()) return call->Respond(Describe(job));
  job.cancellers.push_back(std::move(call));
  engine_.Cancel(job.id, absl::CancelledError("the job was cancelled"));
}

std::shared_ptr<Handler> JobTable::Watch(uint64_t id,
                                         std::shared_ptr<Responder<v1::JobEvents>> call) {
  const absl::StatusOr<std::shared_ptr<Job>> found = Find(id);
  if (!found.ok()) {
    call->Finish(found.status());
    return nullptr;
  }
  Job& job = **found;
  if (!job.kept) {
    job.kept = std::make_unique<Kept>();
    if (job.finished()) Keep(job, {job.id, job.tag, Event::Finished{job.outcome}});
  }
  return std::make_shared<Watcher>(*this, *found, std::move(call));
}

bool JobTable::AnyWaiting() const {
  return std::ranges::any_of(unfinished_, [&](const auto& entry) {
    return entry.second->run->awaits && engine_.State(entry.first) == JobState::kWaiting;
  });
}

}  // namespace weft::api
