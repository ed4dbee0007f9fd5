// What a job file and its child graphs share while they load.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/formats/file.h"
#include "client/jobfile/document.h"
#include "client/jobfile/job_file.h"

namespace weft::client {

// What is said of a graph from outside its file: by flags, or by the task that uses it.
struct Overrides {
  std::map<std::string, int64_t> sizes;
  std::map<std::string, std::string> parameters;  // Or sizes.
  std::map<std::string, std::string> data_files;
  std::map<std::string, v1::Layout> bound;
};

class Loading {
 public:
  explicit Loading(const LoadOptions& options) : options_(options) {}

  v1::Graph LoadRoot(std::string_view text, const File& file);
  const v1::Graph& LoadChild(const Node& name, const File& file, const Overrides& overrides);

  // Makes `value` what `data` starts with: in the graph if it is small, else by an upload later.
  void SetValue(Array value, v1::Data& data);
  v1::Layout Inspect(const Node& stored_name);

  // Each refuses a job that passes a limit.
  void ExpectTasks(const Node& at, uint64_t tasks) const;
  void CountTasks(const Node& at, uint64_t tasks);
  void CountBytes(const Node& at, uint64_t bytes);
  void CountPasses(const Node& at, uint64_t passes);

 private:
  struct Child {
    v1::Graph graph;
    uint64_t tasks = 0;
    uint64_t bytes = 0;
  };
  struct LargeValue {
    Array value;
    std::optional<uint64_t> id;
  };

  v1::Graph LoadGraph(std::string_view text, const File& file, const Overrides& overrides);
  void Upload(v1::Graph& graph);
  void Upload(google::protobuf::RepeatedPtrField<v1::Task>& tasks);

  const LoadOptions& options_;
  std::vector<std::filesystem::path> open_files_;
  std::map<std::string, Child> children_;
  std::vector<LargeValue> large_values_;  // Until they are uploaded, copy_of has their index.
  uint64_t inline_bytes_ = 0;
  uint64_t tasks_ = 0;
  uint64_t bytes_ = 0;
  uint64_t passes_ = 0;
};

}  // namespace weft::client
