#include "client/cli/context.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"

namespace weft::client {
namespace {

// For a command that is being cancelled, and so fails in any case.
void HangUp(const Client& client) {
  try {
    client.Close();
  } catch (const Error& error) {
    Context::Note(error.what());
  }
}

}  // namespace

void Refuse(const std::string& message) { throw Error(Error::Code::kInvalidArgument, message); }

std::optional<std::string> Context::Address() const {
  return flags_.local ? std::nullopt : FindDaemon(flags_.server);
}

Client Context::Connect() {
  const absl::MutexLock lock(mutex_);
  if (client_) return *client_;
  if (const std::optional<std::string> address = Address()) {
    if (!(flags_.daemon.devices + flags_.daemon.device_memory).empty()) {
      Refuse(absl::StrCat("--devices and --device-memory can't change the daemon at ", *address,
                          "\n  add --local"));
    }
    return client_.emplace(
        Client::Connect({.address = *address, .plaintext_on_loopback = true, .lazy = true}));
  }
  if (!flags_.may_start_daemon) {
    throw Error(Error::Code::kUnavailable,
                "no daemon is running\n  start weftd, or name one with --server or WEFT_SERVER");
  }
  Note(absl::StrCat(flags_.local ? "" : "no daemon is named or installed; ",
                    "starting a private daemon"));
  return client_.emplace(Client::Local(flags_.daemon));
}

void Context::Disconnect() {
  const absl::MutexLock lock(mutex_);
  disconnected_ = true;
  if (const std::optional<Client> client = std::exchange(client_, std::nullopt)) client->Close();
}

void Context::CancelOnSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGPIPE);  // Print() reports that.
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  std::thread([this, signals] {
    int signal = 0;
    sigwait(&signals, &signal);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    Cancel();
    while (true) pause();
  }).detach();
}

void Context::SetJob(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  job_ = id;
}

void Context::Cancel() {
  const absl::MutexLock lock(mutex_);
  if (disconnected_) return;
  if (!cancelled()) cancelled_.Notify();
  if (!client_) std::_Exit(Fail(kFailed, "cancelled"));
  if (job_ == 0) return HangUp(*client_);
  try {
    client_->Cancel(job_);  // Hanging up alone would let a job that writes named data go on.
  } catch (const Error&) {
    HangUp(*client_);
  }
}

bool Context::Print(std::string_view line) {
  bool written = false;
  Progress::WhileHidden([&] {
    std::fwrite(line.data(), 1, line.size(), stdout);
    std::fputc('\n', stdout);
    written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  });
  return written;
}

void Context::Note(std::string_view text) {
  Progress::WhileHidden([&] { std::fprintf(stderr, "weft: %s\n", OneLine(text).c_str()); });
}

ExitCode Context::Fail(ExitCode code, std::string_view message) const {
  Progress::WhileHidden(
      [&] { std::fprintf(stderr, "%.*s\n", static_cast<int>(message.size()), message.data()); });
  if (json()) Print(absl::StrCat(R"({"state": "failed", "error": )", JsonString(message), "}"));
  return code;
}

ExitCode Context::Fail(const Error& error) const {
  switch (error.code) {
    case Error::Code::kUnavailable:
    case Error::Code::kUnauthenticated:
    case Error::Code::kPermissionDenied:
      return Fail(kNoDaemon, error.what());
    case Error::Code::kCancelled:
      return Fail(kFailed, "cancelled");
    case Error::Code::kDeadlineExceeded:
      return Fail(kFailed, "the deadline passed");
    default:
      return Fail(kRefused, error.what());
  }
}

}  // namespace weft::client
