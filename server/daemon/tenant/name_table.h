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

// NAME@saved refers to the saved value of NAME.
constexpr std::string_view kSavedSuffix = "@saved";

// One piece of stored data. It has either a name or a session.
struct DataEntry {
  uint64_t id = 0;
  std::string name;
  SessionId session = SessionId::kNone;
  Layout layout;
  DataRef data;
  bool removed = false;
  bool is_view = false;                // True for NAME@saved.
  std::shared_ptr<void> room_on_disk;  // Reserves space to save the data while it has a name.

  // Whether a shutdown must save the data under its name.
  bool IsNamed() const { return !name.empty() && !removed && !is_view; }
  std::string Label() const;  // The name, or else the id, as in "#7".
};

// The error of a call that needs a state directory.
absl::Status NeedsStateDirectory(const std::string& data);
// Checks that the data can be saved and restored.
absl::Status CheckSaveable(const DataEntry& entry, bool has_disk);

// Maps a tenant's data handles to the engine's data. Use it only on the tenant's loop.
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

  // Checks the request and the quotas, and returns the layout that it asks for.
  absl::StatusOr<Layout> Check(const v1::DeclareDataRequest& request) const;
  absl::StatusOr<Entry> Declare(const v1::DeclareDataRequest& request, bool replace);
  absl::StatusOr<Entry> Find(const v1::DataHandle& handle) const;
  // Returns null if no data has the name.
  Entry FindName(const std::string& name) const;
  std::vector<Entry> Named() const;

  // Name gives a session's data a name, and removes any data that had it. Call CheckNaming first.
  absl::Status CheckNaming(const DataEntry& entry, const std::string& name) const;
  void Name(uint64_t id, const std::string& name, EventLoop::Work done);

  void UseSavedData(SavedData* saved) { saved_ = saved; }
  bool has_disk() const { return saved_ != nullptr; }
  uint64_t NewId() { return ++last_id_; }
  // Adds the entry without checking quotas, and removes any data that had its name.
  Entry Insert(DataEntry fields);
  // Also declares the data in the engine, with contents that come from the disk.
  Entry Insert(DataEntry fields, const Snapshot& contents);
  // Declares data that only recovered jobs use. The entry is marked as removed and is not listed.
  Entry Hide(DataEntry fields, const Snapshot& contents);

  // Hold the result for as long as the engine has an upload, download, save, freeze or loan. Jobs
  // can be parked for the next daemon only while nobody holds one. After RefuseOperations it fails.
  absl::StatusOr<std::shared_ptr<void>> BeginOperation() const;
  bool HasOperations() const { return operations_.use_count() > 1; }
  void RefuseOperations() { operations_ = nullptr; }

  // Removes the id and the name at once. The memory is freed after the data's earlier users finish.
  void Remove(uint64_t id, Done<absl::Status> done);
  void EndSession(SessionId session);

  v1::DataInfo Describe(const DataEntry& entry) const;
  v1::DataInfo Inspect(const DataEntry& entry, uint64_t first_piece) const;
  v1::ListDataResponse List(uint64_t after_id) const;

  size_t size() const { return entries_.size() - views_; }
  uint64_t last_id() const { return last_id_; }
  // While this count is unchanged, each handle found earlier still has the same data and name.
  uint64_t removals() const { return removals_; }

 private:
  absl::Status CheckNewName(const std::string& name) const;
  absl::Status CheckRoomToName(const std::string& name, const Layout& layout) const;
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
