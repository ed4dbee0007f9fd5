#include "server/worker/backend/cpu/crash.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/subprocess.h"

namespace weft::cpu {
namespace {

struct alignas(64) Slot {
  std::atomic<const Label*> task;
};
std::array<Slot, 512> slots;
std::atomic<size_t> threads_seen;

int crash_fd = -1;
std::atomic<int> crash_signal;

void OnCrash(int number) {
  crash_signal = number;
  if (syscall(SYS_gettid) != getpid() && eventfd_write(crash_fd, 1) == 0) sleep(2);
  signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

absl::StatusOr<int> WatchForCrashes() {
  crash_fd = eventfd(0, EFD_CLOEXEC);
  if (crash_fd < 0) return absl::ErrnoToStatus(errno, "can't make an eventfd");
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT}) {
    signal(number, OnCrash);
  }
  return crash_fd;
}

std::string DescribeCrash() {
  std::set<std::string> tasks;
  for (const Slot& slot : slots) {
    if (const Label* task = slot.task) {
      tasks.emplace(MakeError(absl::StatusCode::kAborted, task->details, task->text).message());
    }
  }
  return absl::StrCat(tasks.empty() ? "code on the CPU" : absl::StrJoin(tasks, " or "),
                      " crashed with ", SignalName(crash_signal));
}

Suspect::Suspect(const Label* task) {
  if (task == nullptr) return;
  thread_local const size_t first = threads_seen++;
  for (size_t i = 0; i < slots.size() && slot_ == nullptr; ++i) {
    std::atomic<const Label*>& slot = slots[(first + i) % slots.size()].task;
    const Label* none = nullptr;
    if (slot.compare_exchange_strong(none, task)) slot_ = &slot;
  }
}

Suspect::~Suspect() {
  if (slot_ != nullptr) slot_->store(nullptr, std::memory_order_release);
}

}  // namespace weft::cpu
