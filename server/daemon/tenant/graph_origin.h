// The form in which graphs are stored on disk.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/daemon/check/check.h"

namespace weft::state {
class Graph;
}

namespace weft::api {

// Everything needed to check a graph again without the tenant's other state. It is immutable once
// built, so any thread may read it.
struct GraphOrigin {
  std::shared_ptr<const check::GraphSource> source;
  // The layouts of the stored data that the checker looked up, by serialized handle.
  std::map<std::string, Layout> layouts;

  void ToMessage(state::Graph& message) const;
  static absl::StatusOr<GraphOrigin> FromMessage(const state::Graph& message);

  // `now` gives only the devices, and which data is frozen.
  absl::StatusOr<check::CheckedGraph> Check(const check::Catalog& now) const;
};

}  // namespace weft::api
