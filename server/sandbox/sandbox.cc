#include "server/sandbox/sandbox.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "server/sandbox/enter.h"
#include "server/sandbox/worker_directory.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

struct Settings {
  fs::path workers_directory;
  std::string hidden;
};

std::optional<Settings>& TheSettings() {
  static auto& settings = *new std::optional<Settings>;
  return settings;
}

// Other variables may hold secrets.
bool IsPassedOn(std::string_view variable) {
  constexpr std::string_view kStarts[] = {"PATH=",
                                          "LD_LIBRARY_PATH=",
                                          "WEFT_CXX=",
                                          "WEFT_CUDA_HOME=",
                                          "WEFT_CUDA_LIBRARIES=",
                                          "WEFT_NVRTC_HOME=",
                                          "WEFT_SANDBOX_READ=",
                                          "WEFT_SANITIZER_REPORTS=",
                                          "CUDA_",
                                          "CUBLAS_",
                                          "CUFFT_",
                                          "CUSOLVER",
                                          "CUSPARSE_",
                                          "NVCC_",
                                          "OPENBLAS_",
                                          "TBB_",
                                          "WEFT_SPIN_US="};
  // CUBLAS_EMULAT* would override the precision that library calls ask for.
  return !variable.starts_with("CUDA_CACHE_") && !variable.starts_with("CUBLAS_EMULAT") &&
         std::ranges::any_of(kStarts, [&](auto start) { return variable.starts_with(start); });
}

}  // namespace

absl::Status StartSandbox(const fs::path& state_directory,
                          const std::vector<fs::path>& private_files) {
  prctl(PR_SET_DUMPABLE, 0);
  if (const char* choice = std::getenv("WEFT_SANDBOX");
      choice != nullptr && std::string_view(choice) == "off") {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     "the sandbox is turned off by WEFT_SANDBOX=off", "start weftd without it");
  }
  WEFT_RETURN_IF_ERROR(ProbeSandbox());

  Settings settings = {.workers_directory = fs::absolute(state_directory) / "workers",
                       .hidden = fs::absolute(state_directory)};
  for (const fs::path& file : private_files) {
    if (!file.empty()) absl::StrAppend(&settings.hidden, "\n", fs::absolute(file).string());
  }
  WorkerDirectory::RemoveAbandoned(settings.workers_directory);
  TheSettings() = std::move(settings);
  return absl::OkStatus();
}

std::optional<fs::path> WorkersDirectory() {
  return TheSettings().transform(
      [](const Settings& settings) { return settings.workers_directory; });
}

void AskToEnterSandbox(Subprocess::Options& options) {
  const std::optional<Settings>& settings = TheSettings();
  if (!settings) return;
  options.inherit_environment = false;
  // `c++` may be ccache, whose cache is outside the sandbox.
  options.environment.insert(
      options.environment.end(),
      {absl::StrCat(kConfineVariable, "=", settings->hidden), "CCACHE_DISABLE=1"});
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (IsPassedOn(*variable)) options.environment.emplace_back(*variable);
  }
  options.limits.emplace_back(RLIMIT_CORE, 0);
}

}  // namespace weft
