// Group commit for a tenant's store.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/daemon/tenant/disk.h"

namespace weft::api {

// A sync takes as long for one change as for thousands. So while one group is on its way to the
// disk, the changes that come gather in the next, which takes one sync of the directory and one
// transaction. Changes take effect, and their `done` is called, in the order in which they came.
class CommitQueue {
 public:
  struct Change {
    // Called when its group leaves. It adds the files that need a new name, as
    // TenantStore::NameFiles takes them, which they get before any row is written.
    absl::AnyInvocable<void(std::map<uint64_t, bool>& changed)> files;
    // All or nothing, on the disk's thread. It is called again if another change fails its group.
    absl::AnyInvocable<absl::Status(store::TenantStore&) const> rows;
    uint64_t bytes = 0;  // About what the rows take.
    // Files that the rows stop naming, and which may go first if the disk has no room for the rows.
    std::vector<uint64_t> obsolete_files;
    Disk::Done done;
  };

  explicit CommitQueue(Disk& disk) : disk_(disk) {}

  // Each of its functions may be null.
  void Add(Change change);
  bool idle() const { return !busy_; }

 private:
  void Send();

  Disk& disk_;
  std::vector<Change> waiting_;
  bool busy_ = false;
};

}  // namespace weft::api
