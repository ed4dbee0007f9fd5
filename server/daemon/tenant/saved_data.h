// A tenant's arrays on disk. Each name can have a saved value and a draft. A draft is data that a
// shutdown or a suspended job stored, but that doesn't count as saved. docs/admins/state-format.md
// describes both.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/tenant/commit_queue.h"
#include "server/daemon/tenant/name_table.h"
#include "server/daemon/tenant/quota_checks.h"
#include "server/daemon/tenant/value_files.h"

namespace weft::api {

// Exists only with a state directory. Use it only on the tenant's loop. Any `done` may be called
// before the function returns.
class SavedData {
 public:
  using Entry = NameTable::Entry;

  // An array to write to disk in its present state.
  struct SaveRequest {
    Entry entry;
    bool as_draft = false;  // Store a draft even if the array has its whole value.
    // The next daemon marks these pieces as failed unless it resumes `job`.
    std::set<uint32_t> half_written;
    uint64_t job = 0;
  };
  // Values that have been written to files. They take effect when the batch is committed.
  struct Batch;
  using BatchPtr = std::shared_ptr<Batch>;

  SavedData(EventLoop& loop, Engine& engine, Disk& disk, CommitQueue& commits,
            QuotaChecks& quota_checks, NameTable& data);
  ~SavedData();

  // Save, Restore and Upload are ordered with the jobs that use the data. They call `done` once the
  // disk has the result.
  void Save(const Entry& entry, Done<absl::Status> done);
  void Restore(const std::string& name, Done<absl::StatusOr<Entry>> done);
  // Replaces the value of `target`, or creates data called `name` if `target` is null. With `keep`,
  // the data takes over the memory of `value`. Without it, `value` may be laid out without tiles.
  void Upload(Entry target, std::string name, Layout layout, HostArray value, bool keep,
              Done<absl::StatusOr<Entry>> done);
  // Saves the snapshots that a job's save task took.
  void Save(std::vector<std::pair<Entry, Snapshot>> arrays, Done<absl::Status> done);

  // Takes snapshots with Engine::SaveNow and writes them to files. Pass the batch to Commit.
  void Capture(std::vector<SaveRequest> arrays, Done<BatchPtr> done);
  // Returns the error of the first array that couldn't be written, or OK if all were.
  static absl::Status FirstError(const Batch& batch);
  // Commits the written arrays and the rows of `with` in one transaction, and calls `with.done`.
  void Commit(BatchPtr batch, CommitQueue::Change with);
  // For a shutdown: stores each unwritten array as failed, with only its name and layout.
  void FailUnwritten(Batch& batch);
  // Keeps the draft of unnamed data on disk until every result for that id has been destroyed.
  std::shared_ptr<void> HoldDraft(uint64_t id);
  // Whether the data is unchanged since its last save, and has no draft.
  bool HasNothingToSave(const DataEntry& entry) const;
  // The disk space that a save would take, beyond what the name's files take already.
  uint64_t RoomToSave(const DataEntry& entry) const;

  void NoteFrozen(const DataEntry& entry, Done<absl::Status> done);
  // Removes from the disk data that has left the name table. The name's saved value is removed too,
  // unless the data had `failed`.
  void Forget(const Entry& entry, bool failed, Done<absl::Status> done);
  // Calls `then` once the files that nothing needs any more have been removed.
  void AfterRemovals(EventLoop::Work then) { files_.AfterRemovals(std::move(then)); }
  // Marks the name's file as out of date, because other data has taken the name.
  void NoteReplaced(const std::string& name, EventLoop::Work done);

  // Returns NAME@saved, which it adds to the name table if need be, or null if none is saved.
  Entry FindView(const std::string& name);
  std::vector<std::string> NamesWithSavedValues() const;
  void Describe(const DataEntry& entry, v1::DataInfo& info) const;

  // The remaining public functions are for startup, and are in saved_data_recovery.cc.

  // Declares the stored data without reading any array file. Data whose last value is not on disk
  // is marked as failed, with the cause.
  void Recover(const store::TenantStore::Contents& contents);
  // Finds data that a stored job uses. Returns null if it was lost.
  Entry FindRecovered(uint64_t id) const;
  PieceSets TakeHalfWritten(uint64_t job);
  // Fails the half-written pieces of jobs that didn't resume, and drops drafts that no job holds.
  void EndRecovery();

 private:
  using File = ValueFiles::File;
  using Step = absl::AnyInvocable<void(BatchPtr) &&>;

  // What the disk has under one name.
  struct Slot {
    File saved;             // Null if the name has no row.
    uint64_t saved_id = 0;  // The id of the data that the row refers to.
    File draft;
    uint64_t draft_id = 0;
    Entry view;  // NAME@saved, once somebody has asked for it.
    std::weak_ptr<Batch> last_batch;

    bool HasSavedValue() const { return saved && saved->number != 0; }
  };
  struct UnnamedDraft {
    File file;
    std::weak_ptr<void> hold;
  };
  struct Item;
  struct Row;

  bool IsOnDisk(const DataEntry& entry) const;
  const Slot* FindSlot(const std::string& name) const;

  BatchPtr NewBatch();
  void Join(const BatchPtr& batch, const std::string& name);
  void InOrder(const std::string& name, Step step);
  void Fill(Item& item, Snapshot snapshot, std::vector<ValueFiles::Writing>& to_write);
  void Write(const BatchPtr& batch, size_t begin, size_t end,
             std::vector<ValueFiles::Writing> to_write, EventLoop::Work done);
  void CaptureFrom(BatchPtr batch, size_t first, Done<BatchPtr> done);
  void CommitRows(BatchPtr batch, std::vector<Row> rows, CommitQueue::Change with);
  void NoteCommitted(const Row& row);

  void Adopt(const Entry& target, const std::string& name, File file,
             std::optional<HostArray> value, Done<absl::StatusOr<Entry>> done);
  void CommitAsPresent(BatchPtr batch, const std::string& name, uint64_t id, const File& file,
                       Done<absl::Status> done);
  absl::StatusOr<File> SavedValue(const std::string& name) const;
  std::string WhereSaved(const std::string& name) const;
  void DropView(Slot& slot);

  Snapshot RecoverContents(const store::DataRecord& record, const File& file);

  EventLoop& loop_;
  Engine& engine_;
  Disk& disk_;
  CommitQueue& commits_;
  QuotaChecks& quota_checks_;
  NameTable& data_;
  ValueFiles files_;
  absl::flat_hash_map<std::string, Slot> slots_;
  absl::flat_hash_map<uint64_t, UnnamedDraft> unnamed_;
  // These hold the data of unnamed drafts, and each job's half-written pieces, until EndRecovery.
  absl::flat_hash_map<uint64_t, Entry> recovered_;
  absl::flat_hash_map<uint64_t, PieceSets> half_written_;
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
};

}  // namespace weft::api
