#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/subprocess.h"
#include "server/protocol/code.h"

namespace weft {

class WorkerDirectory;

// A worker, in the sandbox if that has started. It needs no tenant to start: it can read no cache,
// only a directory of its own, into which Admit() links its tenant's code. What it prints is
// relayed to the log, and it is killed if it takes too much memory or too many
// threads.
class WorkerProcess {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn(Subprocess::Options options);
  ~WorkerProcess();

  Subprocess& process() { return *process_; }

  // Gives it to the tenant whose cache this is, with what the CUDA driver compiled for that
  // tenant's earlier workers.
  void Assign(const std::filesystem::path& cache_directory);

  // Lets the worker read these files, and changes each path to the one by which it can.
  void Admit(IdVector<KernelId, KernelCode>& code);

  // Why it was killed, if for a limit; else empty.
  std::string broken_limit() const;

 private:
  class Watchdog;

  WorkerProcess();

  // The process goes first, and the warden relays its last words.
  std::unique_ptr<WorkerDirectory> directory_;
  std::unique_ptr<Watchdog> watchdog_;
  std::optional<Subprocess> process_;
};

}  // namespace weft
