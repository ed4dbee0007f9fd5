#include "server/daemon/tenant/disk.h"

#include <utility>

namespace weft::api {

Disk::Disk(EventLoop& loop, const std::filesystem::path& directory)
    : loop_(loop), store_(store::TenantStore::Open(directory)) {}

absl::StatusOr<store::TenantStore::Contents> Disk::Recover() {
  if (!store_.ok()) return store_.status();
  absl::StatusOr<store::TenantStore::Contents> contents = (*store_)->Recover();
  if (!contents.ok()) store_ = contents.status();
  return contents;
}

EventLoop::Work Disk::Wrap(Work work, Done<absl::Status> done) {
  return [this, work = std::move(work), done = std::move(done)]() mutable {
    absl::Status status = store_.ok() ? std::exchange(work, nullptr)(**store_) : store_.status();
    if (!done) return;
    loop_.Post([alive = std::weak_ptr(alive_), done = std::move(done),
                status = std::move(status)]() mutable {
      if (!alive.expired()) std::move(done)(std::move(status));
    });
  };
}

void Disk::Do(Work work, Done<absl::Status> done) {
  thread_.Post(Wrap(std::move(work), std::move(done)));
}

absl::Status Disk::DoNow(absl::FunctionRef<absl::Status(store::TenantStore&)> work) {
  absl::Status status = store_.status();
  if (status.ok()) thread_.Call([&] { status = work(**store_); });
  return status;
}

void Disk::DoInBackground(Work work, Done<absl::Status> done) {
  thread_.InBackground(Wrap(std::move(work), std::move(done)), [] {});
}

}  // namespace weft::api
