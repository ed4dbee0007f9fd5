#include "client/transport/local_daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace weft::client {
namespace {

constexpr int kLifelineFd = 3;
constexpr int kRefusedExitCode = 2;

// Empty at the end of the stream.
std::string ReceiveSome(int fd, int flags = 0) {
  char buffer[4096];
  const ssize_t count = TEMP_FAILURE_RETRY(recv(fd, buffer, sizeof(buffer), flags));
  return {buffer, count > 0 ? static_cast<size_t>(count) : 0};
}

int Reap(pid_t pid) {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  return status;
}

std::string HowItEnded(int status) {
  return WIFEXITED(status) ? absl::StrCat("exit code ", WEXITSTATUS(status))
                           : strsignal(WTERMSIG(status));
}

}  // namespace

std::filesystem::path ProgramPath(std::string_view name) {
  const char* directory = std::getenv("WEFT_PROGRAM_DIR");
  std::error_code ignored;
  if (directory != nullptr && *directory != '\0') {
    return std::filesystem::absolute(directory, ignored) / name;
  }
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

absl::StatusOr<std::unique_ptr<LocalDaemon>> LocalDaemon::Start(const Options& options) {
  absl::StatusOr<TempDirectory> directory = TempDirectory::Create();
  if (!directory.ok()) return absl::UnavailableError(directory.status().message());
  std::unique_ptr<LocalDaemon> daemon(new LocalDaemon(*std::move(directory)));
  WEFT_RETURN_IF_ERROR(daemon->Spawn(options));
  WEFT_RETURN_IF_ERROR(daemon->WaitUntilServing());
  return daemon;
}

std::string LocalDaemon::address() const {
  return absl::StrCat("unix:", (directory_.path() / "weft.sock").string());
}

absl::Status LocalDaemon::Spawn(const Options& options) {
  for (SocketPair* pair : {&lifeline_, &log_}) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
      return absl::UnavailableError(absl::StrCat("can't make a socket: ", std::strerror(errno)));
    }
    *pair = {UniqueFd(ends[0]), UniqueFd(ends[1])};
  }

  std::vector<std::string> words = {
      options.program.empty() ? ProgramPath("weftd") : options.program,
      "--listen",
      address(),
      "--log-level",
      "warn",
      "--lifeline",
      absl::StrCat(kLifelineFd)};
  for (const auto& [flag, value] : {std::pair{"--devices", options.devices},
                                    {"--device-memory", options.device_memory},
                                    {"--state-dir", options.state_dir}}) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  }
  words.insert(words.end(), options.flags.begin(), options.flags.end());
  keeps_state_ = !options.state_dir.empty();
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, log_.theirs.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, log_.theirs.get(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, lifeline_.theirs.get(), kLifelineFd);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // The daemon gets its own process group, so that Ctrl-C reaches only the client, which cancels
  // its job.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawn(&pid_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(lifeline_.theirs.Release());
  if (error == 0) return absl::OkStatus();
  pid_ = 0;
  return absl::UnavailableError(
      absl::StrCat("can't start ", words[0], ": ", std::strerror(error),
                   "\n  keep weftd beside weft, or set WEFT_PROGRAM_DIR to its directory"));
}

absl::Status LocalDaemon::WaitUntilServing() {
  std::string log;
  pollfd fds[] = {{lifeline_.ours.get(), POLLIN}, {log_.ours.get(), POLLIN}};
  while (fds[0].revents == 0) {
    if (poll(fds, 2, -1) > 0 && fds[1].revents != 0) log += ReceiveSome(log_.ours.get());
  }
  if (!ReceiveSome(lifeline_.ours.get()).empty()) {
    std::fwrite(log.data(), 1, log.size(), stderr);
    relay_ = std::thread([fd = log_.ours.get()] {
      for (std::string text; !(text = ReceiveSome(fd)).empty();) {
        std::fwrite(text.data(), 1, text.size(), stderr);
      }
    });
    return absl::OkStatus();
  }

  const int status = Reap(std::exchange(pid_, 0));
  for (std::string text; !(text = ReceiveSome(log_.ours.get(), MSG_DONTWAIT)).empty();) log += text;
  absl::StripAsciiWhitespace(&log);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kRefusedExitCode) {
    return absl::InvalidArgumentError(log);
  }
  return absl::UnavailableError(absl::StrCat("weftd ended before it served (", HowItEnded(status),
                                             ")", log.empty() ? "" : "\n", log));
}

absl::Status LocalDaemon::Stop() {
  int status = 0;
  if (pid_ != 0) {
    shutdown(lifeline_.ours.get(), SHUT_RDWR);
    status = Reap(std::exchange(pid_, 0));
  }
  if (relay_.joinable()) {
    shutdown(log_.ours.get(), SHUT_RD);  // What is queued can still be read.
    relay_.join();
  }
  if (status == 0) return absl::OkStatus();
  const std::string problem =
      absl::StrCat("the private daemon didn't stop cleanly (", HowItEnded(status), ")");
  if (!keeps_state_) return absl::UnavailableError(problem);
  return absl::DataLossError(
      problem + ", so changes to named data may be lost\n  its log on stderr says which, and why");
}

LocalDaemon::~LocalDaemon() {
  if (const absl::Status status = Stop(); !status.ok()) {
    std::fprintf(stderr, "weft: %s\n", std::string(status.message()).c_str());
  }
}

}  // namespace weft::client
