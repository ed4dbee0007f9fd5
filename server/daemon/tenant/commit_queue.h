// Group commit for a tenant's store.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/daemon/tenant/disk.h"

namespace weft::api {

// Batches changes to the store, because a sync takes as long for one change as for thousands. While
// one group is being written, new changes gather in the next. Each group takes one sync of the
// directory and one transaction. Changes take effect, and their `done` callbacks run, in the order
// in which they were added. Use it only on the tenant's loop.
class CommitQueue {
 public:
  struct Change {
    // Called on the loop when the group is sent to the disk. It adds the files to rename, in the
    // form that TenantStore::NameFiles takes. The renames happen before any row is written.
    absl::AnyInvocable<void(std::map<uint64_t, bool>& changed)> files;
    // Writes the rows in a transaction, on the disk's thread. If another change makes the group's
    // transaction fail, this is called again in a transaction of its own.
    absl::AnyInvocable<absl::Status(store::TenantStore&) const> rows;
    uint64_t bytes = 0;  // The approximate size of the rows.
    // Files that no row refers to after this change. If the disk is too full for the rows, these
    // files are removed first.
    std::vector<uint64_t> obsolete_files;
    Done<absl::Status> done;
  };

  explicit CommitQueue(Disk& disk) : disk_(disk) {}

  // Any of the change's functions may be null.
  void Add(Change change);
  bool idle() const { return !busy_; }

 private:
  void Send();

  Disk& disk_;
  std::vector<Change> waiting_;
  bool busy_ = false;
};

}  // namespace weft::api
