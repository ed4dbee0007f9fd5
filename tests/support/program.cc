#include "tests/support/program.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"

namespace weft::test {
namespace {

std::string Contents(int fd) {
  std::string text;
  char buffer[1 << 16];
  for (ssize_t count; (count = pread(fd, buffer, sizeof(buffer), text.size())) > 0;) {
    text.append(buffer, count);
  }
  return text;
}

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Program::Program(const std::filesystem::path& path, std::vector<std::string> arguments,
                 std::vector<std::string> environment)
    : out_(memfd_create("stdout", MFD_CLOEXEC)), err_(memfd_create("stderr", MFD_CLOEXEC)) {
  arguments.insert(arguments.begin(), path);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto sets_it = [&](const std::string& given) { return absl::StartsWith(given, name); };
    if (std::ranges::none_of(environment, sets_it)) environment.emplace_back(*entry);
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, out_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, err_, STDERR_FILENO);
  const int error = posix_spawn(&pid_, path.c_str(), &files, nullptr, Pointers(arguments).data(),
                                Pointers(environment).data());
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    pid_ = 0;
    ADD_FAILURE() << "can't start " << path << ": " << std::strerror(error);
  }
}

Program::~Program() {
  if (pid_ != 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(out_);
  close(err_);
}

std::string Program::OutputSoFar() const { return Contents(out_); }

ProgramResult Program::Wait() {
  if (pid_ == 0) return {};
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return {.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = Contents(out_),
          .err = Contents(err_)};
}

}  // namespace weft::test
