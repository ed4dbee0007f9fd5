#include "server/daemon/engine/engine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/daemon/engine/process_worker.h"
#include "server/daemon/engine/transfers.h"
#include "server/daemon/engine/wait_reasons.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

// Empty slabs are kept this long, or a stream of large jobs would make and pin a slab for each.
constexpr absl::Duration kEmptySlabLife = absl::Seconds(2);
// A smaller upload stays at the host until a job asks for it.
constexpr uint64_t kDirectTransferBytes = 4 << 20;

DataOperation ViaHost(Job& job) {
  const DataUse& use = job.run().uses.front();
  return {use.data, std::move(job.via_host), use.exclusive, /*reads_value=*/!use.exclusive};
}

}  // namespace

Engine::Engine(EventLoop& loop, Machine& machine, EngineOptions options)
    : loop_(loop),
      machine_(machine),
      policy_(std::move(options.policy)),
      deferred_work_(loop, [this] { ScanSoon(); }),
      scheduler_client_(machine.arbiter(), policy_),
      memory_(machine.device_manager(), OpenAccount(std::move(options.usage)),
              [this] {
                deferred_work_.Later([this] {
                  trim_timer_ = loop_.After(kEmptySlabLife, [this] { evictor_.DropEmptySlabs(); });
                });
              }),
      data_store_(memory_),
      worker_(loop,
              options.start_worker ? std::move(options.start_worker)
                                   : ProcessWorkers(loop, machine.spares(), scheduler_client_,
                                                    std::move(options.cache_directory)),
              {[this](FromWorker& message) {
                 messages_.Hear(message);
                 evictor_.Advance();
                 ScanSoon();
               },
               [this](const absl::Status& cause) {
                 in_flight_.OnWorkerDeath(cause);
                 auditor_.ForgetWorker();
                 ScanSoon();
               }}),
      plans_(worker_, machine.devices().size(), memory_.usage()),
      in_flight_(plans_, {[this](Job& job, JobResult&& result) { End(job, std::move(result)); },
                          [this](const std::shared_ptr<Job>& job) { Requeue(job); },
                          [this](InFlightJob& sent, const from_worker::Finished& finished) {
                            return suspender_.OnStopped(sent, finished);
                          },
                          [this](InFlightJob& sent, const from_worker::Finished& finished) {
                            return tuner_.OnFinished(sent, finished);
                          }}),
      tuner_(deferred_work_, machine, options.compiler, policy_, memory_, plans_),
      job_count_(options.first_job_id - 1) {
  auditor_.OnQuotaChange();
  // The worker makes its CUDA context while the first graph compiles. If it can't start, the first
  // job reports why.
  if (machine.options().spare_workers == 0) worker_.Ensure().IgnoreError();
  WatchIdleness();
}

void Engine::SetPolicy(TenantPolicy policy) {
  policy_ = std::move(policy);
  scheduler_client_.SetPolicy(policy_);
  memory_.account().SetQuotas(policy_.quotas);
  auditor_.OnQuotaChange();
  evictor_.OnBudgetChange();
  canceller_.WatchRunTimes();
  ScanSoon();
}

absl::StatusOr<HostArray> Engine::Allocate(const Layout& layout) {
  evictor_.MakeHostRoom(layout.bytes());
  return data_store_.Allocate(layout);
}

void Engine::Upload(DataRef data, HostArray value, Done<absl::Status> done) {
  Enqueue(operations_.Change(
      std::move(data), /*changes_value=*/true, std::move(done),
      [value = std::move(value)](StoredData& target) { DataStore::Overwrite(target, value); }));
}

void Engine::Relabel(DataRef data, std::string label, Done<absl::Status> done) {
  Enqueue(
      operations_.Change(std::move(data), /*changes_value=*/false, std::move(done),
                         [label = std::move(label)](StoredData& target) { target.label = label; }));
}

void Engine::Freeze(DataRef data, Done<absl::Status> done) {
  Enqueue(operations_.Change(std::move(data), /*changes_value=*/false, std::move(done),
                             [](StoredData& target) { target.frozen = true; }));
}

void Engine::Free(DataRef data, Done<absl::Status> done) {
  Enqueue(operations_.Change(std::move(data), /*changes_value=*/false, std::move(done),
                             DataStore::Free));
}

absl::StatusOr<SharedSlab> Engine::ShareMemory(uint64_t bytes) {
  evictor_.MakeHostRoom(bytes);
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Allocation> memory,
                        memory_.Allocate(Place::kHost, bytes, Memory::Terms::kOwnSlab));
  const int fd = memory->side().slab;
  return SharedSlab{std::move(memory), fd, bytes};
}

DataRef Engine::Declare(std::string label, Layout layout, const Snapshot& contents) {
  DataRef data = data_store_.Declare(std::move(label), std::move(layout));
  DataStore::Adopt(*data, contents);
  return data;
}

absl::StatusOr<std::shared_ptr<PreparedRun>> Engine::Prepare(std::shared_ptr<const Program> program,
                                                             JobShape shape,
                                                             std::span<const DataRef> arrays) {
  shape.stops_often &= snapshots_.has_backings();
  return preparer_.Prepare(std::move(program), std::move(shape), arrays);
}

JobId Engine::Submit(JobRequest&& request) {
  const JobId id = request.id ? *request.id : JobId{++job_count_};
  const auto job = std::make_shared<Job>(id, queue_.NextSequence(), std::move(request));
  const PlanSet& plan_set = *job->run().plan_set;
  job->stats.tasks = plan_set.program->graph.tasks.size();
  job->signals = plan_set.signals;
  job->charge = memory_.usage().work->Take(job->HeapBytes());
  jobs_.emplace_hint(jobs_.end(), id, job);
  canceller_.Watch(*job);
  suspender_.TakeUp(job);
  // A run that has been planned needn't wait for the loop to come round.
  if (queue_.entries().empty() && job->run().steady_claim) {
    JobQueue::Entry entry = job;
    const bool started = Start(entry) == JobQueue::Outcome::kStarted;
    evictor_.EndScan();
    if (started) return id;
  }
  queue_.Insert(job->sequence, job);
  ScanSoon();
  return id;
}

void Engine::Suspend(JobId id) {
  if (const auto job = jobs_.find(id); job != jobs_.end()) suspender_.Suspend(job->second);
}

void Engine::Resume(JobId id, Hold before_start) {
  if (const auto job = jobs_.find(id); job != jobs_.end())
    suspender_.Resume(job->second, std::move(before_start));
}

JobProgress Engine::ProgressOf(JobId id) const {
  const Job& job = *jobs_.at(id);
  JobProgress progress = job.request.progress;
  progress.stats = job.stats;
  progress.run_time = job.run_time;
  return progress;
}

void Engine::AcknowledgeEmit(JobId id, uint64_t bytes) {
  const auto job = jobs_.find(id);
  if (job == jobs_.end()) return;
  uint64_t& unacknowledged = job->second->unacknowledged_bytes;
  unacknowledged -= std::min(unacknowledged, bytes + kEmitOverhead);
  if (const std::optional<Ticket> ticket = job->second->ticket) {
    worker_.Send(to_worker::AcknowledgeEmits{*ticket, bytes + kEmitOverhead});
  } else {
    ScanSoon();
  }
  if (unacknowledged > 0) job->second->acknowledged_at = SteadyNow();
}

std::optional<JobState> Engine::State(JobId id) const {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end()) return std::nullopt;
  const Job& job = *entry->second;
  if (job.awaiting) return JobState::kWaiting;
  if (job.state == Job::State::kSuspended) return JobState::kSuspended;
  if (job.has_run() || job.state == Job::State::kEnding) return JobState::kRunning;
  return job.ticket && in_flight_.HasStarted(*job.ticket) ? JobState::kRunning : JobState::kQueued;
}

std::string Engine::WaitsFor(JobId id) const {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end()) return "";
  const Job& job = *entry->second;
  if (job.awaiting) return absl::StrCat("event \"", job.awaiting->second, "\"");
  const std::string wait = DescribeWait(job, queue_, in_flight_);
  return wait.empty() && scheduler_client_.waits_for_turn() ? "its tenant's turn on the device"
                                                            : wait;
}

void Engine::ForEachRunning(absl::FunctionRef<void(JobId, const JobStats&)> visit) const {
  for (const std::shared_ptr<Job>& job : in_flight_.StartedJobs()) {
    if (job->id != JobId{} && !job->awaiting) visit(job->id, job->stats);
  }
}

void Engine::StopClocks() {
  for (const auto& [id, job] : jobs_) job->timer = nullptr;
}

bool Engine::IsQuiet() const {
  return in_flight_.empty() && !data_store_.AnyHeld() &&
         std::ranges::none_of(jobs_, [](const auto& entry) {
           const Job& job = *entry.second;
           return job.state == Job::State::kCopyingOut || job.state == Job::State::kEnding ||
                  job.saving;
         });
}

EngineStatus Engine::Status() const {
  EngineStatus status{.worker_pid = worker_.pid(),
                      .workers_replaced = worker_.deaths(),
                      .bytes_evicted = evictor_.bytes_evicted()};
  for (const double seconds : DeviceSeconds()) status.device_time += absl::Seconds(seconds);
  for (size_t number = 0; number < memory_.place_count(); ++number) {
    status.used_bytes.push_back(memory_.account().Used(static_cast<Place>(number)));
    status.budget_bytes.push_back(memory_.account().Budget(static_cast<Place>(number)));
  }
  for (const auto& [id, job] : jobs_)
    ++(job->state == Job::State::kSuspended || State(id) == JobState::kQueued
           ? status.queued_jobs
           : status.running_jobs);
  return status;
}

std::shared_ptr<Account> Engine::OpenAccount(std::shared_ptr<const Usage> usage) {
  return std::make_shared<Account>(
      machine_.ledger().shared_from_this(), policy_.quotas,
      Account::Listener{[this](Demand demand) {
                          deferred_work_.Later([this, demand] { evictor_.Serve(demand); });
                        },
                        [this] { deferred_work_.Later([this] { ScanSoon(); }); }},
      std::move(usage));
}

void Engine::Enqueue(DataOperation operation) {
  queue_.Insert(queue_.NextSequence(), std::move(operation));
  ScanSoon();
}

// A large transfer is a job with no id, so that the worker copies straight to or from a device.
void Engine::Transfer(DataRef data, SharedBytes bytes, bool upload, Done<absl::Status> done) {
  auto reply = std::make_shared<Done<absl::Status>>(std::move(done));
  const auto answer = [reply](absl::Status status) { std::move (*reply)(std::move(status)); };
  DataOperation via_host = upload ? operations_.UploadFrom(data, bytes, answer)
                                  : operations_.DownloadInto(data, bytes, answer);
  if (data->layout.bytes() < kDirectTransferBytes || !IsDirect(data->layout, bytes))
    return Enqueue(std::move(via_host));

  JobRequest request{.run = preparer_.PrepareTransfer(std::move(data), upload), .atomic = upload};
  (upload ? request.shared_inputs : request.shared_outputs).push_back(std::move(bytes));
  request.on_finished = [answer](const JobResult& /*success*/) { answer(absl::OkStatus()); };
  const auto job = std::make_shared<Job>(JobId{}, queue_.NextSequence(), std::move(request));
  job->via_host = std::move(via_host.apply);
  queue_.Insert(job->sequence, job);
  ScanSoon();
}

void Engine::ScanSoon() {
  if (queue_.entries().empty()) return evictor_.EndScan();
  if (std::exchange(scan_is_due_, true)) return;
  deferred_work_.Later([this] {
    scan_is_due_ = false;
    queue_.Scan([this](JobQueue::Entry& entry) { return Start(entry); });
    evictor_.EndScan();
  });
}

JobQueue::Outcome Engine::Start(JobQueue::Entry& entry) {
  using enum JobQueue::Outcome;
  if (halted_) return kAllWait;
  if (auto* operation = std::get_if<DataOperation>(&entry))
    return operations_.Start(*operation) ? kStarted : kWaits;
  if (dispatcher_.IsFull()) return kAllWait;
  const std::shared_ptr<Job>& job = std::get<std::shared_ptr<Job>>(entry);
  const int64_t tried_ns = job->request.trace ? SteadyNow().count() : 0;
  const uint64_t plans_built = job->stats.plans_built;
  const absl::StatusOr<bool> dispatched = dispatcher_.Dispatch(job);
  if (job->request.trace && job->stats.plans_built > plans_built)
    messages_.Trace(
        job, {{"plan", TraceSpan::Kind::kPlan, std::nullopt, tried_ns, SteadyNow().count(), true}});
  if (dispatched.ok() && !*dispatched) return kWaits;
  if (dispatched.ok()) {
    worker_has_worked_ = true;
    if (!idle_timer_) WatchIdleness();
  } else if (job->via_host) {
    entry = ViaHost(*job);
    return Start(entry);
  } else {
    End(*job, {JobState::kRefused, dispatched.status()});
  }
  return kStarted;
}

void Engine::Requeue(const std::shared_ptr<Job>& job) {
  const absl::Status& why = job->WhyStopped();
  if (!why.ok())
    return End(*job, {absl::IsCancelled(why) ? JobState::kCancelled : JobState::kFailed, why});
  queue_.Insert(job->sequence, job);
  suspender_.OnRequeued(job);
}

void Engine::End(Job& job, JobResult&& result) {
  if (job.via_host && !result.error.ok()) return queue_.Insert(job.sequence, ViaHost(job));
  finisher_.End(job, std::move(result));
}

// An idle worker is retired after 1 to 1.25 times MachineOptions::idle_worker_life.
void Engine::WatchIdleness(int idle_quarters) {
  idle_timer_ = loop_.After(machine_.options().idle_worker_life / 4, [this, idle_quarters] {
    const bool needed = !in_flight_.empty() || std::ranges::any_of(jobs_, [](const auto& entry) {
      return entry.second->request.progress.worker_pid != 0;
    });
    if (std::exchange(worker_has_worked_, needed) || needed) return WatchIdleness();
    if (idle_quarters < 3) return WatchIdleness(idle_quarters + 1);
    idle_timer_ = nullptr;
    worker_.Retire();
  });
}

}  // namespace weft
