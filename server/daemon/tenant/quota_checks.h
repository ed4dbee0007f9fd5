// The quotas and privileges that are checked before a request reaches the engine.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/compiler.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/machine/usage.h"
#include "server/daemon/tenant/disk_share.h"

namespace weft::api {

// Returns an error that names the part of the graph that is native code, or OK if there is none.
absl::Status FindNativeCode(const Graph& graph);

// Use it only on the tenant's loop. A check may call the hooks to free memory or disk space.
class QuotaChecks {
 public:
  struct Hooks {
    absl::AnyInvocable<uint64_t() const> count_handles;
    absl::AnyInvocable<uint64_t() const> count_signal_bytes;
    // Drops the graphs, and with them the compiled kernels, that only caches hold.
    absl::AnyInvocable<void() const> empty_caches;
    // Frees this many bytes of finished jobs' results, if there are that many.
    absl::AnyInvocable<void(uint64_t bytes) const> drop_results;
  };

  struct Shares {
    std::shared_ptr<const Usage> usage;
    std::shared_ptr<DiskSpace> disk;  // Null without a state directory.
    size_t places = 0;                // The number of devices, plus one for the host.
  };

  QuotaChecks(TenantPolicy policy, Shares shares, Compiler& compiler, Hooks hooks);

  const Usage& usage() const { return *usage_; }
  const TenantPolicy& policy() const { return policy_; }
  void SetPolicy(TenantPolicy policy);

  // Counts a request against the rate limit, which allows a burst of one second's worth.
  absl::Status TakeRequest();
  absl::Status CheckNewHandle() const;
  absl::Status CheckNewJob(uint64_t unfinished) const;
  // Checks that the daemon has the memory to track the tiles of new data.
  absl::Status CheckTiles(const Layout& layout) const;
  // Charges for the list of tiles that a call holds while it reads data of this layout.
  absl::StatusOr<Charge> ChargeForValue(const Layout& layout) const;
  // Whether the tenant's work in progress takes so much memory that a stream should start no more
  // jobs until some have ended.
  bool IsBusy() const { return usage_->work->used() > usage_->work->limit() / 2; }
  absl::Status CheckModule(const Module& module) const;
  // `found` is the result of FindNativeCode. It is returned unless the tenant has the privilege.
  absl::Status CheckNativeCode(const absl::Status& found) const;

  // Returns an alias of `thing` that counts `bytes` as daemon memory for as long as it lives.
  template <typename T>
  std::shared_ptr<T> CountInDaemon(std::shared_ptr<T> thing, uint64_t bytes) {
    T* const pointer = thing.get();
    return {pointer,
            [thing = std::move(thing), charge = usage_->daemon_memory->Take(bytes)](T*) mutable {
              thing = nullptr;  // A weak pointer would keep this deleter, and so `thing`, alive.
              charge.Set(0);
            }};
  }
  // Checks that `more` bytes fit the daemon_memory quota. `what` names them in the error.
  absl::Status CheckDaemonMemory(std::string_view what, uint64_t more = 0) const;

  // Drops unused kernels, and then old results, until `bytes` more fit on disk. The error says
  // there is no room for `what`. With 0 bytes it measures the kernel cache again.
  absl::Status MakeRoomOnDisk(uint64_t bytes, std::string_view what);
  // Like MakeRoomOnDisk, for named data. Its space is reserved, so only the quota can refuse it.
  absl::Status FitDiskQuota(uint64_t bytes, std::string_view what);
  void AddStoredBytes(uint64_t bytes) { disk_->Set(disk_->stored() + bytes, disk_->named()); }
  void RemoveStoredBytes(uint64_t bytes) { disk_->Set(disk_->stored() - bytes, disk_->named()); }
  // Changes the stored bytes that one job or file is counted as.
  void Recount(uint64_t& counted, uint64_t bytes) {
    disk_->Set(disk_->stored() - std::exchange(counted, bytes) + bytes, disk_->named());
  }

  // A shutdown saves all named data, so data needs disk space from the moment that it gets a name.
  // `replaced`, unless null, is the layout of the data that has the name now.
  absl::Status CheckRoomToName(std::string_view name, const Layout& layout,
                               const Layout* replaced = nullptr) const;
  // Reserves that space, without checking limits, until the result is destroyed on the loop.
  std::shared_ptr<void> ReserveDisk(const Layout& layout) const;

  uint64_t handles() const { return hooks_.count_handles(); }
  uint64_t daemon_bytes() const;
  // The kernel cache is included only if the tenant has a disk quota.
  uint64_t disk_bytes() const { return disk_->stored() + cache_bytes_; }
  // The requests of the current second, including refused ones. It is 0 if there is no rate limit.
  uint64_t recent_requests() const;

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status CheckMemory(const Meter& meter, std::string_view what, uint64_t more) const;
  uint64_t DiskShareLimit() const;
  absl::Status FitDiskShare(uint64_t more_stored, uint64_t more_named, std::string_view what) const;

  TenantPolicy policy_;
  const std::shared_ptr<const Usage> usage_;
  const std::shared_ptr<DiskShare> disk_;
  const std::shared_ptr<Meter> reading_;  // The part of its work that ChargeForValue counts.
  const size_t places_;
  Compiler& compiler_;
  Hooks hooks_;

  mutable Charge signals_;  // Updated whenever memory is counted.
  uint64_t cache_bytes_ = 0;

  double spent_ = 0;  // A leaky bucket of requests, which drains at the allowed rate.
  Clock::time_point spent_at_;
  uint64_t window_requests_ = 0;
  Clock::time_point window_end_;
};

}  // namespace weft::api
