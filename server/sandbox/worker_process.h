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

// A worker process, which is confined if the sandbox has started. A confined worker starts without
// a tenant, and can read only its own directory, into which Admit links its tenant's code. Its
// output goes to the log, and it is killed if it takes too much memory or too many threads.
class WorkerProcess {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn(Subprocess::Options options);
  ~WorkerProcess();

  Subprocess& process() { return *process_; }

  // Gives the worker to the tenant that owns this cache, along with what the CUDA driver compiled
  // for that tenant's earlier workers.
  void Assign(const std::filesystem::path& cache_directory);

  // Lets the worker read these files, and changes each path to the one by which it can.
  void Admit(IdVector<KernelId, KernelCode>& code);

  // If the worker was killed for exceeding a limit, says which. Otherwise it is empty.
  std::string broken_limit() const;

 private:
  class Watchdog;

  WorkerProcess();

  // The process is destroyed first, so that the watchdog can still log its last output.
  std::unique_ptr<WorkerDirectory> directory_;
  std::unique_ptr<Watchdog> watchdog_;
  std::optional<Subprocess> process_;
};

}  // namespace weft
