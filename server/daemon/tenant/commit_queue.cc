#include "server/daemon/tenant/commit_queue.h"

#include <memory>
#include <span>
#include <utility>

#include "core/graph/error.h"

namespace weft::api {
namespace {

using store::TenantStore;

struct Member {
  CommitQueue::Change change;
  std::map<uint64_t, bool> files;
  absl::Status status;
};

absl::Status WriteRows(TenantStore& store, std::span<Member* const> members) {
  uint64_t bytes = 0;
  for (const Member* member : members) bytes += member->change.bytes;
  return store.Transact(bytes, [&] {
    for (const Member* member : members) WEFT_RETURN_IF_ERROR(member->change.rows(store));
    return absl::OkStatus();
  });
}

void Write(TenantStore& store, std::vector<Member>& group) {
  std::map<uint64_t, bool> files;
  for (const Member& member : group) files.insert(member.files.begin(), member.files.end());
  const absl::Status named = store.NameFiles(files);
  std::vector<Member*> writers;
  for (Member& member : group) {
    if (!member.files.empty()) member.status = named;
    if (member.status.ok() && member.change.rows) writers.push_back(&member);
  }
  if (writers.empty()) return;
  const absl::Status together = WriteRows(store, writers);
  if (together.ok()) return;
  for (Member* member : writers) {
    member->status = writers.size() == 1 ? together : WriteRows(store, {&member, 1});
    if (!absl::IsResourceExhausted(member->status) || member->change.obsolete_files.empty())
      continue;
    store.RemoveFiles(member->change.obsolete_files);
    member->status = WriteRows(store, {&member, 1});
  }
}

}  // namespace

void CommitQueue::Add(Change change) {
  waiting_.push_back(std::move(change));
  if (!busy_) Send();
}

void CommitQueue::Send() {
  busy_ = !waiting_.empty();
  if (!busy_) return;
  const auto group = std::make_shared<std::vector<Member>>();
  for (Change& change : std::exchange(waiting_, {})) {
    Member& member = group->emplace_back(std::move(change));
    if (member.change.files) member.change.files(member.files);
  }
  disk_.Do(
      [group](TenantStore& store) {
        Write(store, *group);
        return absl::OkStatus();
      },
      [this, group](const absl::Status& fault) {
        for (Member& member : std::exchange(*group, {})) {
          if (member.change.done) std::move(member.change.done)(fault.ok() ? member.status : fault);
        }
        Send();
      });
}

}  // namespace weft::api
