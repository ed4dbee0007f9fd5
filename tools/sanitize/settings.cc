// How the sanitizers behave in every program. The settings are compiled in, since the sandbox
// leaves a worker little of its environment.

#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace {

// All processes of a test run add their reports to one file, so that none is lost with a worker
// that a test expects to die. A sandboxed process could not open it later.
[[gnu::constructor]] void OpenReports() {
  const char* path = std::getenv("WEFT_SANITIZER_REPORTS");
  if (path == nullptr) return;
  // A forked child gives up the descriptor, and writes to PATH.PID.
  __sanitizer_set_report_path(path);
  const intptr_t fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (fd >= 0) __sanitizer_set_report_fd(reinterpret_cast<void*>(fd));
}

}  // namespace

extern "C" {

// A job may ask for more memory than there is.
#define WEFT_COMMON_OPTIONS "allocator_may_return_null=1:allow_addr2line=1:"

// Containers are also filled by libraries that were built without the sanitizer.
const char* __asan_default_options() { return WEFT_COMMON_OPTIONS "detect_container_overflow=0"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
const char* __tsan_default_options() {
  return WEFT_COMMON_OPTIONS "ignore_noninstrumented_modules=1:report_thread_leaks=0";
}

// The search for leaks needs ptrace, which the sandbox denies.
int __lsan_is_turned_off() { return std::getenv("WEFT_CONFINE") != nullptr ? 1 : 0; }

// A child in its parent's memory would change what the sanitizer knows of the parent.
int __real_clone(int (*run)(void*), void* stack, int flags, void* argument, int* pidfd);
int __wrap_clone(int (*run)(void*), void* stack, int flags, void* argument, int* pidfd) {
  return __real_clone(run, stack, flags & ~CLONE_VM, argument, pidfd);
}

// A sanitizer reserves terabytes of addresses, so the compiler can't start under its usual limit.
int __real_setrlimit(int resource, const rlimit* limit);
int __wrap_setrlimit(int resource, const rlimit* limit) {
  return resource == RLIMIT_AS ? 0 : __real_setrlimit(resource, limit);
}
}
