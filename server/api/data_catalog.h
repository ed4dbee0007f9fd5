// The ids, names and sessions of a tenant's stored data.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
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

  std::string Label() const;  // Its name, or "#7".
};

class DataCatalog {
 public:
  using Entry = std::shared_ptr<const DataEntry>;

  DataCatalog(Engine& engine, const Sessions& sessions, int device_count)
      : engine_(engine), sessions_(sessions), device_count_(device_count) {}

  // The layout, if the request is sound.
  absl::StatusOr<Layout> Check(const v1::DeclareDataRequest& request) const;
  absl::StatusOr<Entry> Declare(const v1::DeclareDataRequest& request, bool replace);
  absl::StatusOr<Entry> Find(const v1::DataHandle& handle) const;

  // Its id and name go at once, and its memory after its earlier users.
  void Remove(uint64_t id, Engine::Done<absl::Status> done);
  void EndSession(SessionId session);

  v1::DataInfo Describe(const DataEntry& entry) const;
  v1::DataInfo Inspect(const DataEntry& entry, uint64_t first_piece) const;
  v1::ListDataResponse List(uint64_t after_id) const;

  size_t size() const { return entries_.size(); }
  // While this stays the same, each handle that was found still means the same data.
  uint64_t removals() const { return removals_; }

 private:
  Engine& engine_;
  const Sessions& sessions_;
  const int device_count_;
  absl::btree_map<uint64_t, std::shared_ptr<DataEntry>> entries_;
  absl::flat_hash_map<std::string, uint64_t> ids_;
  uint64_t last_id_ = 0;
  uint64_t removals_ = 0;
};

}  // namespace weft::api
