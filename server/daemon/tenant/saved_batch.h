// The private types that SavedData's source files share.
#pragma once

#include <string>
#include <vector>

#include "server/daemon/tenant/saved_data.h"

namespace weft::api {

struct SavedData::Item {
  SaveRequest request;
  std::string name;  // Empty for data that has none, or has lost it.
  absl::Status status;
  File file;
  std::string pieces;  // `pieces` and `failure` are encoded as in a DataRecord.
  std::string failure;
};

struct SavedData::Row {
  store::DataRecord record;  // CommitRows fills in the layout, number and checksum of `file`.
  File file;
  bool is_draft = false;
};

// A name's values must reach the disk in order, however long each file takes to write. So a batch
// commits only after the earlier batches that share a name with it have been destroyed.
struct SavedData::Batch {
  std::vector<Item> items;
  size_t earlier = 0;
  EventLoop::Work when_first;
  std::vector<BatchPtr> followers;
};

}  // namespace weft::api
