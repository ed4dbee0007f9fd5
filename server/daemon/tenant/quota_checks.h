// The quotas and privileges that are counted in front of the engine.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/compiler.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/machine/usage.h"
#include "server/daemon/tenant/disk_share.h"

namespace weft::api {

// What it is in a graph that needs the privilege of native code, as a refusal; OK if nothing does.
absl::Status FindNativeCode(const Graph& graph);

// For the tenant's loop.
class QuotaChecks {
 public:
  struct Hooks {
    absl::AnyInvocable<uint64_t() const> count_handles;
    absl::AnyInvocable<uint64_t() const> count_signal_bytes;
    // Lets go of the graphs, and so of the compiled kernels, that only caches hold.
    absl::AnyInvocable<void() const> empty_caches;
    // Frees this many bytes of finished jobs' results, if they have so many.
    absl::AnyInvocable<void(uint64_t bytes) const> drop_results;
  };

  struct Shares {
    std::shared_ptr<const Usage> usage;
    std::shared_ptr<DiskSpace> disk;  // Null without a state directory.
    size_t places = 0;                // The host and the devices.
  };

  QuotaChecks(TenantPolicy policy, Shares shares, Compiler& compiler, Hooks hooks);

  const Usage& usage() const { return *usage_; }
  const TenantPolicy& policy() const { return policy_; }
  void SetPolicy(TenantPolicy policy);

  // Up to a second's worth may come at once.
  absl::Status TakeRequest();
  absl::Status CheckNewHandle() const;
  absl::Status CheckNewJob(uint64_t unfinished) const;
  // Whether the daemon has the memory to keep track of the tiles of new data.
  absl::Status CheckTiles(const Layout& layout) const;
  // For the list of tiles that a call holds while it reads the value of such data.
  absl::StatusOr<Charge> ChargeForValue(const Layout& layout) const;
  // Whether its work in progress takes so much memory that a stream should start no further job
  // until some have ended.
  bool IsBusy() const { return usage_->work->used() > usage_->work->limit() / 2; }
  absl::Status CheckModule(const Module& module) const;
  // Takes what FindNativeCode gave.
  absl::Status CheckNativeCode(const absl::Status& found) const;

  // The same thing, whose bytes count as the daemon's memory until the last copy of the result
  // goes.
  template <typename T>
  std::shared_ptr<T> CountInDaemon(std::shared_ptr<T> thing, uint64_t bytes) {
    T* const pointer = thing.get();
    return {pointer,
            [thing = std::move(thing), charge = usage_->daemon_memory->Take(bytes)](T*) mutable {
              thing = nullptr;  // A weak pointer keeps the deleter.
              charge.Set(0);
            }};
  }
  // Unless all that is counted fits the quota, with `more` bytes, says that there is no room for
  // `what`.
  absl::Status CheckDaemonMemory(std::string_view what, uint64_t more = 0) const;

  // Drops unused kernels, and then old results, until `bytes` more fit the quota, or says that
  // `what` doesn't fit. With 0 it counts the kernel cache again.
  absl::Status MakeRoomOnDisk(uint64_t bytes, std::string_view what);
  // The same for the value of named data. Its room is reserved, so only a quota can refuse it.
  absl::Status FitDiskQuota(uint64_t bytes, std::string_view what);
  void AddStoredBytes(uint64_t bytes) { disk_->Set(disk_->stored() + bytes, disk_->named()); }
  void RemoveStoredBytes(uint64_t bytes) { disk_->Set(disk_->stored() - bytes, disk_->named()); }

  // A stop saves all named data, so data needs room on disk from the moment that it gets a name.
  // `replaced`, unless null, is the layout of the data that gives up that name.
  absl::Status CheckRoomToName(std::string_view name, const Layout& layout,
                               const Layout* replaced = nullptr) const;
  // Keeps that room, whatever the limits, until the result goes, which must be on the loop.
  std::shared_ptr<void> ReserveDisk(const Layout& layout) const;

  uint64_t handles() const { return hooks_.count_handles(); }
  uint64_t daemon_bytes() const;
  // Without the cache, unless there is a quota.
  uint64_t disk_bytes() const { return disk_->stored() + cache_bytes_; }
  // In the second that is under way, with those that were refused; 0 unless there is a quota.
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

  mutable Charge signals_;  // Brought up to date whenever memory is counted.
  uint64_t cache_bytes_ = 0;

  double spent_ = 0;  // Requests, which the rate pays off.
  Clock::time_point spent_at_;
  uint64_t window_requests_ = 0;
  Clock::time_point window_end_;
};

}  // namespace weft::api
