#include "server/sandbox/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <ranges>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "core/graph/error.h"
#include "server/sandbox/enter.h"
#include "server/sandbox/sandbox.h"
#include "server/sandbox/worker_directory.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kAuditPeriod = absl::Milliseconds(100);
constexpr size_t kLogBytesInAPeriod = 64 << 10;
constexpr uint64_t kAuditsBetweenThoseOfDisk = 20;

uint64_t Setting(const char* variable, uint64_t otherwise) {
  uint64_t chosen = 0;
  const char* text = std::getenv(variable);
  return text != nullptr && absl::SimpleAtoi(text, &chosen) ? chosen : otherwise;
}

// On the CPU each plan instance is a thread, and each job that awaits an event has a plan instance.
uint64_t MostThreads() { return Setting("WEFT_WORKER_THREADS", 16384); }

// Limits a worker's private memory. The slabs that it maps count against its tenant's quotas.
uint64_t MostMebibytes() {
  const HostMemory& host = HostMemory::Get();
  return Setting("WEFT_WORKER_MEMORY_MIB", std::min(host.total / 2, host.workers) >> 20);
}

// What each worker took at its last audit, since all of them together have a limit too.
class WorkersMemory {
 public:
  static WorkersMemory& Get() {
    static WorkersMemory& memory = *new WorkersMemory;
    return memory;
  }

  // Raising the limit for one worker also raises the limit for all workers together.
  static uint64_t MostTogether() {
    return std::max(HostMemory::Get().workers >> 20, MostMebibytes());
  }

  // Returns true if the workers together take too much, and this one takes the most.
  bool IsToBlame(int pid, uint64_t mebibytes) {
    const absl::MutexLock lock(mutex_);
    mebibytes_[pid] = mebibytes;
    const auto all = std::views::values(mebibytes_);
    const bool blamed = std::ranges::fold_left(all, uint64_t{0}, std::plus()) > MostTogether() &&
                        mebibytes == std::ranges::max(all);
    // This worker's memory will soon be free, so forget it, or a second worker would be killed too.
    if (blamed) mebibytes_.erase(pid);
    return blamed;
  }

  void Forget(int pid) {
    const absl::MutexLock lock(mutex_);
    mebibytes_.erase(pid);
  }

 private:
  absl::Mutex mutex_;
  std::map<int, uint64_t> mebibytes_ ABSL_GUARDED_BY(mutex_);
};

// No rlimit would do: RLIMIT_NPROC counts a user's threads and spares root, and the limits on
// memory count address space, of which the CUDA driver and the fibers' stacks reserve far more than
// they use.
std::string BrokenLimit(int pid) {
  uint64_t threads = 0;
  uint64_t kibibytes = 0;
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string line; std::getline(status, line);) {
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    uint64_t number = 0;
    if (words.size() < 2 || !absl::SimpleAtoi(words[1], &number)) continue;
    if (words[0] == "Threads:") threads = number;
    if (words[0] == "RssAnon:" || words[0] == "VmSwap:") kibibytes += number;
  }
  if (threads > MostThreads()) {
    return absl::StrCat("it had ", threads, " threads, and a worker may have ", MostThreads());
  }
  if (kibibytes >> 10 > MostMebibytes()) {
    return absl::StrCat("it took ", kibibytes >> 10,
                        " MiB of memory beside its data, and a worker ", "may take ",
                        MostMebibytes(), " MiB");
  }
  if (WorkersMemory::Get().IsToBlame(pid, kibibytes >> 10)) {
    return absl::StrCat("it took ", kibibytes >> 10,
                        " MiB of memory beside its data, the most of any worker, and all together "
                        "may take ",
                        WorkersMemory::MostTogether(), " MiB");
  }
  return "";
}

}  // namespace

// Enforces a worker's limits, and copies its output to the log. If the worker had weftd's stderr
// instead, it could read weftd's terminal or pipe, or truncate its log.
class WorkerProcess::Watchdog {
 public:
  Watchdog(const Subprocess& worker, const WorkerDirectory& directory, UniqueFd output)
      : directory_(directory),
        pid_(worker.pid()),
        pidfd_(fcntl(worker.pidfd(), F_DUPFD_CLOEXEC, 0)),
        output_(std::move(output)),
        thread_([this] { Watch(); }) {}

  std::string broken_limit() const {
    const absl::MutexLock lock(mutex_);
    return broken_limit_;
  }

 private:
  void Watch() {
    pollfd fds[] = {{pidfd_.get(), POLLIN}, {output_.get(), POLLIN}};
    uint64_t audits = 0;
    for (absl::Time next_audit = absl::Now() + kAuditPeriod; fds[0].revents == 0;) {
      poll(fds, std::size(fds), static_cast<int>(absl::ToInt64Milliseconds(kAuditPeriod)));
      if (fds[1].revents != 0 && !Relay()) fds[1].fd = -1;
      if (absl::Now() < next_audit) continue;
      next_audit = absl::Now() + kAuditPeriod;
      log_bytes_left_ = kLogBytesInAPeriod;
      std::string broken = BrokenLimit(pid_);
      if (++audits % kAuditsBetweenThoseOfDisk == 0 && directory_.IsOverfull()) {
        broken = "it overfilled the CUDA driver's cache on disk";
      }
      if (!broken.empty()) {
        const absl::MutexLock lock(mutex_);
        if (broken_limit_.empty()) broken_limit_ = std::move(broken);
        syscall(SYS_pidfd_send_signal, pidfd_.get(), SIGKILL, nullptr, 0);
      }
    }
    WorkersMemory::Get().Forget(pid_);
  }

  // Returns false once the worker's output has closed.
  bool Relay() {
    std::string text(kLogBytesInAPeriod, '\0');
    const ssize_t count = read(output_.get(), text.data(), text.size());
    if (count <= 0) return false;
    text.resize(std::min<size_t>(count, log_bytes_left_));
    log_bytes_left_ -= text.size();
    if (!text.empty()) Log(LogLevel::kWarning, "worker_output", {{"worker", pid_}, {"text", text}});
    return true;
  }

  const WorkerDirectory& directory_;
  const int pid_;
  const UniqueFd pidfd_;
  const UniqueFd output_;
  size_t log_bytes_left_ = kLogBytesInAPeriod;
  mutable absl::Mutex mutex_;
  std::string broken_limit_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;  // Ends with the worker.
};

WorkerProcess::WorkerProcess() = default;
WorkerProcess::~WorkerProcess() = default;

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Spawn(Subprocess::Options options) {
  std::unique_ptr<WorkerProcess> worker(new WorkerProcess);
  const std::optional<fs::path> parent = WorkersDirectory();
  if (!parent) {
    WEFT_ASSIGN_OR_RETURN(worker->process_, Subprocess::Spawn(options));
    return worker;
  }
  WEFT_ASSIGN_OR_RETURN(worker->directory_, WorkerDirectory::Make(*parent));
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "can't make a socket for a worker's output");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  for (int* stream : {&options.output, &options.errors}) {
    if (*stream == STDOUT_FILENO || *stream == STDERR_FILENO) *stream = theirs.get();
  }
  options.directory = worker->directory_->path();
  options.environment.insert(
      options.environment.end(),
      {absl::StrCat("CUDA_CACHE_PATH=", (worker->directory_->path() / kDriverCache).string()),
       absl::StrCat("CUDA_CACHE_MAXSIZE=", WorkerDirectory::kDriverCacheBytes)});
  AskToEnterSandbox(options);
  WEFT_ASSIGN_OR_RETURN(worker->process_, Subprocess::Spawn(options));
  worker->watchdog_ =
      std::make_unique<Watchdog>(*worker->process_, *worker->directory_, std::move(ours));
  return worker;
}

void WorkerProcess::Assign(const fs::path& cache_directory) {
  if (directory_ && !cache_directory.empty())
    directory_->KeepDriverCacheIn(cache_directory / kDriverCache);
}

void WorkerProcess::Admit(IdVector<KernelId, KernelCode>& code) {
  if (!directory_) return;
  for (KernelCode& kernel : code) {
    for (TargetCode* target : {&kernel.cpu, &kernel.cuda}) {
      // Every member is named, so that a new kind of entry can't be forgotten here.
      auto& [plain, batched, symbols, chained] = *target;
      for (EntryPoint* entry : {&plain, &batched, &chained}) directory_->Admit(entry->path);
    }
  }
}

std::string WorkerProcess::broken_limit() const {
  return watchdog_ ? watchdog_->broken_limit() : "";
}

}  // namespace weft
