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

  // Looks up stored data. It is called only if the file needs the data's shape.
  std::function<absl::StatusOr<v1::DataInfo>(const std::string& name)> inspect;
  // Keeps a large value for as long as the graph is used. It is called only once the whole file
  // has proved good. Without it every value goes in the graph.
  std::function<absl::StatusOr<v1::DataInfo>(Array value)> upload;
};

// An error in a file is kInvalidArgument, and ErrorOf() gives its location. A failure of `inspect`
// or `upload` keeps its code.
absl::StatusOr<v1::Graph> LoadJobFile(const std::string& file, const LoadOptions& options = {});
absl::StatusOr<v1::Graph> LoadJobText(std::string_view text, const std::string& file,
                                      const LoadOptions& options = {});

// Reads a module's file, and the headers that the file includes from its own directory.
absl::StatusOr<v1::Module> LoadModuleFile(const std::string& file);

// Visits the data of the graph, and that of its children at any depth.
void ForEachData(v1::Graph& graph, const std::function<void(v1::Data&)>& visit);
// Returns `cause` as an error located at the declaration of `data`.
absl::Status BlameData(const v1::Data& data, const absl::Status& cause);

}  // namespace weft::client
