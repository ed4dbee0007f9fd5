#include "server/compiler/runner.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/digest.h"
#include "base/memory_limit.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "core/graph/error.h"
#include "server/compiler/files.h"
#include "server/compiler/prelude.h"
#include "server/sandbox/sandbox.h"

namespace weft {
namespace {

constexpr rlim_t kFileBytes = rlim_t{256} << 20;
constexpr absl::Duration kStopLatency = absl::Milliseconds(50);

std::vector<int> ArchitecturesIn(std::string_view identity) {
  const std::pair<std::string_view, std::string_view> halves =
      absl::StrSplit(identity, kArchitecturesMark);
  std::vector<int> architectures;
  for (const std::string_view word : absl::StrSplit(halves.second, ' ')) {
    if (int number = 0; absl::SimpleAtoi(word, &number)) architectures.push_back(number);
  }
  return architectures;
}

}  // namespace

CompileRunner::CompileRunner(const std::filesystem::path& program, absl::Duration time_limit,
                             const FileCache& cache)
    : program_(std::filesystem::absolute(program)),
      time_limit_(time_limit),
      cache_(cache),
      slots_(std::min<int>(std::max(2U, std::thread::hardware_concurrency()),
                           HostMemory::Get().compilers)) {}

absl::Status CompileRunner::CheckNotStopped() const {
  return stopped_ ? absl::UnavailableError("the daemon is stopping") : absl::OkStatus();
}

absl::StatusOr<std::string> CompileRunner::Identity(Toolchain toolchain) {
  const absl::MutexLock lock(mutex_);
  std::string& identity = identities_[std::to_underlying(toolchain)];
  if (!identity.empty()) return identity;
  WEFT_ASSIGN_OR_RETURN(const auto scratch, cache_.MakeScratch());
  WEFT_ASSIGN_OR_RETURN(const Outcome outcome,
                        Run("identify", toolchain, scratch->path(), {}, absl::InfiniteFuture()));
  if (!outcome.succeeded) {
    return absl::FailedPreconditionError(
        absl::StrCat("the compiler doesn't work: ", absl::StripAsciiWhitespace(outcome.log)));
  }
  std::vector<std::string_view> parts = {outcome.log};
  for (const EmbeddedFile& file : PreludeFiles()) parts.push_back(file.content);
  if (toolchain == Toolchain::kNvrtc) nvrtc_architectures_ = ArchitecturesIn(outcome.log);
  if (outcome.log.ends_with(kLimitRangeAnalysis)) translation_flags_ = {kLimitRangeAnalysis};
  return identity = Digest(parts);
}

absl::StatusOr<CudaTarget> CompileRunner::NvrtcTarget(int gpu_architecture) {
  WEFT_RETURN_IF_ERROR(Identity(Toolchain::kNvrtc).status());
  const absl::MutexLock lock(mutex_);
  int latest = 0;
  for (const int known : nvrtc_architectures_) {
    // A Tegra's binaries run on nothing else.
    const bool is_another_tegra = (known == 87 || known == 101) && known != gpu_architecture;
    if (known <= gpu_architecture && !is_another_tegra) latest = std::max(latest, known);
  }
  if (latest != 0) return CudaTarget{latest, latest / 10 != gpu_architecture / 10};
  return absl::FailedPreconditionError(absl::StrCat(
      "NVRTC no longer compiles for this GPU, of compute capability ", gpu_architecture / 10, ".",
      gpu_architecture % 10, "\n  set WEFT_CUDA_HOME for weftd to an older CUDA Toolkit"));
}

absl::StatusOr<CompileRunner::Outcome> CompileRunner::Build(Toolchain toolchain,
                                                            const std::filesystem::path& directory,
                                                            std::vector<std::string> flags,
                                                            absl::Time deadline) {
  return RunInTurn("build", toolchain, directory, std::move(flags), deadline);
}

absl::Status CompileRunner::ReadPtx(std::string_view command,
                                    const std::filesystem::path& directory,
                                    std::vector<std::string> flags, absl::Time deadline) {
  WEFT_ASSIGN_OR_RETURN(const Outcome outcome, RunInTurn(command, Toolchain::kNvrtc, directory,
                                                         std::move(flags), deadline));
  return outcome.succeeded ? absl::OkStatus() : absl::InternalError(outcome.log);
}

absl::StatusOr<CompileRunner::Outcome> CompileRunner::Translate(
    const std::filesystem::path& directory, absl::Time deadline) {
  WEFT_RETURN_IF_ERROR(Identity(Toolchain::kHost).status());
  absl::ReleasableMutexLock lock(mutex_);
  std::vector<std::string> flags = translation_flags_;
  lock.Release();
  return RunInTurn("translate", Toolchain::kHost, directory, std::move(flags), deadline);
}

absl::StatusOr<CompileRunner::Outcome> CompileRunner::RunInTurn(
    std::string_view command, Toolchain toolchain, const std::filesystem::path& directory,
    std::vector<std::string> flags, absl::Time deadline) {
  slots_.acquire();
  const absl::Cleanup release = [&] { slots_.release(); };
  return Run(command, toolchain, directory, std::move(flags), deadline);
}

absl::StatusOr<CompileRunner::Outcome> CompileRunner::Run(std::string_view command,
                                                          Toolchain toolchain,
                                                          const std::filesystem::path& directory,
                                                          std::vector<std::string> flags,
                                                          absl::Time deadline) {
  WEFT_RETURN_IF_ERROR(CheckNotStopped());
  const std::filesystem::path log_path = directory / "log.txt";
  const UniqueFd log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!log.valid()) return absl::ErrnoToStatus(errno, "writing " + log_path.string());
  flags.insert(flags.begin(), {program_.string(), std::string(command),
                               std::string(kToolchainNames[std::to_underlying(toolchain)])});
  const uint64_t memory_bytes = HostMemory::Get().compiler;
  Subprocess::Options options = {
      .argv = std::move(flags),
      .output = log.get(),
      .errors = log.get(),
      .directory = directory,
      .limits = {{RLIMIT_AS, memory_bytes}, {RLIMIT_FSIZE, kFileBytes}, {RLIMIT_CORE, 0}}};
  AskToEnterSandbox(options);
  WEFT_ASSIGN_OR_RETURN(Subprocess process, Subprocess::Spawn(options));
  const absl::Time limit = absl::Now() + time_limit_;
  std::optional<Subprocess::Exit> exit;
  while (!(exit = process.WaitFor(std::min({kStopLatency, time_limit_, deadline - absl::Now()})))) {
    WEFT_RETURN_IF_ERROR(CheckNotStopped());
    if (absl::Now() >= deadline) return absl::DeadlineExceededError("compiling ran out of time");
    if (absl::Now() >= limit) {
      return absl::ResourceExhaustedError(absl::StrCat("compiling took more than its limit of ",
                                                       absl::FormatDuration(time_limit_)));
    }
  }
  if (exit->signal != 0) {
    return absl::ResourceExhaustedError(absl::StrCat("the compiler was ", exit->Describe(),
                                                     "; it may use ", memory_bytes >> 20,
                                                     " MiB of memory"));
  }
  WEFT_ASSIGN_OR_RETURN(std::string text, ReadWholeFile(log_path));
  if (!exit->ok() && exit->code != kSourceRefused) {
    return absl::FailedPreconditionError(absl::StripAsciiWhitespace(text));
  }
  return Outcome{exit->ok(), std::move(text)};
}

}  // namespace weft
