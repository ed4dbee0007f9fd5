// Graphs as the store keeps them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/daemon/check/check.h"

namespace weft::state {
class Graph;
}

namespace weft::api {

// All that it takes to check a graph again, with nothing else at hand. It never changes, so any
// thread may read it.
struct GraphOrigin {
  std::shared_ptr<const check::GraphSource> source;
  // What checking asked about stored data, by serialized handle.
  std::map<std::string, Layout> layouts;

  void ToMessage(state::Graph& message) const;
  static absl::StatusOr<GraphOrigin> FromMessage(const state::Graph& message);

  absl::StatusOr<check::CheckedGraph> Check(int device_count) const;
};

}  // namespace weft::api
