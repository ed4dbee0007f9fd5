#pragma once

#include <sys/resource.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace weft {

// A child process, leading a process group of its own. The child is killed when this object is
// destroyed, and when this process dies. Any thread may spawn one; one thread at a time may use it.
class Subprocess {
 public:
  // The number that the first of Options::inherited has in the child.
  static constexpr int kFirstInherited = 3;

  // Descriptors are borrowed for the call. The child gets no others, and reads /dev/null.
  struct Options {
    std::vector<std::string> argv;  // argv[0] is looked for on PATH unless it has a slash.
    std::vector<int> inherited;
    int output = STDOUT_FILENO;
    int errors = STDERR_FILENO;
    std::vector<std::string> environment;        // NAME=VALUE, over this process's.
    std::string directory;                       // Empty for this process's.
    std::vector<std::pair<int, rlim_t>> limits;  // As for setrlimit.
    bool inherit_environment = true;
  };

  struct Exit {
    int code = 0;
    int signal = 0;

    bool ok() const { return code == 0 && signal == 0; }
    std::string Describe() const;  // "exited with code 1", "killed by SIGSEGV"
  };

  static absl::StatusOr<Subprocess> Spawn(const Options& options);

  Subprocess(Subprocess&&) = default;
  Subprocess& operator=(Subprocess&& other) noexcept;
  ~Subprocess();

  int pid() const { return pid_; }
  // Becomes readable when the child has ended.
  int pidfd() const { return pidfd_.get(); }

  // Kills the child's whole group, and doesn't wait.
  void Kill();
  Exit Wait();
  std::optional<Exit> WaitFor(absl::Duration limit);

 private:
  Subprocess(int pid, UniqueFd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}

  int pid_;
  UniqueFd pidfd_;
  std::optional<Exit> exit_;
};

// Reaps the ended processes that this one has adopted, as a container's first process adopts all
// orphans. The status of a Subprocess is never taken. Only the main thread may call this.
void ReapOrphans();

// Returns a name such as "SIGSEGV". This is safe in a signal handler.
const char* SignalName(int signal);

}  // namespace weft
