#include "base/subprocess.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <thread>

namespace weft {
namespace {

std::pair<UniqueFd, UniqueFd> SocketPair() {
  int ends[2] = {-1, -1};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

std::string ReadToEnd(const UniqueFd& fd) {
  std::string text;
  for (char c = 0; read(fd.get(), &c, 1) == 1;) text += c;
  return text;
}

Subprocess::Exit Shell(const std::string& script) {
  return Subprocess::Spawn({.argv = {"sh", "-c", script}})->Wait();
}

// GoogleTest runs such a suite first, while the process has one thread and may fork.
TEST(SubprocessDeathTest, DiesWithItsParent) {
  auto [ours, theirs] = SocketPair();
  EXPECT_EXIT(
      {
        const auto child = Subprocess::Spawn({.argv = {"sleep", "600"}, .output = theirs.get()});
        raise(child.ok() ? SIGKILL : SIGTERM);
      },
      testing::KilledBySignal(SIGKILL), "");
  theirs = UniqueFd();

  EXPECT_EQ(ReadToEnd(ours), "");
}

TEST(Subprocess, DescribesHowItEnded) {
  EXPECT_TRUE(Shell("true").ok());
  EXPECT_EQ(Shell("exit 3").Describe(), "exited with code 3");
  EXPECT_EQ(Shell("kill -TERM $$").Describe(), "killed by SIGTERM");
}

TEST(Subprocess, KeepsItsStatusWhileOrphansAreReaped) {
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  auto [ours, theirs] = SocketPair();
  auto child = Subprocess::Spawn(
      {.argv = {"sh", "-c", "sleep 600 >/dev/null & printf $!; exit 7"}, .output = theirs.get()});
  theirs = UniqueFd();
  const pid_t orphan = std::stoi(ReadToEnd(ours));
  siginfo_t ended;
  ASSERT_EQ(waitid(P_PID, child->pid(), &ended, WEXITED | WNOWAIT), 0);
  kill(orphan, SIGKILL);
  ASSERT_EQ(waitid(P_PID, orphan, &ended, WEXITED | WNOWAIT), 0);

  ReapOrphans();

  EXPECT_EQ(kill(orphan, 0), -1);
  EXPECT_EQ(child->Wait().code, 7);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

TEST(Subprocess, AMissingProgramIsAnErrorThatNamesIt) {
  EXPECT_THAT(Subprocess::Spawn({.argv = {"/no/such/program"}}).status().message(),
              testing::HasSubstr("/no/such/program"));
}

TEST(Subprocess, GetsOnlyTheChosenDescriptorsAndItsSettings) {
  auto [ours, theirs] = SocketPair();
  const UniqueFd stray(dup2(theirs.get(), 9));
  auto child = Subprocess::Spawn(
      {.argv = {"sh", "-c", "echo $WORD $(pwd) $(ulimit -n) >&3; test ! -e /proc/self/fd/9"},
       .inherited = {theirs.get()},
       .environment = {"WORD=hello"},
       .directory = "/",
       .limits = {{RLIMIT_NOFILE, 50}}});

  EXPECT_TRUE(child->Wait().ok());
  char text[32] = {};
  ASSERT_GT(read(ours.get(), text, sizeof text - 1), 0);
  EXPECT_STREQ(text, "hello / 50\n");
}

TEST(Subprocess, OutlivesTheThreadThatSpawnedItButNotItsOwner) {
  auto [ours, theirs] = SocketPair();
  absl::StatusOr<Subprocess> child;
  std::thread([&] {
    child = Subprocess::Spawn({.argv = {"sh", "-c", "sleep 600; true"}, .output = theirs.get()});
  }).join();
  theirs = UniqueFd();
  EXPECT_FALSE(child->WaitFor(absl::Milliseconds(50)));

  child = absl::CancelledError();

  EXPECT_EQ(ReadToEnd(ours), "");
}

}  // namespace
}  // namespace weft
