#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"

namespace weft::client {

// While it lives, one line of stderr says how the work goes, if stderr is a terminal and the work
// isn't done at once. One at a time.
class Progress {
 public:
  // `describe` is called on another thread, a few times a second.
  explicit Progress(std::function<std::string()> describe);
  explicit Progress(std::string label);
  ~Progress();

  // Shows a bar, until it is full.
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
