#include "server/sandbox/enter.h"

#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "absl/strings/str_split.h"
#include "core/graph/error.h"
#include "server/sandbox/file_rules.h"
#include "server/sandbox/system_calls.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;
using Use = FileRules::Use;

constexpr rlim_t kMostCompilerProcesses = 1024;

Paths PathsIn(const char* variable, char separator = ':') {
  const char* value = std::getenv(variable);
  Paths paths;
  for (const std::string_view path : absl::StrSplit(value ? value : "", separator)) {
    if (path.starts_with('/')) paths.emplace_back(path);
  }
  return paths;
}

Paths Matching(const char* pattern) {
  glob_t found{};
  glob(pattern, GLOB_BRACE, nullptr, &found);
  Paths paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

void AllowAll(FileRules& rules, const Paths& paths, Use use) {
  for (const fs::path& path : paths) rules.Allow(path, use);
}

// Allows the directories that the loader may search: the system's, and those of Weft's libraries.
void AllowLibraries(FileRules& rules, Use use) {
  Paths paths = Matching("{,/usr,/usr/local}/lib{,64}");
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* paths) {
        if (library->dlpi_name[0] == '/') {
          static_cast<Paths*>(paths)->push_back(fs::path(library->dlpi_name).parent_path());
        }
        return 0;
      },
      &paths);
  for (const fs::path& list : Matching("/etc/ld.so.conf{,.d/*.conf}")) {
    std::ifstream lines(list);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('/')) paths.emplace_back(line);
    }
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  AllowAll(rules, paths, use);
  AllowAll(rules, PathsIn("LD_LIBRARY_PATH"), use);
  AllowAll(rules, PathsIn("WEFT_SANDBOX_READ"), use);
}

// Allows only the directories that hold code, not etc, var or share, since `prefix` may be a home.
void AllowInstallation(FileRules& rules, const fs::path& prefix, Use use) {
  std::error_code error;
  for (fs::directory_iterator at(prefix, error), end; at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    constexpr std::string_view kParts[] = {"bin",     "lib",     "lib64", "libexec",
                                           "include", "targets", "nvvm"};
    if (std::ranges::contains(kParts, name) || name.ends_with("-linux-gnu")) {
      rules.Allow(at->path(), use);
    }
  }
}

absl::StatusOr<FileRules> CommonRules(Use of_code) {
  // Landlock and seccomp bind one thread, and a tenant's code could take over any other.
  if (Matching("/proc/self/task/*").size() != 1) {
    return absl::FailedPreconditionError(
        "can't enter the sandbox: a library has started a thread, or /proc isn't mounted");
  }
  WEFT_ASSIGN_OR_RETURN(FileRules rules, FileRules::Make(PathsIn(kConfineVariable, '\n')));
  AllowLibraries(rules, of_code);
  for (const Paths& homes :
       {PathsIn("WEFT_CUDA_HOME"), PathsIn("CUDA_HOME"), Paths{"/usr/local/cuda"}}) {
    for (const fs::path& home : homes) AllowInstallation(rules, home, of_code);
  }
  AllowAll(rules, PathsIn("WEFT_CUDA_LIBRARIES"), of_code);
  AllowAll(rules, Matching("/dev/{null,zero}"), Use::kDevice);
  AllowAll(rules,
           Matching("/{dev/{,u}random,etc/{ld.so.cache,localtime},proc/{cpuinfo,meminfo,sys/vm},"
                    "sys/{devices/system,kernel/mm}}"),
           Use::kRead);
  return rules;
}

// Root keeps its uid, but loses all of its capabilities.
absl::Status DropPrivileges() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || syscall(SYS_capset, &header, none) != 0) {
    return absl::ErrnoToStatus(errno, "can't drop privileges");
  }
  return absl::OkStatus();
}

absl::Status Enter(FileRules& rules, SandboxRole role) {
  WEFT_RETURN_IF_ERROR(DropPrivileges());
  WEFT_RETURN_IF_ERROR(rules.Enforce());
  return FilterSystemCalls(role);
}

// Makes a machine that runs out of memory kill this process rather than weftd.
void VolunteerForOomKiller() { std::ofstream("/proc/self/oom_score_adj") << 1000; }

}  // namespace

absl::Status EnterWorkerSandbox(bool gpu) {
  if (std::getenv(kConfineVariable) == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(FileRules rules, CommonRules(Use::kRead));
  rules.Allow(".", Use::kRead);
  // A rule is tied to an inode, and /proc makes new inodes for files that aren't kept open.
  static std::vector<UniqueFd> kept_open;
  const auto allow_kept = [&](const char* pattern, Use use) {
    for (const fs::path& path : Matching(pattern)) {
      kept_open.emplace_back(open(path.c_str(), O_PATH | O_CLOEXEC));
      rules.Allow(path, use);
    }
  };
  allow_kept("/proc/self/{maps,status,cmdline,cgroup,fd}", Use::kRead);
  if (gpu) {
    allow_kept("/proc/self/task", Use::kDevice);  // The driver names its threads.
    allow_kept("/proc/{self,cpuinfo,meminfo,devices,modules,driver,sys/vm}", Use::kRead);
    AllowAll(rules, Matching("/sys/{devices,bus/pci,module}"), Use::kRead);
    AllowAll(rules, Matching("/dev/{nvidia{ctl,-uvm,[0-9]*},dxg}"), Use::kDevice);
    rules.Allow("/dev/nvidia-caps", Use::kRead);
    rules.Allow(kDriverCache, Use::kOwn);
  }
  VolunteerForOomKiller();
  return Enter(rules, gpu ? SandboxRole::kGpuWorker : SandboxRole::kCpuWorker);
}

absl::Status EnterCompilerSandbox(const Paths& tools) {
  if (std::getenv(kConfineVariable) == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(FileRules rules, CommonRules(Use::kRun));
  rules.Allow(".", Use::kOwn);
  rules.Allow("/bin", Use::kRun);
  AllowInstallation(rules, "/usr", Use::kRun);
  rules.Allow("/usr/local/include", Use::kRead);
  for (const fs::path& tool : tools) {
    std::error_code error;
    const fs::path real = fs::canonical(tool, error);
    if (error) continue;
    rules.Allow(real, Use::kRun);
    if (const fs::path part = real.parent_path().filename();
        part == "bin" || part == "lib" || part == "lib64") {
      AllowInstallation(rules, real.parent_path().parent_path(), Use::kRun);
    }
  }
  // The limit counts all of the user's threads, so it is set above the machine's current total.
  if (struct sysinfo system{}; sysinfo(&system) == 0) {
    const rlimit limit = {system.procs + kMostCompilerProcesses,
                          system.procs + kMostCompilerProcesses};
    setrlimit(RLIMIT_NPROC, &limit);  // Fails only if the limit is lower already.
  }
  VolunteerForOomKiller();
  return Enter(rules, SandboxRole::kCompiler);
}

absl::Status ProbeSandbox() {
  WEFT_ASSIGN_OR_RETURN(FileRules rules, FileRules::Make({}));
  absl::Status status;
  std::thread([&] {
    status = Enter(rules, SandboxRole::kCpuWorker);
    if (status.ok() && (UniqueFd(open("/", O_RDONLY | O_CLOEXEC)).valid() || getsid(0) >= 0)) {
      status = absl::FailedPreconditionError(
          "the kernel accepts Landlock's and seccomp's rules, but doesn't enforce them");
    }
  }).join();
  return status;
}

}  // namespace weft
