#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <typeindex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/compiler/compiler.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/tenant/graph_catalog.h"
#include "server/daemon/tenant/job_registry.h"
#include "server/daemon/tenant/name_table.h"
#include "server/daemon/tenant/quota_checks.h"
#include "server/daemon/tenant/saved_data.h"
#include "server/daemon/tenant/sessions.h"

namespace weft::api {

struct TenantOptions {
  TenantPolicy policy;
  CompilerOptions compiler;
  std::filesystem::path directory;  // Where its state is stored; empty if the daemon keeps none.
  QuotaChecks::Shares shares;
  // These two are the daemon's, and must outlive the tenant.
  store::UsageLog* usage_log = nullptr;
  const std::atomic<bool>* drained = nullptr;
};

// A snapshot of a tenant's policy and use, for `weft status` and the metrics.
struct TenantStats {
  TenantPolicy policy;
  EngineStatus engine;  // Its lists are empty until the tenant has started.
  uint64_t handles = 0;
  uint64_t daemon_bytes = 0;
  uint64_t disk_bytes = 0;
  uint64_t descriptors = 0;
  uint64_t unfinished_jobs = 0;
  uint64_t recent_requests = 0;
  double seconds_in_period = 0;  // What the quota of device time counts.
  JobCounts finished_jobs{};
};

// A call in progress.
class OpenCall : public Handler {
 public:
  // Ends the call if its caller has lost access.
  virtual void Recheck() = 0;
};

// Owns one tenant's engine, data, graphs and jobs, and the event loop on which they are all used.
class Tenant {
 public:
  // Any thread may call the functions in this first group. Only Stop and the destructor block.

  // The loop first recovers the stored state, and calls wait until it has.
  Tenant(Machine& machine, TenantOptions options);
  ~Tenant();

  const std::string& name() const { return name_; }
  EventLoop& loop() { return loop_; }
  Machine& machine() { return machine_; }
  TenantStats last_stats() const;

  void SetPolicy(TenantPolicy policy);
  void RecheckCalls();

  // Refuses new jobs. drained() becomes true once no job is running and clients have their results.
  void Drain();
  bool drained() const { return drained_; }
  // Suspends the jobs that are on disk, interrupts the others, and saves named data. Jobs that take
  // longer than `suspend_limit` to suspend are interrupted too. All calls must have ended.
  void Close(absl::Duration suspend_limit);
  bool closed() const { return closed_; }
  // Whether Close kept all named data and all jobs that were on disk. Valid once closed() is true.
  bool kept_all() const { return kept_all_; }
  // Ends the tenant's worker and its loop. All calls must have ended.
  void Stop();

  // Only the tenant's loop may call the remaining functions.

  Engine& engine() { return *state_->engine; }
  QuotaChecks& quota_checks() { return state_->quota_checks; }
  Sessions& sessions() { return state_->sessions; }
  NameTable& data() { return state_->data; }
  SavedData* saved() { return state_->saved.get(); }  // Null without a state directory.
  GraphCatalog& graphs() { return state_->graphs; }
  JobRegistry& jobs() { return state_->jobs; }
  bool draining() const { return state_ == nullptr || state_->jobs.draining(); }
  absl::flat_hash_set<OpenCall*>& open_calls() { return open_calls_; }

  // Returns a higher layer's state for this tenant, which is created on first use.
  template <typename T>
  T& Attachment() {
    const std::type_index type = typeid(T);
    if (!attachments_.contains(type)) attachments_.emplace(type, std::make_shared<T>());
    return *static_cast<T*>(attachments_.at(type).get());
  }

  // Brings the usage log up to date, and computes the stats that last_stats() returns from then on.
  TenantStats UpdateStats();
  void EndSession(SessionId session);

 private:
  struct State {
    State(Tenant& tenant, const TenantOptions& options, std::unique_ptr<Disk> store,
          uint64_t first_id);

    std::unique_ptr<Engine> engine;
    QuotaChecks quota_checks;
    std::unique_ptr<Disk> disk;
    std::unique_ptr<CommitQueue> commits;
    Sessions sessions;
    NameTable data;
    std::unique_ptr<SavedData> saved;
    GraphCatalog graphs;
    TimeSheet time_sheet;
    JobRegistry jobs;
    EventLoop::Handle id_timer;
    EventLoop::Handle stop_timer;
  };

  void Start(const TenantOptions& options);
  uint64_t NextId();
  void WatchIds(uint64_t reserved_until);
  void PollDrain(bool was_idle);
  void PollClose(absl::Time limit);

  Machine& machine_;
  const std::string name_;
  Compiler compiler_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> drained_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> kept_all_ = true;
  bool stopped_ = false;
  bool recovered_ = false;  // Whether all stored state has been recovered.

  mutable absl::Mutex mutex_;
  TenantStats stats_ ABSL_GUARDED_BY(mutex_);

  absl::flat_hash_set<OpenCall*> open_calls_;
  absl::flat_hash_map<std::type_index, std::shared_ptr<void>> attachments_;
  std::unique_ptr<State> state_;
  EventLoop loop_;
};

}  // namespace weft::api
