#pragma once

#include <filesystem>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/requests.h"
#include "server/daemon/store/tenant_store.h"

namespace weft::api {

// Runs work on a tenant's store on other threads, so that the tenant's loop need not wait for the
// disk. Call it only from that loop. Each `done` runs later on the loop, unless the Disk has been
// destroyed by then.
class Disk {
 public:
  using Work = absl::AnyInvocable<absl::Status(store::TenantStore&) &&>;

  Disk(EventLoop& loop, const std::filesystem::path& directory);

  // Reads what an earlier daemon stored. Call it first. If it fails, all later work fails with the
  // same error, which fault() returns.
  absl::StatusOr<store::TenantStore::Contents> Recover();
  const absl::Status& fault() const { return store_.status(); }

  // The directory of the array files. Requires fault().ok().
  const std::filesystem::path& files() const { return (*store_)->files(); }

  // Queues the work. Queued work runs one item at a time, in order.
  void Do(Work work, Done<absl::Status> done = nullptr);
  // Like Do, but blocks until the work is done. It is meant for the tenant's startup.
  absl::Status DoNow(absl::FunctionRef<absl::Status(store::TenantStore&)> work);
  // Runs the work in parallel with the queue. It is for slow work that touches only array files.
  void DoInBackground(Work work, Done<absl::Status> done);

 private:
  EventLoop::Work Wrap(Work work, Done<absl::Status> done);

  EventLoop& loop_;
  absl::StatusOr<std::unique_ptr<store::TenantStore>> store_;
  const std::shared_ptr<void> alive_ = std::make_shared<int>();
  EventLoop thread_;
};

}  // namespace weft::api
