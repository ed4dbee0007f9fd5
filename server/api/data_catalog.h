// The ids, names and sessions of a tenant's stored data.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "server/api/allowance.h"
#include "server/api/sessions.h"
#include "server/tenant/engine.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

struct DataEntry {
  uint64_t id = 0;
  std::string name;                      // Either this,
  SessionId session = SessionId::kNone;  // or this.
  Layout layout;
  DataRef data;
  bool removed = false;
  bool saved = false;
  std::shared_ptr<void> room_on_disk;  // While it has a name.

  std::string Label() const;  // Its name, or "#7".
};

class DataCatalog {
 public:
  using Entry = std::shared_ptr<const DataEntry>;

  DataCatalog(Engine& engine, const Allowance& allowance, const Sessions& sessions,
              int device_count, uint64_t first_id)
      : engine_(engine),
        allowance_(allowance),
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

  // For data of an earlier daemon, whatever the quota. With 0 it gets a new id.
  Entry Restore(uint64_t id, std::string name, Layout layout);
  // It ignores data that has gone.
  void SetSaved(uint64_t id, bool saved);
  // Tells of each name that Declare gives, before anything can be done to the data.
  void WatchNames(absl::AnyInvocable<void(const DataEntry&)> declared) {
    on_named_ = std::move(declared);
  }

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

  size_t size() const { return entries_.size(); }
  uint64_t last_id() const { return last_id_; }
  // While this stays the same, each handle that was found still means the same data.
  uint64_t removals() const { return removals_; }

 private:
  Entry Insert(DataEntry fields);

  Engine& engine_;
  const Allowance& allowance_;
  const Sessions& sessions_;
  const int device_count_;
  absl::btree_map<uint64_t, std::shared_ptr<DataEntry>> entries_;
  absl::flat_hash_map<std::string, uint64_t> ids_;
  uint64_t last_id_;
  uint64_t removals_ = 0;
  absl::AnyInvocable<void(const DataEntry&)> on_named_;
  std::shared_ptr<void> operations_ = std::make_shared<int>();
};

}  // namespace weft::api
