// Bounds the heap that one computation takes, such as checking or planning a graph.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "absl/functional/function_ref.h"

namespace weft {

// While one exists, the program's allocator reports to it what its thread allocates and frees. The
// allocator itself refuses nothing, since Abseil's tables don't survive an exception from there.
// Instead, code whose memory can grow much faster than its input calls Check as it goes.
class HeapBudget {
 public:
  // `grant` is called whenever the bytes granted so far run out, and must outlive the budget.
  explicit HeapBudget(absl::FunctionRef<bool(uint64_t bytes)> grant)
      : grant_(grant), outer_(std::exchange(current_, this)) {}
  HeapBudget(const HeapBudget&) = delete;
  HeapBudget& operator=(const HeapBudget&) = delete;
  ~HeapBudget() { current_ = outer_; }

  // Throws std::bad_alloc unless the bytes held, plus `more`, can be granted. Does nothing on a
  // thread that has no budget.
  static void Check(uint64_t more = 0) {
    HeapBudget* const budget = current_;
    if (budget == nullptr || budget->held() + more <= budget->granted_) return;
    const uint64_t step = std::max(budget->held() + more - budget->granted_, kStep);
    if (!budget->grant_(step)) throw std::bad_alloc();
    budget->granted_ += step;
  }

  // These two are for the allocator.
  static HeapBudget* current() { return current_; }
  void Count(int64_t bytes) { held_ += bytes; }

  // The bytes allocated since the budget was made, less those freed.
  uint64_t held() const { return std::max<int64_t>(held_, 0); }

 private:
  static constexpr uint64_t kStep = 256 << 10;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local HeapBudget* current_ =
      nullptr;

  const absl::FunctionRef<bool(uint64_t)> grant_;
  HeapBudget* const outer_;
  int64_t held_ = 0;
  uint64_t granted_ = kStep;  // A small computation never has to ask.
};

}  // namespace weft
