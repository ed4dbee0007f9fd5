#include "server/daemon/machine/spare_workers.h"

#include <csignal>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace weft {
namespace {

// A spare that has lived so long has its context.
constexpr absl::Duration kWarmAge = absl::Seconds(3);
constexpr int kFailuresOfAFault = 2;

}  // namespace

SpareWorkers::SpareWorkers(std::vector<std::string> command, int wanted,
                           absl::AnyInvocable<void()> on_taken)
    : command_(std::move(command)), wanted_(wanted), on_taken_(std::move(on_taken)) {}

absl::StatusOr<FreshWorker> SpareWorkers::Take() {
  on_taken_();
  {
    const absl::MutexLock lock(mutex_);
    ReapDead();
    if (!spares_.empty()) {
      FreshWorker spare = std::move(spares_.front());
      spares_.pop_front();
      return spare;
    }
  }
  return Spawn();
}

bool SpareWorkers::Tend() {
  {
    const absl::MutexLock lock(mutex_);
    ReapDead();
    const bool warm = !spares_.empty() && absl::Now() - spares_.front().started > kWarmAge;
    if (warm) failures_ = 0;
    if (spares_.size() >= wanted_) return wanted_ > 0 && !warm;
  }
  absl::StatusOr<FreshWorker> spare = Spawn();
  const absl::MutexLock lock(mutex_);
  if (spare.ok()) {
    spares_.push_back(*std::move(spare));
  } else {
    ++failures_;
    last_failure_ = spare.status().message();
  }
  return true;
}

std::vector<int> SpareWorkers::Pids() const {
  const absl::MutexLock lock(mutex_);
  std::vector<int> pids;
  for (const std::weak_ptr<const int>& listing : listed_) {
    if (const std::shared_ptr<const int> pid = listing.lock()) pids.push_back(*pid);
  }
  return pids;
}

std::string SpareWorkers::fault() const {
  const absl::MutexLock lock(mutex_);
  return failures_ < kFailuresOfAFault ? "" : absl::StrCat("workers can't start: ", last_failure_);
}

absl::StatusOr<FreshWorker> SpareWorkers::Spawn() try {
  WEFT_ASSIGN_OR_RETURN(auto sockets, MakeSocketPair());
  auto& [ours, theirs] = sockets;
  // What it prints goes to the log, never to whatever reads weftd's output.
  Subprocess::Options options{
      .argv = command_, .inherited = {theirs.get()}, .output = STDERR_FILENO};
  options.argv.insert(options.argv.end(), {"--channel", absl::StrCat(Subprocess::kFirstInherited)});
  // Library calls run on oneTBB's threads, so OpenBLAS need start none.
  options.environment = {"OPENBLAS_NUM_THREADS=1"};
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<WorkerProcess> process,
                        WorkerProcess::Spawn(std::move(options)));
  auto listing = std::make_shared<const int>(process->process().pid());
  {
    const absl::MutexLock lock(mutex_);
    std::erase_if(listed_, [](const std::weak_ptr<const int>& other) { return other.expired(); });
    listed_.push_back(listing);
  }
  return FreshWorker{std::move(listing), std::move(process),
                     ChannelToWorker(std::move(ours), kMaxReportBytes), absl::Now()};
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("can't start a worker: ", error.what()));
}

void SpareWorkers::ReapDead() {
  std::erase_if(spares_, [&](const FreshWorker& spare) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::optional<Subprocess::Exit> exit =
        spare.process->process().WaitFor(absl::ZeroDuration());
    if (exit && exit->signal != SIGKILL && exit->signal != SIGTERM) {
      ++failures_;
      last_failure_ = absl::StrCat("one ", exit->Describe(), "; the daemon's log says why");
    }
    return exit.has_value();
  });
}

}  // namespace weft
