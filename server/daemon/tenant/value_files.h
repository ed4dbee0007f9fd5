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

// One value of an array, in a file that is never written again. The file is removed once nothing
// refers to this, so whoever keeps track of a row that names it holds a reference.
struct ValueFile {
  enum class Stage : uint8_t { kEmpty, kWriting, kWritten, kFailed };

  uint64_t number = 0;  // 0 if no piece has a value, so that there is no file after all.
  Layout layout;
  Stage stage = Stage::kEmpty;
  absl::Status failure;
  uint32_t checksum = 0;
  std::vector<EventLoop::Work> waiters;  // For the writing to end.

  // What Weft promises: a file that a row names, and that isn't marked as changed, has the last
  // value that any client has been told of.
  bool listed = false;   // A row may name it, so its mark has to be kept up.
  bool changed = false;  // As its mark is, or is about to be.
  uint64_t owner = 0;    // The backing that may mark it. Any other only reads it.

  uint64_t charged_bytes = 0;  // To the tenant's disk quota.
};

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
  // For a file of an earlier daemon, whatever the quota. Call it for all of those before New.
  File Recover(const store::DataRecord& record, const Layout& layout);
  // For one whose row is damaged: no new file gets its number.
  void Skip(uint64_t number) { last_number_ = std::max(last_number_, number); }

  // A backing that marks the file from now on, in place of any that did.
  std::shared_ptr<Backing> Own(const File& file);
  std::shared_ptr<Backing> View(const File& file);
  // For a backing from here.
  static const File& FileOf(const Backing& backing);

  // Makes room for the file, as if one of `replaced_bytes` had gone already; else fails it.
  void Reserve(ValueFile& file, uint64_t replaced_bytes, const std::string& label,
               bool is_named = false);
  // Writes those that haven't failed, side by side with any other call's.
  void Write(std::vector<Writing> files);
  // Calls `then`, which it may do at once, when each has been written or has failed.
  static void WhenWritten(std::span<const File> files, EventLoop::Work then);
  // For when a row has come to name the file, and any that it replaces has been let go.
  void ChargeInFull(ValueFile& file);

  // For when no row names it any more.
  static void Unlist(ValueFile& file) { file.listed = false; }

  // Marks the file as changed, and tries until that has worked, or no longer matters.
  void MarkChanged(const File& file, EventLoop::Work done);
  void MarkPresent(const File& file);
  // Calls `then` once the files that nothing refers to by now have been removed.
  void AfterRemovals(EventLoop::Work then);

 private:
  class FileBacking;

  File Adopt(ValueFile file);
  void Charge(ValueFile& file, uint64_t bytes);

  EventLoop& loop_;
  Disk& disk_;
  CommitQueue& commits_;
  QuotaChecks& quota_checks_;
  uint64_t last_number_ = 0;
  uint64_t last_owner_ = 0;
  absl::flat_hash_map<uint64_t, EventLoop::Handle> retries_;
  uint64_t last_retry_ = 0;
  // Files that go when this does stay on disk.
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
};

}  // namespace weft::api
