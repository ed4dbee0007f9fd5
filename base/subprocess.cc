#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <semaphore>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace weft {
namespace {

// Newer than the oldest C library that Weft builds with.
constexpr long kCloseRangeCall = 436;
constexpr int kClonePidfd = 0x1000;

constexpr size_t kChildStackBytes = 256 << 10;

// The parent-death signal comes when the spawning *thread* ends, so all children come from one that
// never does. It blocks every signal, so no handler runs in a child that still shares our memory.
class Spawner {
 public:
  static void Run(absl::FunctionRef<void()> work) {
    static Spawner& spawner = *new Spawner;
    const absl::MutexLock lock(spawner.turn_);
    spawner.work_ = &work;
    spawner.asked_.release();
    spawner.done_.acquire();
  }

 private:
  Spawner() {
    std::thread([this] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, nullptr);
      while (true) {
        asked_.acquire();
        (*work_)();
        done_.release();
      }
    }).detach();
  }

  absl::Mutex turn_;  // Admits one caller at a time. The semaphores hand `work_` to the thread.
  absl::FunctionRef<void()>* work_ = nullptr;
  std::binary_semaphore asked_{0};
  std::binary_semaphore done_{0};
};

// All that the child needs, made beforehand because it may not allocate.
struct ChildSetup {
  const Subprocess::Options& options;
  std::vector<char*> argv;
  std::vector<char*> environment;
  std::vector<int> descriptors;  // What the child's 0, 1, 2... are to be.
  pid_t parent = getpid();
  int& error;

  bool Prepare() {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) return false;
    // The child gets its own session, so that a terminal neither interrupts it nor stops it for
    // writing.
    if (setsid() < 0) return false;
    // Move the descriptors out of the way first, since one may have the number that another is to
    // get.
    const int count = descriptors.size();
    for (int& fd : descriptors) {
      if ((fd = fcntl(fd, F_DUPFD, count)) < 0) return false;
    }
    for (int i = 0; i < count; ++i) {
      if (dup2(descriptors[i], i) < 0) return false;
    }
    if (syscall(kCloseRangeCall, count, ~0U, 0) != 0) return false;
    if (!options.directory.empty() && chdir(options.directory.c_str()) != 0) return false;
    for (const auto& [resource, value] : options.limits) {
      const rlimit limit = {value, value};
      if (setrlimit(resource, &limit) != 0) return false;
    }
    for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    return sigprocmask(SIG_SETMASK, &none, nullptr) == 0;
  }
};

int RunChild(void* argument) {
  auto& setup = *static_cast<ChildSetup*>(argument);
  if (setup.Prepare()) execvpe(setup.argv[0], setup.argv.data(), setup.environment.data());
  setup.error = errno;
  _exit(127);
}

}  // namespace

void ReapOrphans() {
  // The kernel gives orphans to the main thread, while every Subprocess is a child of the
  // spawner's.
  while (waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
  }
}

const char* SignalName(int signal) {
  static constexpr std::pair<int, const char*> kNames[] = {
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},  {SIGFPE, "SIGFPE"},   {SIGHUP, "SIGHUP"},
      {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},  {SIGKILL, "SIGKILL"}, {SIGPIPE, "SIGPIPE"},
      {SIGSEGV, "SIGSEGV"}, {SIGSYS, "SIGSYS"},  {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"},
      {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return "a signal";
}

std::string Subprocess::Exit::Describe() const {
  return signal != 0 ? absl::StrCat("killed by ", SignalName(signal))
                     : absl::StrCat("exited with code ", code);
}

absl::StatusOr<Subprocess> Subprocess::Spawn(const Options& options) {
  const UniqueFd nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!nothing.valid()) return absl::ErrnoToStatus(errno, "can't open /dev/null");

  // Under a sanitizer the child shares no other memory.
  void* shared =
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return absl::ErrnoToStatus(errno, "can't map memory for a child");
  const absl::Cleanup unmap = [shared] { munmap(shared, sizeof(int)); };

  ChildSetup setup{.options = options,
                   .descriptors = {nothing.get(), options.output, options.errors},
                   .error = *static_cast<int*>(shared)};
  for (const int fd : options.inherited) setup.descriptors.push_back(fd);
  for (const std::string& word : options.argv) {
    setup.argv.push_back(const_cast<char*>(word.c_str()));
  }
  setup.argv.push_back(nullptr);
  // If a variable is given twice, the first value counts.
  for (const std::string& variable : options.environment) {
    setup.environment.push_back(const_cast<char*>(variable.c_str()));
  }
  for (char** variable = environ; options.inherit_environment && *variable != nullptr; ++variable) {
    setup.environment.push_back(*variable);
  }
  setup.environment.push_back(nullptr);

  std::vector<char> stack(kChildStackBytes);
  int pid = -1;
  int pidfd = -1;
  Spawner::Run([&] {
    pid = clone(RunChild, stack.data() + stack.size(),
                CLONE_VM | CLONE_VFORK | kClonePidfd | SIGCHLD, &setup, &pidfd);
    if (pid < 0) setup.error = errno;
  });
  Subprocess child(pid, UniqueFd(pidfd));
  if (setup.error != 0) {
    return absl::ErrnoToStatus(setup.error, absl::StrCat("can't start ", options.argv[0]));
  }
  return child;
}

Subprocess& Subprocess::operator=(Subprocess&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(pidfd_, other.pidfd_);
  std::swap(exit_, other.exit_);
  return *this;
}

Subprocess::~Subprocess() {
  if (!pidfd_.valid()) return;
  Kill();
  Wait();
}

void Subprocess::Kill() {
  // Until the child is reaped, no other process can have its number.
  if (!exit_) kill(-pid_, SIGKILL);
}

Subprocess::Exit Subprocess::Wait() {
  if (!exit_) {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    exit_ =
        WIFSIGNALED(status) ? Exit{.signal = WTERMSIG(status)} : Exit{.code = WEXITSTATUS(status)};
  }
  return *exit_;
}

std::optional<Subprocess::Exit> Subprocess::WaitFor(absl::Duration limit) {
  const absl::Time deadline = absl::Now() + limit;
  pollfd ended = {.fd = pidfd(), .events = POLLIN};
  int ready = 0;
  do {
    const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
    ready = ppoll(&ended, 1, &left, nullptr);
  } while (ready < 0 && errno == EINTR);
  if (ready <= 0) return std::nullopt;
  return Wait();
}

}  // namespace weft
