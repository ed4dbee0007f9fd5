// Validates a client's Graph message, and turns it into the Graph that the planner takes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "weft/v1/graph.pb.h"

namespace weft::check {

// These limits apply once child graphs are inlined.
constexpr uint32_t kMaxChildDepth = 16;
constexpr uint64_t kMaxGraphItems = 1 << 23;            // Tasks and declarations.
constexpr uint64_t kMaxGraphBytes = uint64_t{1} << 31;  // As sent, without values and modules.
constexpr uint64_t kMaxGraphPieces = 1 << 23;

// A graph as it was sent, with all that it names by id: enough to inline it in another.
struct GraphSource {
  struct Size {
    uint64_t items = 0;
    uint64_t bytes = 0;
    uint32_t depth = 0;
  };

  v1::Graph message;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Module>> modules;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const GraphSource>> graphs;
  Size inlined;
};

// Looks up the devices, data, modules and graphs that a graph may refer to.
class Catalog {
 public:
  virtual ~Catalog() = default;

  virtual int DeviceCount() const = 0;
  virtual absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const = 0;
  virtual bool IsFrozen(const v1::DataHandle&) const { return false; }
  // Null for an unknown id.
  virtual std::shared_ptr<const Module> FindModule(uint64_t id) const = 0;
  virtual std::shared_ptr<const GraphSource> FindGraph(uint64_t id) const = 0;
};

// The names and defaults by which a run refers to a graph. They are not part of its structure.
struct GraphInterface {
  // The data that the graph itself declares: an array or a token, or a bundle's members.
  struct Data {
    enum class Kind : uint8_t { kArray, kToken, kBundle };

    Kind kind = Kind::kArray;
    std::vector<VariableId> variables;
  };
  struct Stored {
    VariableId variable{};
    v1::DataHandle handle;
    bool initial_value = false;  // For `copy_of`.
  };

  absl::flat_hash_map<std::string, Data> data;
  std::vector<Stored> stored;
  std::vector<VariableId> outputs;

  absl::flat_hash_map<std::string, ParameterId> parameters;
  std::string defaults;               // kParameterBytes for each parameter.
  std::vector<ParameterId> required;  // Parameters with no default.
  std::vector<ParameterId> counts;    // Parameters that count a loop's passes.

  // Returns the variables that the named outputs stand for, without duplicates.
  absl::StatusOr<std::vector<VariableId>> FindOutputs(
      const google::protobuf::RepeatedPtrField<std::string>& names) const;
};

struct CheckedGraph {
  struct Values {
    VariableId variable{};
    const v1::Data* data = nullptr;  // Within `source`. Uses of one child graph share it.
  };

  Graph graph;
  GraphInterface interface;
  std::vector<Values> values;
  std::shared_ptr<const GraphSource> source;
};

// Takes time in proportion to the inlined graph.
absl::StatusOr<CheckedGraph> CheckGraph(v1::Graph message, const Catalog& catalog);

}  // namespace weft::check
