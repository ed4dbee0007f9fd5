// What SavedData's files share.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/daemon/tenant/saved_data.h"

namespace weft::api {

struct SavedData::Item {
  SaveRequest request;
  std::string name;  // Empty for data that has none, or has lost it.
  absl::Status status;
  File file;
  std::string pieces;  // These two are as a DataRecord has them.
  std::string failure;
};

struct SavedData::Row {
  store::DataRecord record;  // Without what its file says.
  File file;
  bool is_draft = false;
};

// A name's values have to reach the disk in their order, however long each file takes. So a batch
// commits only when the earlier ones that share a name with it are gone.
struct SavedData::Batch {
  std::vector<Item> items;
  size_t earlier = 0;
  EventLoop::Work when_first;
  std::vector<BatchPtr> followers;
};

}  // namespace weft::api
