#include "server/daemon/engine/engine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/daemon/engine/data_operations.h"
#include "server/daemon/engine/dispatcher.h"
#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/finisher.h"
#include "server/daemon/engine/loans.h"
#include "server/daemon/engine/reports.h"
#include "server/daemon/engine/run_preparer.h"
#include "server/daemon/engine/snapshots.h"
#include "server/daemon/engine/stopper.h"
#include "server/daemon/engine/suspender.h"
#include "server/daemon/engine/transfers.h"
#include "server/daemon/engine/waits.h"
#include "server/daemon/machine/turns.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

// A stream of large jobs would otherwise make and pin a slab for each.
constexpr absl::Duration kEmptySlabLife = absl::Seconds(2);
// Less than this isn't worth a place on a device before a job asks for it.
constexpr uint64_t kDirectTransferBytes = 4 << 20;

class TenantEngine final : public Engine {
 public:
  TenantEngine(EventLoop& loop, Machine& machine, EngineOptions options)
      : loop_(loop),
        machine_(machine),
        policy_(std::move(options.policy)),
        deferred_work_(loop, [this] { ScanSoon(); }),
        scheduler_client_(machine.turns().AddClient(policy_)),
        memory_(machine.device_manager(), OpenAccount(std::move(options.usage)),
                [this] { deferred_work_.Later([this] { TrimSoon(); }); }),
        data_store_(memory_),
        worker_(loop, machine.spares(), *scheduler_client_, std::move(options.cache_directory),
                {[this](FromWorker& message) {
                   reports_.Hear(message);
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
                            }}),
        parts_{machine, deferred_work_, memory_, data_store_, worker_, plans_, in_flight_},
        job_count_(options.first_job_id - 1) {
    auditor_.OnQuotaChange();
    // It makes its CUDA context while the first graph compiles. If it can't start, that job says
    // why.
    if (machine.options().spare_workers == 0) worker_.Ensure().IgnoreError();
    WatchIdleness();
  }

  void SetPolicy(TenantPolicy policy) override {
    policy_ = std::move(policy);
    scheduler_client_->SetPolicy(policy_);
    memory_.account().SetQuotas(policy_.quotas);
    auditor_.OnQuotaChange();
    evictor_.OnBudgetChange();
    stopper_.WatchRunTimes();
    ScanSoon();
  }

  DataRef Declare(std::string label, Layout layout) override {
    return data_store_.Declare(std::move(label), std::move(layout));
  }

  absl::StatusOr<HostArray> Allocate(const Layout& layout) override {
    evictor_.MakeHostRoom(layout.bytes());
    return data_store_.Allocate(layout);
  }

  void Upload(DataRef data, HostArray value, Done<absl::Status> done) override {
    Enqueue(operations_.Change(
        std::move(data), /*changes_value=*/true, std::move(done),
        [value = std::move(value)](StoredData& target) { DataStore::Overwrite(target, value); }));
  }

  void Download(DataRef data, Done<absl::StatusOr<HostArray>> done, OnArrival on_arrival) override {
    Enqueue(operations_.Download(std::move(data), std::move(done), std::move(on_arrival)));
  }

  void Relabel(DataRef data, std::string label, Done<absl::Status> done) override {
    Enqueue(operations_.Change(
        std::move(data), /*changes_value=*/false, std::move(done),
        [label = std::move(label)](StoredData& target) { target.label = label; }));
  }

  void Freeze(DataRef data, Done<absl::Status> done) override {
    Enqueue(operations_.Change(std::move(data), /*changes_value=*/false, std::move(done),
                               [](StoredData& target) { target.frozen = true; }));
  }

  void Free(DataRef data, Done<absl::Status> done) override {
    Enqueue(operations_.Change(std::move(data), /*changes_value=*/false, std::move(done),
                               DataStore::Free));
  }

  DataStatus Inspect(const StoredData& data) const override { return DataStore::Inspect(data); }

  absl::StatusOr<SharedSlab> ShareMemory(uint64_t bytes) override {
    evictor_.MakeHostRoom(bytes);
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Allocation> memory,
                          memory_.Allocate(Place::kHost, bytes, Memory::Terms::kOwnSlab));
    const int fd = memory->side().slab;
    return SharedSlab{std::move(memory), fd, bytes};
  }

  void UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done) override {
    Transfer(std::move(data), std::move(from), /*upload=*/true, std::move(done));
  }

  void DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done) override {
    Transfer(std::move(data), std::move(to), /*upload=*/false, std::move(done));
  }

  void Lend(DataRef data, Place place, bool writable, Done<absl::StatusOr<Loan>> done) override {
    Enqueue(loans_.Lend(std::move(data), place, writable, std::move(done)));
  }

  void UseBackings(absl::AnyInvocable<std::shared_ptr<Backing>(const Layout&)> make) override {
    snapshots_.UseBackings(std::move(make));
  }

  DataRef Declare(std::string label, Layout layout, const Snapshot& contents) override {
    DataRef data = data_store_.Declare(std::move(label), std::move(layout));
    DataStore::Adopt(*data, contents);
    return data;
  }

  void Replace(DataRef data, Source source, Done<absl::Status> done) override {
    Enqueue(snapshots_.Replace(std::move(data), std::move(source), std::move(done)));
  }

  void Save(DataRef data, Done<absl::StatusOr<Snapshot>> done) override {
    Enqueue(snapshots_.Save(std::move(data), std::move(done)));
  }

  void SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done) override {
    snapshots_.SaveNow(std::move(data), std::move(done));
  }

  void MarkFailed(const PieceSets& pieces, const absl::Status& why) override {
    finisher_.MarkFailed(pieces, why);
  }

  absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(RunShape shape) override {
    shape.stops_often &= snapshots_.has_backings();
    return preparer_.Prepare(std::move(shape));
  }

  absl::StatusOr<PlannedJob> Explain(const PreparedRun& run) override {
    return dispatcher_.PlanAfresh(run, /*trace=*/true);
  }

  JobId Submit(JobRequest&& request) override {
    const JobId id = request.id ? *request.id : JobId{++job_count_};
    const auto job = std::make_shared<Job>(id, queue_.NextSequence(), std::move(request));
    const PlanSet& plan_set = *job->run().plan_set;
    job->stats.tasks = plan_set.program->graph.tasks.size();
    job->signals = plan_set.signals;
    job->charge = memory_.usage().work->Take(job->HeapBytes());
    jobs_.emplace_hint(jobs_.end(), id, job);
    stopper_.Watch(*job);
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

  void Cancel(JobId id, absl::Status why) override { stopper_.Cancel(id, std::move(why)); }

  void Withdraw(JobId id, absl::Status why) override { stopper_.Withdraw(id, std::move(why)); }

  void Suspend(JobId id) override {
    if (const auto job = jobs_.find(id); job != jobs_.end()) suspender_.Suspend(job->second);
  }

  void Resume(JobId id, Hold before_start) override {
    if (const auto job = jobs_.find(id); job != jobs_.end())
      suspender_.Resume(job->second, std::move(before_start));
  }

  JobProgress ProgressOf(JobId id) const override {
    const Job& job = *jobs_.at(id);
    JobProgress progress = job.request.progress;
    progress.stats = job.stats;
    progress.run_time = job.run_time;
    return progress;
  }

  void AcknowledgeEmit(JobId id, uint64_t bytes) override {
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

  std::optional<JobState> State(JobId id) const override {
    const auto entry = jobs_.find(id);
    if (entry == jobs_.end()) return std::nullopt;
    const Job& job = *entry->second;
    if (job.awaiting) return JobState::kWaiting;
    if (job.suspended) return JobState::kSuspended;
    if (job.has_run() || job.result) return JobState::kRunning;
    return job.ticket && in_flight_.HasStarted(*job.ticket) ? JobState::kRunning
                                                            : JobState::kQueued;
  }

  std::string WaitsFor(JobId id) const override {
    const auto entry = jobs_.find(id);
    if (entry == jobs_.end()) return "";
    const Job& job = *entry->second;
    if (job.awaiting) return absl::StrCat("event \"", job.awaiting->second, "\"");
    const std::string wait = DescribeWait(job, queue_, in_flight_);
    return wait.empty() && scheduler_client_->waits_for_turn() ? "its tenant's turn on the device"
                                                               : wait;
  }

  void ForgetIdlePlans() override { plans_.ForgetIdle(); }

  void Signal(const std::string& event) override { waits_.Signal(event); }

  uint64_t Await(const std::string& event, absl::AnyInvocable<void() &&> done) override {
    return Number(waits_.Await(event, std::move(done)));
  }

  void AbandonAwait(uint64_t wait) override { waits_.Abandon(WaitId{wait}); }

  bool HasEvent(const std::string& event) const override { return waits_.events().Has(event); }

  uint64_t SignalBytes() const override { return waits_.events().signal_bytes(); }

  uint64_t SignalCount(const std::string& event) const override {
    return waits_.events().Count(event);
  }

  void Halt() override { halted_ = true; }

  void StopClocks() override {
    for (const auto& [id, job] : jobs_) job->timer = nullptr;
  }

  bool IsQuiet() const override {
    return in_flight_.empty() && !data_store_.AnyHeld() &&
           std::ranges::none_of(jobs_, [](const auto& entry) {
             return entry.second->copying || entry.second->saving || entry.second->result;
           });
  }

  EngineStatus Status() const override {
    EngineStatus status{.worker_pid = worker_.pid(),
                        .workers_replaced = worker_.deaths(),
                        .bytes_evicted = evictor_.bytes_evicted(),
                        .device_time = absl::Seconds(scheduler_client_->device_seconds())};
    for (size_t number = 0; number < memory_.place_count(); ++number) {
      status.used_bytes.push_back(memory_.account().Used(static_cast<Place>(number)));
      status.budget_bytes.push_back(memory_.account().Budget(static_cast<Place>(number)));
    }
    for (const auto& [id, job] : jobs_)
      ++(job->suspended || State(id) == JobState::kQueued ? status.queued_jobs
                                                          : status.running_jobs);
    return status;
  }

 private:
  std::shared_ptr<Account> OpenAccount(std::shared_ptr<const Usage> usage) {
    return std::make_shared<Account>(
        machine_.ledger().shared_from_this(), policy_.name, policy_.quotas,
        Account::Listener{[this](Demand demand) {
                            deferred_work_.Later([this, demand] { evictor_.Serve(demand); });
                          },
                          [this] { deferred_work_.Later([this] { ScanSoon(); }); }},
        std::move(usage));
  }

  void Enqueue(DataOperation operation) {
    queue_.Insert(queue_.NextSequence(), std::move(operation));
    ScanSoon();
  }

  // A large one is a job with no id, so that the worker copies straight to or from a device.
  void Transfer(DataRef data, SharedBytes bytes, bool upload, Done<absl::Status> done) {
    auto reply = std::make_shared<Done<absl::Status>>(std::move(done));
    const auto answer = [reply](absl::Status status) { std::move (*reply)(std::move(status)); };
    DataOperation by_host = upload ? operations_.UploadFrom(data, bytes, answer)
                                   : operations_.DownloadInto(data, bytes, answer);
    if (data->layout.bytes() < kDirectTransferBytes || !IsDirect(data->layout, bytes))
      return Enqueue(std::move(by_host));

    JobRequest request{.run = preparer_.PrepareTransfer(std::move(data), upload), .atomic = upload};
    (upload ? request.shared_inputs : request.shared_outputs).push_back(std::move(bytes));
    request.on_finished = [answer](const JobResult& /*success*/) { answer(absl::OkStatus()); };
    const auto job = std::make_shared<Job>(JobId{}, queue_.NextSequence(), std::move(request));
    job->by_host = std::move(by_host.apply);
    queue_.Insert(job->sequence, job);
    ScanSoon();
  }

  static DataOperation ByHost(Job& job) {
    const DataUse& use = job.run().uses.front();
    return {use.data, std::move(job.by_host), use.exclusive, /*reads_value=*/!use.exclusive};
  }

  void ScanSoon() {
    if (queue_.entries().empty()) return evictor_.EndScan();
    if (std::exchange(scan_is_due_, true)) return;
    deferred_work_.Later([this] {
      scan_is_due_ = false;
      Scan();
    });
  }

  void Scan() {
    queue_.Scan([this](JobQueue::Entry& entry) { return Start(entry); });
    evictor_.EndScan();
  }

  JobQueue::Outcome Start(JobQueue::Entry& entry) {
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
      reports_.Trace(job, {{"plan", TraceSpan::Kind::kPlan, std::nullopt, tried_ns,
                            SteadyNow().count(), true}});
    if (dispatched.ok() && !*dispatched) return kWaits;
    if (dispatched.ok()) {
      worker_has_worked_ = true;
      if (!idle_timer_) WatchIdleness();
    } else if (job->by_host) {
      entry = ByHost(*job);
      return Start(entry);
    } else {
      End(*job, {JobState::kRefused, dispatched.status()});
    }
    return kStarted;
  }

  void Requeue(const std::shared_ptr<Job>& job) {
    const absl::Status& why = job->WhyStopped();
    if (!why.ok())
      return End(*job, {absl::IsCancelled(why) ? JobState::kCancelled : JobState::kFailed, why});
    queue_.Insert(job->sequence, job);
    suspender_.OnRequeued(job);
  }

  void End(Job& job, JobResult&& result) {
    if (job.by_host && !result.error.ok()) return queue_.Insert(job.sequence, ByHost(job));
    finisher_.End(job, std::move(result));
  }

  // An idle worker lives for between one and one and a quarter of its life.
  void WatchIdleness(int idle_quarters = 0) {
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

  void TrimSoon() {
    trim_timer_ = loop_.After(kEmptySlabLife, [this] { evictor_.DropEmptySlabs(); });
  }

  EventLoop& loop_;
  Machine& machine_;
  TenantPolicy policy_;
  DeferredWork deferred_work_;
  const std::unique_ptr<SchedulerClient> scheduler_client_;
  Memory memory_;
  DataStore data_store_;
  WorkerConnection worker_;
  PlanCache plans_;
  InFlightJobs in_flight_;
  const EngineParts parts_;
  Evictor evictor_{parts_, [this](Place place) { return suspender_.Unpin(place); }};
  Auditor auditor_{parts_, evictor_};
  Loader loader_{parts_, evictor_};
  Dispatcher dispatcher_{parts_, evictor_, auditor_, loader_};
  DataOperations operations_{parts_, evictor_, loader_};
  Snapshots snapshots_{parts_, evictor_, loader_};
  Loans loans_{parts_, evictor_};
  RunPreparer preparer_{data_store_, plans_};
  EventWaits waits_{deferred_work_};
  JobQueue queue_;
  UnfinishedJobs jobs_;
  Stopper stopper_{parts_,
                   policy_,
                   *scheduler_client_,
                   jobs_,
                   queue_,
                   waits_,
                   [this](const std::shared_ptr<Job>& job) { Requeue(job); }};
  Reports reports_{parts_, waits_, stopper_, snapshots_};
  Suspender suspender_{parts_, preparer_, waits_, stopper_, reports_};
  Finisher finisher_{parts_, jobs_, queue_, stopper_};
  uint64_t job_count_;
  bool halted_ = false;
  bool scan_is_due_ = false;
  bool worker_has_worked_ = false;  // Since the idle timer last looked.
  EventLoop::Handle trim_timer_;
  EventLoop::Handle idle_timer_;
};

}  // namespace

std::unique_ptr<Engine> Engine::Create(EventLoop& loop, Machine& machine, EngineOptions options) {
  return std::make_unique<TenantEngine>(loop, machine, std::move(options));
}

}  // namespace weft
