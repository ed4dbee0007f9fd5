#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "client/transport/temp_directory.h"

namespace weft::client {

// Where one of Weft's programs is: in WEFT_PROGRAM_DIR, else beside the running one.
std::filesystem::path ProgramPath(std::string_view name);

// A private weftd. It ends with this object, or with this process however that ends. What it
// prints goes to this process's stderr.
class LocalDaemon {
 public:
  struct Options {  // What is empty is left to weftd.
    std::string devices;
    std::string device_memory;
    std::string state_dir;
    std::vector<std::string> flags;
    std::filesystem::path program;  // By default ProgramPath("weftd").
  };

  // Returns once the daemon is serving. kInvalidArgument means that weftd refused the options.
  static absl::StatusOr<std::unique_ptr<LocalDaemon>> Start(const Options& options);
  ~LocalDaemon();

  // Stops the daemon, and waits for as long as the daemon takes to save its data. Fails unless the
  // exit code is 0. Later calls do nothing.
  absl::Status Stop();

  std::string address() const;
  pid_t pid() const { return pid_; }

 private:
  struct SocketPair {
    UniqueFd ours;
    UniqueFd theirs;
  };

  explicit LocalDaemon(TempDirectory directory) : directory_(std::move(directory)) {}
  absl::Status Spawn(const Options& options);
  absl::Status WaitUntilServing();

  TempDirectory directory_;
  SocketPair lifeline_;
  SocketPair log_;
  pid_t pid_ = 0;
  bool keeps_state_ = false;
  std::thread relay_;
};

}  // namespace weft::client
