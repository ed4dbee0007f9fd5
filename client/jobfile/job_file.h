// Turns a job file, YAML or JSON, into a graph. docs/users/job-files.md is the reference.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/transport/array.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

inline constexpr uint64_t kMaxJobFileBytes = 32 << 20;
inline constexpr uint64_t kMaxGraphBytes = 240 << 20;

struct LoadOptions {
  std::map<std::string, std::string> parameters;  // New values of parameters and sizes, as text.
  std::map<std::string, std::string> data_files;  // New sources of data.
  std::filesystem::path directory;                // Where relative paths start.

  // Asked for stored data, and only if the file needs its shape.
  std::function<absl::StatusOr<v1::DataInfo>(const std::string& name)> inspect;
  // Keeps a large value for as long as the graph is used. It is called only once the whole file
  // has proved good. Without it every value goes in the graph.
  std::function<absl::StatusOr<v1::DataInfo>(Array value)> upload;
};

// A fault in a file is kInvalidArgument, and ErrorOf() gives its place. A failure of `inspect` or
// `upload` keeps its code.
absl::StatusOr<v1::Graph> LoadJobFile(const std::string& file, const LoadOptions& options = {});
absl::StatusOr<v1::Graph> LoadJobText(std::string_view text, const std::string& file,
                                      const LoadOptions& options = {});

// A module's file, with the headers that it includes from beside it.
absl::StatusOr<v1::Module> LoadModuleFile(const std::string& file);

// Of the graph, and of its children at any depth.
void ForEachData(v1::Graph& graph, const std::function<void(v1::Data&)>& visit);
// `cause`, as a fault at the declaration of `data`.
absl::Status BlameData(const v1::Data& data, const absl::Status& cause);

}  // namespace weft::client
