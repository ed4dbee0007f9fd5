#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"

namespace weft::client {

// Shows a line of progress on stderr until it is destroyed, if stderr is a terminal and the work
// takes a while. Only one Progress may exist at a time.
class Progress {
 public:
  // `describe` is called on another thread, a few times a second.
  explicit Progress(std::function<std::string()> describe);
  explicit Progress(std::string label);
  ~Progress();

  // Returns a callback that shows a bar until all the bytes are done.
  std::function<void(uint64_t bytes_done, uint64_t bytes)> Meter();

  // Erases the line, and keeps it from being drawn again until `print` has returned.
  static void WhileHidden(absl::FunctionRef<void()> print);

 private:
  void Draw();

  std::function<std::string()> describe_;
  std::atomic<uint64_t> bytes_done_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace weft::client
