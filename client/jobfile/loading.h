// What a job file and its child graphs share while they load.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/formats/file.h"
#include "client/jobfile/document.h"
#include "client/jobfile/job_file.h"

namespace weft::client {

// Settings that come from outside a graph's file: from flags, or from the task that uses the graph.
struct Overrides {
  std::map<std::string, int64_t> sizes;
  std::map<std::string, std::string> parameters;  // Or sizes.
  std::map<std::string, std::string> data_files;
  std::map<std::string, v1::Layout> bound;
};

// The size of a job once its `for` loops are expanded.
struct Amount {
  uint64_t tasks = 0;
  uint64_t bytes = 0;
  uint64_t passes = 0;  // Iterations of `for` loops.

  Amount operator-(const Amount& other) const {
    return {tasks - other.tasks, bytes - other.bytes, passes - other.passes};
  }
};

// Loads a job in two phases. The first reads declarations and only counts tasks, so that a job that
// is too large is refused before the second expands any of it.
class Loading {
 public:
  explicit Loading(const LoadOptions& options);
  ~Loading();

  v1::Graph LoadRoot(std::string_view text, const File& file);
  // In the first phase, the graph that this returns has no tasks.
  const v1::Graph& LoadChild(const Node& name, const File& file, const Overrides& overrides);

  // Makes `value` what `data` starts with: in the graph if it is small, else by an upload later.
  void SetValue(Array value, v1::Data& data);
  v1::Layout Inspect(const Node& stored_name);

  // These refuse a job that passes a limit.
  void Count(const Node& at, const Amount& more, uint64_t times = 1);
  void CountBytes(const Node& at, uint64_t bytes) { Count(at, {.bytes = bytes}); }
  const Amount& amount() const { return amount_; }

 private:
  struct Unit;
  struct LargeValue {
    Array value;
    std::optional<uint64_t> id;
  };

  void Survey(Unit& unit, const Document& document);
  void WriteOut(Unit& unit);
  void Upload(v1::Data& data);

  const LoadOptions& options_;
  bool counting_ = true;
  Amount amount_;  // So far in this phase.
  std::vector<std::filesystem::path> open_files_;
  std::map<std::string, Document> documents_;              // Children's, by file name.
  std::map<std::string, std::unique_ptr<Unit>> children_;  // By file and overrides.
  std::vector<LargeValue> large_values_;  // Until they are uploaded, copy_of has their index.
  uint64_t inline_bytes_ = 0;
};

Refusal RefusalOf(const v1::Data& data, const absl::Status& cause);

}  // namespace weft::client
