// A tenant's arrays on disk: each name's saved value, and the drafts that a stop or a suspended job
// leaves of data that can't count as saved. docs/admins/state-format.md describes both.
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

// It is for the tenant's loop, and exists only with a state directory. Any `done` may be called at
// once.
class SavedData {
 public:
  using Entry = NameTable::Entry;
  using Done = Engine::Done<absl::Status>;

  // An array to put on disk as it is now.
  struct SaveRequest {
    Entry entry;
    bool as_draft = false;  // Even if it has its whole value, that is not to be its saved one.
    // These pieces are failed in the next daemon, unless it takes this job up.
    std::set<uint32_t> half_written;
    uint64_t job = 0;
  };
  // Values that have been written to files, and that count once they are committed.
  struct Batch;
  using BatchPtr = std::shared_ptr<Batch>;

  SavedData(EventLoop& loop, Engine& engine, Disk& disk, CommitQueue& commits,
            QuotaChecks& quota_checks, NameTable& data);
  ~SavedData();

  // These take their places in the order of jobs, and are done once the disk has the result.
  void Save(const Entry& entry, Done done);
  void Restore(const std::string& name, Engine::Done<absl::StatusOr<Entry>> done);
  // Replaces the value of `target`, or if that is null, makes data of this name. Unless `keep`, the
  // value's memory is not the data's afterwards, and it may be laid out without tiles.
  void Upload(Entry target, std::string name, Layout layout, HostArray value, bool keep,
              Engine::Done<absl::StatusOr<Entry>> done);
  // For a job's save task.
  void Save(std::vector<std::pair<Entry, Snapshot>> arrays, Done done);

  // Takes the values as Engine::SaveNow does, and writes them.
  void Capture(std::vector<SaveRequest> arrays, Engine::Done<BatchPtr> done);
  // Why the batch lacks an array; OK if it has them all.
  static absl::Status FirstError(const Batch& batch);
  // Commits the arrays that the batch has and the rows of `with`, all or none, and calls its
  // `done`.
  void Commit(BatchPtr batch, CommitQueue::Change with);
  // For a stop: data that the batch lacks keeps its name and layout, and is failed.
  void FailUnwritten(Batch& batch);
  // A draft of data that has no name stays on disk for as long as any of these lives.
  std::shared_ptr<void> HoldDraft(uint64_t id);
  // Whether a restarted daemon would have it as it is, and it has nothing more to gain from a save.
  bool HasNothingToSave(const DataEntry& entry) const;
  // The room on disk that saving it would take, beyond what its saved value has.
  uint64_t RoomToSave(const DataEntry& entry) const;

  void NoteFrozen(const DataEntry& entry, Done done);
  // For data that has left the catalog. A name's saved value goes with it, unless it had `failed`.
  void Forget(const Entry& entry, bool failed, Done done);
  // Calls `then` once the files that nothing needs any more have been removed.
  void AfterRemovals(EventLoop::Work then) { files_.AfterRemovals(std::move(then)); }
  // Other data has taken this name.
  void NoteReplaced(const std::string& name, EventLoop::Work done);

  // Returns NAME@saved for this NAME, and adds it to the name table if need be. Returns null if the
  // name has no saved value.
  Entry FindView(const std::string& name);
  std::vector<std::string> NamesWithSavedValues() const;
  void Describe(const DataEntry& entry, v1::DataInfo& info) const;

  // The rest is for a daemon's start, and is in saved_data_recovery.cc.

  // Nothing is read from a file. Data that can't be had as it last was is failed, with the cause.
  void Recover(const store::TenantStore::Contents& contents);
  // The data with this id that a stored job uses. Null if it was lost.
  Entry FindRecovered(uint64_t id) const;
  PieceSets TakeHalfWritten(uint64_t job);
  // Fails what no job has taken up, and drops the drafts that none holds.
  void EndRecovery();

 private:
  using File = ValueFiles::File;
  using Step = absl::AnyInvocable<void(BatchPtr) &&>;

  // What the disk has under one name.
  struct Slot {
    File saved;             // Null if the name has no row.
    uint64_t saved_id = 0;  // Of the data that the row names.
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
  void CaptureFrom(BatchPtr batch, size_t first, Engine::Done<BatchPtr> done);
  void CommitRows(BatchPtr batch, std::vector<Row> rows, CommitQueue::Change with);
  void NoteCommitted(const Row& row);

  void Adopt(const Entry& target, const std::string& name, File file,
             std::optional<HostArray> value, Engine::Done<absl::StatusOr<Entry>> done);
  void CommitAsPresent(BatchPtr batch, const std::string& name, uint64_t id, const File& file,
                       Done done);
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
  // Until EndRecovery: the data of the unnamed drafts, and what each job left half written.
  absl::flat_hash_map<uint64_t, Entry> recovered_;
  absl::flat_hash_map<uint64_t, PieceSets> half_written_;
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
};

}  // namespace weft::api
