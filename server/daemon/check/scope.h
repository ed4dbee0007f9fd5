// Resolves the names of one graph, or of one use of a child graph.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "server/daemon/check/builder.h"

namespace weft::check {

constexpr auto kBuiltInOperators =
    std::to_array<std::string_view>({"sum", "product", "min", "max", "and", "or", "xor"});

// What a name of data, or a reference to one of its tiles, stands for.
struct NamedData {
  using Kind = GraphInterface::Data::Kind;
  struct Member {
    std::string_view name;  // Without the bundle's.
    const NamedData* data = nullptr;
  };

  std::string_view name;
  Kind kind = Kind::kArray;
  VariableId variable{};
  std::optional<uint32_t> tile;  // The piece, if it is just one of a tiled variable.
  bool frozen = false;
  // Its stored data is frozen. A run may bind other data, so a task may still declare a change.
  bool frozen_in_store = false;
  std::vector<Member> members;
  std::shared_ptr<const View> view;  // Of the tile, or of the whole array. It may be null.

  // Returns the layout that this name stands for. A tile or a view counts as an array of its own,
  // with the most that each extent can be.
  Layout LayoutIn(const Graph& graph) const;
  // The shape of the array or the tile, whatever the view.
  Extents BaseShape(const Graph& graph) const;
  View ViewIn(const Graph& graph) const { return view ? *view : View::Whole(BaseShape(graph)); }
};

// A parameter, size or loop index.
struct NamedValue {
  struct LoopIndex {
    uint32_t depth = 0;  // The number of loops around its loop.
    int64_t most_passes = INT64_MAX;
    bool has_late_count = false;
  };

  DType dtype = DType::kI64;
  // A string is one constant element. A formula is an i64.
  std::variant<std::string, ParameterId, LoopIndex, FormulaId> source;
};

struct Scope {
  // What a parent gives to a child graph, by the child's names.
  struct Given {
    absl::flat_hash_map<std::string, NamedData> data;
    absl::flat_hash_map<std::string_view, NamedValue> parameters;
  };

  const v1::Graph& message;
  const GraphSource& source;
  uint32_t modules = 0;  // In Graph::scopes.
  absl::node_hash_map<std::string_view, NamedData> data;
  absl::flat_hash_map<std::string_view, NamedValue> values;
  std::vector<std::pair<std::string_view, NamedValue>> loop_indices;  // The outermost first.
  absl::flat_hash_map<std::string_view, const v1::Operator*> operators;
  absl::flat_hash_map<std::string_view, Place> path_places;
  std::vector<VariableId> own_variables;  // The arrays that are neither given nor stored.

  // For each task name and each path so far, the tasks that `after` must wait for.
  absl::flat_hash_map<std::string, std::vector<TaskId>> named_tasks;
  absl::flat_hash_map<std::string, TaskId> path_ends;

  // Returns the innermost value of that name, or null.
  const NamedValue* FindValue(std::string_view name) const;
};

// Checks the graph's declarations, and adds them to `scope`. `given` is null except for a child
// graph.
absl::Status Declare(GraphBuilder& builder, Scope& scope, const Scope::Given* given);

// Parses a place's name. An error has no location, which the caller adds.
absl::StatusOr<Place> ToPlace(std::string_view name, int device_count);

}  // namespace weft::check
