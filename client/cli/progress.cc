#include "client/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "client/cli/print.h"

namespace weft::client {
namespace {

constexpr absl::Duration kPeriod = absl::Milliseconds(200);
constexpr char kEraseLine[] = "\r\x1b[K";

constinit absl::Mutex terminal_mutex(absl::kConstInit);
bool line_is_shown ABSL_GUARDED_BY(terminal_mutex) = false;

bool CanRedraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || terminal != std::string("dumb"));
}

// A line that wrapped couldn't be erased.
size_t Columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::function<std::string()> describe) : describe_(std::move(describe)) {
  if (CanRedraw()) thread_ = std::thread([this] { Draw(); });
}

Progress::Progress(std::string label) : Progress([label = std::move(label)] { return label; }) {}

Progress::~Progress() {
  stop_.Notify();
  if (thread_.joinable()) thread_.join();
  WhileHidden([] {});
}

std::function<void(uint64_t, uint64_t)> Progress::Meter() {
  return [this](uint64_t bytes_done, uint64_t bytes) {
    bytes_ = bytes;
    bytes_done_ = bytes_done;
  };
}

void Progress::WhileHidden(absl::FunctionRef<void()> print) {
  const absl::MutexLock lock(terminal_mutex);
  if (std::exchange(line_is_shown, false)) std::fputs(kEraseLine, stderr);
  print();
}

void Progress::Draw() {
  const auto start = std::chrono::steady_clock::now();
  while (!stop_.WaitForNotificationWithTimeout(kPeriod)) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::string line = absl::StrFormat("%6s  %s", ReadableSeconds(elapsed.count()), describe_());
    if (const uint64_t bytes = bytes_; bytes_done_ < bytes) {
      absl::StrAppend(&line, "  ", Bar(static_cast<double>(bytes_done_) / bytes), " ",
                      ReadableBytes(bytes_done_), " of ", ReadableBytes(bytes));
    }
    const absl::MutexLock lock(terminal_mutex);
    std::fprintf(stderr, "%s%s", kEraseLine, OneLine(line).substr(0, Columns() - 1).c_str());
    line_is_shown = true;
  }
}

}  // namespace weft::client
