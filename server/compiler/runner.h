#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <semaphore>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/compiler/cache.h"
#include "server/protocol/toolchain.h"

namespace weft {

// What NVRTC compiles for, on behalf of a GPU.
struct CudaTarget {
  int architecture = 0;
  // A cubin runs only on its own generation. For a later one the driver compiles the PTX.
  bool as_ptx = false;
};

// Runs weft-compile under limits on time and memory. It is thread-safe, and runs only as many
// builds at once as there are cores and memory for.
class CompileRunner {
 public:
  struct Outcome {
    bool succeeded;  // If not, the source is at fault.
    std::string log;
  };

  CompileRunner(const std::filesystem::path& program, absl::Duration time_limit,
                const FileCache& cache);

  // A digest of all that the toolchain's output depends on, apart from the source.
  absl::StatusOr<std::string> Identity(Toolchain toolchain);

  // The GPU's own architecture or, if NVRTC is older than the GPU, the latest that it knows.
  absl::StatusOr<CudaTarget> NvrtcTarget(int gpu_architecture);

  // Compiles the unit in `directory`, blocking until done. An error in the source is an Outcome; an
  // error status means that the compiler itself failed, ran out of time or was stopped.
  absl::StatusOr<Outcome> Build(Toolchain toolchain, const std::filesystem::path& directory,
                                std::vector<std::string> flags, absl::Time deadline);

  // Runs `weft-compile rewrite` or `summarise` in `directory`, in the same way.
  absl::Status ReadPtx(std::string_view command, const std::filesystem::path& directory,
                       std::vector<std::string> flags, absl::Time deadline);

  // Runs `weft-compile instrument` in `directory`, in the same way.
  absl::StatusOr<Outcome> Instrument(const std::filesystem::path& directory,
                                     std::vector<std::string> flags, absl::Time deadline) {
    return RunInTurn("instrument", Toolchain::kNvrtc, directory, std::move(flags), deadline);
  }

  // Runs `weft-compile translate` in `directory`, in the same way.
  absl::StatusOr<Outcome> Translate(const std::filesystem::path& directory, absl::Time deadline);

  void Stop() { stopped_ = true; }
  absl::Status CheckNotStopped() const;

 private:
  // Waits for a free slot first.
  absl::StatusOr<Outcome> RunInTurn(std::string_view command, Toolchain toolchain,
                                    const std::filesystem::path& directory,
                                    std::vector<std::string> flags, absl::Time deadline);
  absl::StatusOr<Outcome> Run(std::string_view command, Toolchain toolchain,
                              const std::filesystem::path& directory,
                              std::vector<std::string> flags, absl::Time deadline);

  const std::filesystem::path program_;
  const absl::Duration time_limit_;
  const FileCache& cache_;
  std::counting_semaphore<> slots_;
  std::atomic<bool> stopped_ = false;

  absl::Mutex mutex_;
  std::array<std::string, std::size(kToolchainNames)> identities_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> translation_flags_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> nvrtc_architectures_ ABSL_GUARDED_BY(mutex_);
};

class FrontEnd;

// What each part of one graph's compilation works with.
struct CompileTools {
  int cuda_architecture = 0;  // The GPU's; 0 if the devices are CPUs.
  CompileRunner& runner;
  FileCache& cache;
  absl::Time deadline;
  FrontEnd& front_end;
};

}  // namespace weft
