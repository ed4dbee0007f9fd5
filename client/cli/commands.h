#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/context.h"

namespace weft::client {

struct RunFlags {
  std::string job;
  std::vector<std::string> parameters;  // NAME=VALUE
  std::vector<std::string> data_files;  // NAME=FILE
  std::string out;
  bool check = false;
  std::vector<std::string> disabled_passes;
  double deadline_seconds = 0;
};

struct DataFlags {
  std::string name;
  std::string file;
  std::string dtype;
  std::vector<int64_t> tile;
};

ExitCode RunJob(Context& context, const RunFlags& flags);

// The rest need the daemon at once, but for PutData, which first reads its file.
ExitCode PutData(Context& context, const DataFlags& flags);
absl::Status GetData(Connection& connection, const DataFlags& flags);
absl::Status ListData(Connection& connection, bool json);
absl::Status ShowStatus(Connection& connection, bool json);

}  // namespace weft::client
