#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "server/daemon/engine/backing_warnings.h"
#include "server/daemon/engine/canceller.h"
#include "server/daemon/engine/data_operations.h"
#include "server/daemon/engine/dispatcher.h"
#include "server/daemon/engine/finisher.h"
#include "server/daemon/engine/loans.h"
#include "server/daemon/engine/run_preparer.h"
#include "server/daemon/engine/snapshots.h"
#include "server/daemon/engine/suspender.h"
#include "server/daemon/engine/worker_messages.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/machine/turns.h"

namespace weft {

struct EngineOptions {
  TenantPolicy policy;
  std::filesystem::path cache_directory;  // It holds the tenant's compiled kernels.
  uint64_t first_job_id = 1;
  std::shared_ptr<const Usage> usage;
  Compiler* compiler = nullptr;  // Without one, no plan is specialised. It must outlive the loop.
  StartWorker start_worker;      // By default, workers are the machine's sandboxed processes.
};

struct EngineStatus {
  std::vector<uint64_t> used_bytes;    // By Number(place).
  std::vector<uint64_t> budget_bytes;  // By Number(place).
  uint64_t queued_jobs = 0;
  uint64_t running_jobs = 0;
  int worker_pid = 0;
  uint64_t workers_replaced = 0;
  uint64_t bytes_evicted = 0;  // From devices, between jobs.
  absl::Duration device_time;
};

// Keeps one tenant's data, and runs its jobs. It knows nothing of protobuf, names or sessions.
//
// Every call, every callback and the destructor run on the loop's thread. A callback is called
// exactly once, and never from within the call that was given it. Jobs and operations that touch
// the same data take effect in the order of their calls. Destroying the engine ends its worker, and
// drops unfinished work without calling back.
class Engine {
 public:
  Engine(EventLoop& loop, Machine& machine, EngineOptions options);

  // If a quota falls, the data that exceeds it leaves the devices as soon as it is idle.
  void SetPolicy(TenantPolicy policy);

  // Makes data with no value and no memory. Errors call it by its label.
  DataRef Declare(std::string label, Layout layout) {
    return data_store_.Declare(std::move(label), std::move(layout));
  }
  // Returns memory to fill and then pass to Upload, which takes it over.
  absl::StatusOr<HostArray> Allocate(const Layout& layout);
  void Upload(DataRef data, HostArray value, Done<absl::Status> done);
  // Gives the value at this point in the order. `on_arrival`, which may be null, is told of the
  // progress of a large copy from a device.
  void Download(DataRef data, Done<absl::StatusOr<HostArray>> done, OnArrival on_arrival) {
    Enqueue(operations_.Download(std::move(data), std::move(done), std::move(on_arrival)));
  }
  void Relabel(DataRef data, std::string label, Done<absl::Status> done);
  void Freeze(DataRef data, Done<absl::Status> done);
  // Later jobs and operations that use the data are refused.
  void Free(DataRef data, Done<absl::Status> done);
  DataStatus Inspect(const StoredData& data) const { return DataStore::Inspect(data); }

  absl::StatusOr<SharedSlab> ShareMemory(uint64_t bytes);
  // The engine uses the shared bytes until it calls `done`.
  void UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done) {
    Transfer(std::move(data), std::move(from), /*upload=*/true, std::move(done));
  }
  void DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done) {
    Transfer(std::move(data), std::move(to), /*upload=*/false, std::move(done));
  }
  // Until the loan ends, all other users of the data wait. Loans for reading can overlap.
  void Lend(DataRef data, Place place, bool writable, Done<absl::StatusOr<Loan>> done) {
    Enqueue(loans_.Lend(std::move(data), place, writable, std::move(done)));
  }

  // Enables snapshots. `make` gives an empty backing, which the taker of a snapshot must fill.
  void UseBackings(MakeBacking make) { snapshots_.UseBackings(std::move(make)); }
  // Makes data with the snapshot's contents. It takes no memory until it is first used.
  DataRef Declare(std::string label, Layout layout, const Snapshot& contents);
  // At this point in the order, holds the data, calls `source`, and gives the data the contents
  // that it returns. Frozen data is refused. `source` must warn the old backing itself.
  void Replace(DataRef data, SnapshotSource source, Done<absl::Status> done) {
    Enqueue(snapshots_.Replace(std::move(data), std::move(source), std::move(done)));
  }
  // Takes a snapshot at this point in the order. It is refused unless every piece has a value.
  void Save(DataRef data, Done<absl::StatusOr<Snapshot>> done) {
    Enqueue(snapshots_.Save(std::move(data), std::move(done)));
  }
  // Takes a snapshot of whatever the data holds now, whatever the quota. Nothing may be changing
  // it: the engine has halted, or the job that uses it is suspended or is in its before_end.
  void SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done) {
    snapshots_.SaveNow(std::move(data), std::move(done));
  }
  // Marks the pieces as if a failed job had written them. No job may be using their data.
  void MarkFailed(const PieceSets& pieces, const absl::Status& why) {
    FailPieces(pieces, why, deferred_work_);
  }

  // Binds data to a program, as RunPreparer::Prepare describes.
  absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(std::shared_ptr<const Program> program,
                                                       JobShape shape,
                                                       std::span<const DataRef> arrays);
  // Returns the plan that the run would get now, with its trace. Nothing runs or is cached.
  absl::StatusOr<PlannedJob> Explain(const PreparedRun& run, PlaceSet devices) {
    return dispatcher_.Explain(run, devices);
  }
  JobId Submit(JobRequest&& request);

  PlaceSet AllowedDevices() const { return chooser_.Allowed(); }
  // The tenant's time on each device since the engine was made.
  std::vector<double> DeviceSeconds() const { return scheduler_client_.DeviceSeconds(); }
  // Visits the jobs that are using devices, or are waiting only for their turns.
  void ForEachRunning(absl::FunctionRef<void(JobId, const JobStats&)> visit) const;

  // The calls that take a job's id ignore a job that has finished.
  void Cancel(JobId job, absl::Status why) { canceller_.Cancel(job, std::move(why)); }
  // Cancels the job only if none of it has started, so that nothing is left half written.
  void Withdraw(JobId job, absl::Status why) { canceller_.Withdraw(job, std::move(why)); }
  // Keeps the job in the queue. A running job goes back there at its next stop. Then on_suspended
  // is called, unless the job has finished first.
  void Suspend(JobId job);
  // If `before_start` isn't null, it replaces the request's.
  void Resume(JobId job, Hold before_start);
  // The job must be suspended.
  JobProgress ProgressOf(JobId job) const;
  void AcknowledgeEmit(JobId job, uint64_t bytes);
  std::optional<JobState> State(JobId job) const;
  // Says why the job is queued or waiting, such as `job 7, which uses data "x"`. Otherwise empty.
  std::string WaitsFor(JobId job) const;
  // Drops the cached plans that no job is using, so that they keep no Program alive.
  void ForgetIdlePlans() { plans_.ForgetIdle(); }

  void Signal(const std::string& event) { waits_.Signal(event); }
  // Takes one signal as soon as there is one. AbandonAwait ends the wait and drops its callback.
  uint64_t Await(const std::string& event, EventLoop::Work done) {
    return Number(waits_.Await(event, std::move(done)));
  }
  void AbandonAwait(uint64_t wait) { waits_.Abandon(WaitId{wait}); }
  // True if the event has signals that nobody has taken, or waits.
  bool HasEvent(const std::string& event) const { return waits_.events().Has(event); }
  uint64_t SignalCount(const std::string& event) const { return waits_.events().Count(event); }
  // The memory taken by all the signals that nobody has taken.
  uint64_t SignalBytes() const { return waits_.events().signal_bytes(); }

  // From now on nothing leaves the queue. The engine is quiet once all that had left it is done.
  void Halt() { halted_ = true; }
  bool IsQuiet() const;
  // Stops every job's deadline. The engine must be quiet.
  void StopClocks();

  EngineStatus Status() const;

 private:
  std::shared_ptr<Account> OpenAccount(std::shared_ptr<const Usage> usage);
  void Enqueue(DataOperation operation);
  void Transfer(DataRef data, SharedBytes bytes, bool upload, Done<absl::Status> done);
  void ScanSoon();
  JobQueue::Outcome Start(JobQueue::Entry& entry);
  void Requeue(const std::shared_ptr<Job>& job);
  void End(Job& job, JobResult&& result);
  void WatchIdleness(int idle_quarters = 0);

  EventLoop& loop_;
  Machine& machine_;
  TenantPolicy policy_;
  DeferredWork deferred_work_;
  SchedulerClient scheduler_client_;
  Memory memory_;
  DataStore data_store_;
  WorkerSupervisor worker_;
  PlanCache plans_;
  InFlightJobs in_flight_;
  Tuner tuner_;
  Evictor evictor_{
      deferred_work_, memory_, data_store_, worker_, plans_, in_flight_, [this](Place place) {
        return suspender_.Unpin(place);
      }};
  Auditor auditor_{deferred_work_, memory_, worker_, plans_, in_flight_, evictor_};
  Loader loader_{deferred_work_, memory_, evictor_};
  DeviceChooser chooser_{machine_, policy_, scheduler_client_, in_flight_};
  Dispatcher dispatcher_{deferred_work_, machine_, memory_,  data_store_, worker_, plans_,
                         in_flight_,     evictor_, auditor_, loader_,     tuner_,  chooser_};
  DataOperations operations_{deferred_work_, memory_, data_store_, in_flight_, evictor_, loader_};
  Snapshots snapshots_{deferred_work_, memory_, in_flight_, evictor_, loader_};
  Loans loans_{deferred_work_, memory_, in_flight_, evictor_};
  RunPreparer preparer_{data_store_, plans_};
  EventWaits waits_{deferred_work_};
  JobQueue queue_;
  UnfinishedJobs jobs_;
  Canceller canceller_{deferred_work_,
                       worker_,
                       in_flight_,
                       policy_,
                       scheduler_client_,
                       jobs_,
                       queue_,
                       waits_,
                       [this](const std::shared_ptr<Job>& job) { Requeue(job); }};
  WorkerMessages messages_{deferred_work_, worker_, in_flight_, waits_, canceller_, snapshots_};
  Suspender suspender_{deferred_work_, memory_, data_store_, worker_,  in_flight_,
                       preparer_,      waits_,  canceller_,  messages_};
  Finisher finisher_{deferred_work_, in_flight_, jobs_, queue_, canceller_};
  uint64_t job_count_;
  bool halted_ = false;
  bool scan_is_due_ = false;
  bool worker_has_worked_ = false;  // True if it has had a job since the idle timer last fired.
  EventLoop::Handle trim_timer_;
  EventLoop::Handle idle_timer_;
};

}  // namespace weft
