// Gives each command its connection to the daemon, its output, and its way to report a failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/text.h"
#include "weft/weft.h"

namespace weft::client {

enum ExitCode : uint8_t { kDone = 0, kFailed = 1, kRefused = 2, kNoDaemon = 3 };

// Throws an Error that ends the command with kRefused.
[[noreturn]] void Refuse(const std::string& message);

class Context {
 public:
  struct Flags {
    std::string server;
    bool json = false;
    bool local = false;
    bool may_start_daemon = false;
    LocalOptions daemon;
  };

  explicit Context(Flags flags) : flags_(std::move(flags)) {}

  // Returns the address of the daemon that is named or installed, if there is one.
  std::optional<std::string> Address() const;
  // Finds or starts the daemon, the first time.
  Client Connect();
  // Waits for a private daemon to stop, and throws if that fails.
  void Disconnect();

  // From now on SIGINT and SIGTERM cancel the work, and a second one ends the process. Call it
  // before any thread starts. The context must last as long as the process.
  void CancelOnSignals();
  void SetJob(uint64_t id);
  void Cancel();
  bool cancelled() const { return cancelled_.HasBeenNotified(); }
  // Returns false as soon as the work is cancelled.
  bool Sleep(absl::Duration time) const { return !cancelled_.WaitForNotificationWithTimeout(time); }

  bool json() const { return flags_.json; }
  // Writes a line to stdout at once. False if nobody reads it any more.
  static bool Print(std::string_view line);
  static void Note(std::string_view text);  // For a person, on stderr.
  ExitCode Fail(ExitCode code, std::string_view message) const;
  ExitCode Fail(const Error& error) const;  // Picks the exit code from the error's code.

 private:
  const Flags flags_;
  absl::Notification cancelled_;
  absl::Mutex mutex_;  // The thread that takes signals shares the members below.
  std::optional<Client> client_ ABSL_GUARDED_BY(mutex_);
  uint64_t job_ ABSL_GUARDED_BY(mutex_) = 0;
  bool disconnected_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft::client
