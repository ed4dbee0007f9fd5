// The files that hold a tenant's arrays: writing them, marking them, and removing them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/engine/backing.h"
#include "server/daemon/tenant/commit_queue.h"
#include "server/daemon/tenant/quota_checks.h"

namespace weft::api {

// One value of an array, in a file that is written only once. The file is removed when this object
// is destroyed, so whoever tracks a row that refers to the file must hold a reference.
struct ValueFile {
  enum class Stage : uint8_t { kEmpty, kWriting, kWritten, kFailed };

  uint64_t number = 0;  // 0 if no piece has a value, so that there is no file after all.
  Layout layout;
  Stage stage = Stage::kEmpty;
  absl::Status failure;
  uint32_t checksum = 0;
  std::vector<EventLoop::Work> waiters;  // Called when the write ends.

  // The invariant: if a row refers to a file that is not marked as changed, the file holds the last
  // value that any client has been told of. The mark is part of the file's name.
  bool listed = false;   // A row may refer to the file, so its mark must be kept up to date.
  bool changed = false;  // The mark as it is on disk, or is about to be.
  uint64_t owner = 0;    // The id of the backing that may mark the file. Others only read it.

  uint64_t charged_bytes = 0;  // What the tenant's disk quota counts for the file.
};

// Creates a tenant's ValueFiles, and charges them to its quota. Use it only on the tenant's loop.
class ValueFiles {
 public:
  using File = std::shared_ptr<ValueFile>;
  struct Writing {
    File file;
    HostArray value;
  };

  ValueFiles(EventLoop& loop, Disk& disk, CommitQueue& commits, QuotaChecks& quota_checks)
      : loop_(loop), disk_(disk), commits_(commits), quota_checks_(quota_checks) {}

  File New(const Layout& layout);
  // Adopts a file of an earlier daemon, ignoring the quota. Adopt them all before calling New.
  File Recover(const store::DataRecord& record, const Layout& layout);
  // Keeps new files from getting this number. It is for a file whose row is damaged.
  void Skip(uint64_t number) { last_number_ = std::max(last_number_, number); }

  // Own returns a backing that becomes the only one to mark the file. View's backing only reads it.
  std::shared_ptr<Backing> Own(const File& file);
  std::shared_ptr<Backing> View(const File& file);
  // `backing` must have come from Own or View.
  static const File& FileOf(const Backing& backing);

  // Makes room on disk for `bytes` of the file, or marks the file as failed. Leave out the size of
  // the files that it replaces, or data larger than half the quota could be saved only once.
  void Reserve(ValueFile& file, uint64_t bytes, const std::string& label, bool is_named = false);
  // Writes the files that haven't failed, in the background and in parallel with other writes.
  void Write(std::vector<Writing> files);
  // Calls `then`, possibly at once, when every file has been written or has failed.
  static void WhenWritten(std::span<const File> files, EventLoop::Work then);
  // Charges the file's whole size. Call it once the file has replaced the old one in its row.
  void ChargeInFull(ValueFile& file);

  // Call this once no row refers to the file.
  static void Unlist(ValueFile& file) { file.listed = false; }

  // Marks the file as changed, and retries until that succeeds or MarkPresent undoes it.
  void MarkChanged(const File& file, EventLoop::Work done);
  void MarkPresent(const File& file);
  // Calls `then` once the files that nothing refers to by now have been removed.
  void AfterRemovals(EventLoop::Work then);

 private:
  class FileBacking;

  File Adopt(ValueFile file);
  void Charge(ValueFile& file, uint64_t bytes) { quota_checks_.Recount(file.charged_bytes, bytes); }

  EventLoop& loop_;
  Disk& disk_;
  CommitQueue& commits_;
  QuotaChecks& quota_checks_;
  std::vector<uint64_t> removals_;  // The files to remove together, in the next AfterRemovals.
  uint64_t last_number_ = 0;
  uint64_t last_owner_ = 0;
  absl::flat_hash_map<uint64_t, EventLoop::Handle> retries_;
  uint64_t last_retry_ = 0;
  // Files whose ValueFile is destroyed along with this object stay on disk.
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
};

}  // namespace weft::api
