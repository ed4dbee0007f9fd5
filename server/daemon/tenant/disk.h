#pragma once

#include <filesystem>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/store/tenant_store.h"

namespace weft::api {

// A tenant's store, on threads of its own, so that the tenant's loop never waits for it. This is
// for that loop, where each `done` is called later, unless this is gone by then.
class Disk {
 public:
  using Work = absl::AnyInvocable<absl::Status(store::TenantStore&) &&>;
  using Done = absl::AnyInvocable<void(absl::Status) &&>;

  Disk(EventLoop& loop, const std::filesystem::path& directory);

  // What an earlier daemon left; call it first. After an error here all work fails with that error.
  absl::StatusOr<store::TenantStore::Contents> Recover();
  const absl::Status& fault() const { return store_.status(); }

  // The directory of its arrays. There must be no fault.
  const std::filesystem::path& files() const { return (*store_)->files(); }

  // One at a time, in order.
  void Do(Work work, Done done = nullptr);
  // The same, and waits: for when the tenant starts and ends.
  absl::Status DoNow(absl::FunctionRef<absl::Status(store::TenantStore&)> work);
  // Beside the rest, for long work that touches only a data file.
  void DoInBackground(Work work, Done done);

 private:
  EventLoop::Work Wrap(Work work, Done done);

  EventLoop& loop_;
  absl::StatusOr<std::unique_ptr<store::TenantStore>> store_;
  const std::shared_ptr<void> alive_ = std::make_shared<int>();
  EventLoop thread_;
};

}  // namespace weft::api
