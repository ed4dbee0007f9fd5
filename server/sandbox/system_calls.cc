#include "server/sandbox/system_calls.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/graph/error.h"

namespace weft {
namespace {

// Each of these touches only the process itself, its descriptors, or paths that Landlock guards.
// Landlock doesn't guard a file's mode, owner, times or attributes, so no listed call changes them.
constexpr std::string_view kForAll =
    "brk mmap munmap mremap mprotect madvise mincore msync mlock munlock membarrier memfd_create "
    "mbind get_mempolicy set_mempolicy "
    "read readv pread64 preadv write writev pwrite64 pwritev lseek sendfile ftruncate fallocate "
    "fadvise64 fsync fdatasync close close_range dup dup2 dup3 fcntl ioctl pipe pipe2 "
    "open openat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
    "readlink readlinkat getdents getdents64 getcwd "
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "epoll_pwait2 eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime "
    "futex futex_waitv set_robust_list set_tid_address rseq arch_prctl sched_yield "
    "sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max "
    "sched_get_priority_min getcpu "
    "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack pause "
    "restart_syscall nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times "
    "getpid gettid getppid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups "
    "getrlimit getrusage sysinfo uname getrandom exit exit_group";

// A worker can use these on the sockets that it was given.
constexpr std::string_view kForWorkers = "sendmsg recvmsg sendto recvfrom getsockopt setsockopt";

// Without setsid and setpgid, no process of a compiler can leave the group that weftd kills.
constexpr std::string_view kForCompilers =
    "fork vfork execve wait4 waitid chdir fchdir umask creat mkdir mkdirat rmdir unlink unlinkat "
    "rename renameat renameat2 copy_file_range setrlimit";

// The kernel ignores the upper half of an int argument, so a comparison must too.
scmp_arg_cmp Is(unsigned argument, uint32_t value, uint32_t mask = ~uint32_t{0}) {
  return {.arg = argument, .op = SCMP_CMP_MASKED_EQ, .datum_a = mask, .datum_b = value};
}

class Filter {
 public:
  // Calls that no rule matches get `otherwise`.
  Filter(uint32_t on_match, uint32_t otherwise)
      : on_match_(on_match), context_(seccomp_init(otherwise), seccomp_release) {
    Check(seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)));
    Check(seccomp_attr_set(context_.get(), SCMP_FLTATR_API_SYSRAWRC, 1));
    // Otherwise older Linux versions disable speculative store bypass, which slows tenants' CPU
    // code.
    Check(seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_SSB, 1));
  }

  void Add(std::string_view calls, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    for (const std::string_view call : absl::StrSplit(calls, ' ')) {
      Check(seccomp_rule_add_array(context_.get(), on_match_,
                                   seccomp_syscall_resolve_name(std::string(call).c_str()),
                                   conditions.size(), conditions.begin()));
    }
  }

  void Fail(const char* call, int error) {
    Check(seccomp_rule_add_array(context_.get(), SCMP_ACT_ERRNO(error),
                                 seccomp_syscall_resolve_name(call), 0, nullptr));
  }

  absl::Status Load() {
    if (error_ == 0) Check(seccomp_load(context_.get()));
    if (error_ == 0) return absl::OkStatus();
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     absl::StrCat("the kernel refused a seccomp filter: ", std::strerror(error_)),
                     "use a kernel with CONFIG_SECCOMP_FILTER, and allow the seccomp system call");
  }

 private:
  void Check(int result) {
    if (result < 0 && error_ == 0) error_ = -result;
  }

  uint32_t on_match_;
  std::unique_ptr<void, decltype(&seccomp_release)> context_;
  int error_ = 0;
};

// libseccomp can't allow a call except for some arguments, so the exceptions are a second filter.
absl::Status RefuseArguments() {
  Filter refused(SCMP_ACT_ERRNO(EPERM), SCMP_ACT_ALLOW);
  // A descriptor's owner gets signals, and a lease stalls whoever else opens the file.
  for (const int command : {F_SETOWN, F_SETOWN_EX, F_SETLEASE, F_NOTIFY}) {
    refused.Add("fcntl", {Is(1, command)});
  }
  // Refuse ioctls to file systems, some of which change a file that is open only for reading, and
  // ioctls to sockets, which reach network interfaces and set owners.
  for (const uint32_t family : {uint32_t{'f'}, uint32_t{'v'}, uint32_t{'X'}, 0x94U, 0x89U}) {
    refused.Add("ioctl", {Is(1, family << 8, 0xff00)});
  }
  refused.Add("ioctl", {Is(1, TIOCSTI)});
  // Before its ABI 3, Landlock lets this empty a file that may only be read.
  for (const int mode : {O_RDONLY, O_ACCMODE}) {
    refused.Add("open", {Is(1, O_TRUNC | mode, O_TRUNC | O_ACCMODE)});
    refused.Add("openat", {Is(2, O_TRUNC | mode, O_TRUNC | O_ACCMODE)});
  }
  return refused.Load();
}

}  // namespace

absl::Status FilterSystemCalls(SandboxRole role) {
  WEFT_RETURN_IF_ERROR(RefuseArguments());

  // ENOSYS makes the C library fall back from calls that are newer than this list, and from
  // clone3, whose flags a filter can't see.
  Filter allowed(SCMP_ACT_ALLOW, SCMP_ACT_ERRNO(ENOSYS));
  allowed.Add(kForAll);
  allowed.Add("kill tgkill", {Is(0, getpid())});
  allowed.Add("prlimit64 sched_setaffinity", {Is(0, 0)});
  for (const int option : {PR_SET_NAME, PR_GET_NAME, PR_CAPBSET_READ, PR_SET_TIMERSLACK}) {
    allowed.Add("prctl", {Is(0, option)});
  }

  constexpr uint32_t kNamespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                   CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
  if (role == SandboxRole::kCompiler) {
    allowed.Add(kForCompilers);
    allowed.Add("clone", {Is(0, 0, kNamespaces | CLONE_PARENT)});
  } else {
    allowed.Add(kForWorkers);
    allowed.Add("clone", {Is(0, CLONE_THREAD, kNamespaces | CLONE_THREAD)});
  }
  if (role == SandboxRole::kGpuWorker) {
    // The CUDA driver listens on an abstract socket. Without connect and accept it leads nowhere,
    // unlike a datagram socket, which can send to any address.
    constexpr uint32_t kTypeBits = 0xf;
    for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
      allowed.Add("socket socketpair", {Is(0, AF_UNIX), Is(1, type, kTypeBits)});
    }
    allowed.Add("bind listen getsockname");
    // The driver looks for an MPS server, and is told that there is none.
    allowed.Fail("connect", ENOENT);
    // The driver needs these for its cache, and cuInit fails unless it may try to unlink its
    // socket.
    allowed.Add("mkdir mkdirat unlink unlinkat rmdir");
  }
  return allowed.Load();
}

}  // namespace weft
