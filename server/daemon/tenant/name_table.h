// The ids, names and sessions of a tenant's stored data.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/tenant/quota_checks.h"
#include "server/daemon/tenant/sessions.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

class SavedData;

// A name with this after it stands for that name's saved value.
constexpr std::string_view kSavedSuffix = "@saved";

struct DataEntry {
  uint64_t id = 0;
  std::string name;                      // Either this,
  SessionId session = SessionId::kNone;  // or this.
  Layout layout;
  DataRef data;
  bool removed = false;
  bool is_view = false;                // It is NAME@saved.
  std::shared_ptr<void> room_on_disk;  // While it has a name.

  // Whether a stop is to keep it under its name.
  bool IsNamed() const { return !name.empty() && !removed && !is_view; }
  std::string Label() const;  // Its name, or "#7".
};

// The error of a call that needs a state directory.
absl::Status NeedsStateDirectory(const std::string& data);
// Why the data can't be saved or restored; OK if it can.
absl::Status CheckSaveable(const DataEntry& entry, bool has_disk);

class NameTable {
 public:
  using Entry = std::shared_ptr<const DataEntry>;

  NameTable(Engine& engine, const QuotaChecks& quota_checks, const Sessions& sessions,
            int device_count, uint64_t first_id)
      : engine_(engine),
        quota_checks_(quota_checks),
        sessions_(sessions),
        device_count_(device_count),
        last_id_(first_id - 1) {}

  // The layout, if the request is sound.
  absl::StatusOr<Layout> Check(const v1::DeclareDataRequest& request) const;
  absl::StatusOr<Entry> Declare(const v1::DeclareDataRequest& request, bool replace);
  absl::StatusOr<Entry> Find(const v1::DataHandle& handle) const;
  // Null if there is none.
  Entry FindName(const std::string& name) const;
  std::vector<Entry> Named() const;

  // Gives a session's data a name, in place of any data that has it. Call CheckNaming first.
  absl::Status CheckNaming(const DataEntry& entry, const std::string& name) const;
  void Name(uint64_t id, const std::string& name, EventLoop::Work done);

  void UseSavedData(SavedData* saved) { saved_ = saved; }
  bool has_disk() const { return saved_ != nullptr; }
  uint64_t NewId() { return ++last_id_; }
  // Whatever the quota. It replaces any data of its name.
  Entry Insert(DataEntry fields);
  // Likewise for data that comes from the disk, which this makes in the engine.
  Entry Insert(DataEntry fields, const Snapshot& contents);
  // Likewise for data that only jobs have. It counts as removed.
  Entry Hide(DataEntry fields, const Snapshot& contents);

  // Hold this for as long as the engine has an upload, a download, a save, a freeze or a loan. Jobs
  // can be left for the next daemon only while there is none, and from then on it is refused.
  absl::StatusOr<std::shared_ptr<void>> BeginOperation() const;
  bool HasOperations() const { return operations_.use_count() > 1; }
  void RefuseOperations() { operations_ = nullptr; }

  // Its id and name go at once, and its memory after its earlier users.
  void Remove(uint64_t id, Engine::Done<absl::Status> done);
  void EndSession(SessionId session);

  v1::DataInfo Describe(const DataEntry& entry) const;
  v1::DataInfo Inspect(const DataEntry& entry, uint64_t first_piece) const;
  v1::ListDataResponse List(uint64_t after_id) const;

  size_t size() const { return entries_.size() - views_; }
  uint64_t last_id() const { return last_id_; }
  // While this stays the same, each handle that was found still means the same data, under the same
  // name.
  uint64_t removals() const { return removals_; }

 private:
  absl::Status CheckNewName(const std::string& name) const;
  void TakeName(DataEntry& entry);
  v1::DataInfo Summary(const DataEntry& entry, const DataStatus& status) const;
  bool NeedsItsSavedValue(const std::string& name) const;

  Engine& engine_;
  const QuotaChecks& quota_checks_;
  const Sessions& sessions_;
  const int device_count_;
  absl::btree_map<uint64_t, std::shared_ptr<DataEntry>> entries_;
  absl::flat_hash_map<std::string, uint64_t> ids_;
  uint64_t last_id_;
  uint64_t removals_ = 0;
  size_t views_ = 0;
  SavedData* saved_ = nullptr;
  std::shared_ptr<void> operations_ = std::make_shared<int>();
};

}  // namespace weft::api
