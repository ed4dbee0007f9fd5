// What the compiler, the planner and the worker agree on about the checks that a kernel makes as it
// runs.
//
// An entry with checks takes these words after its own arguments: the address of a FailedCheck, its
// task's number, for each of Kernel::pointers the size of the operand, and then each offset that
// one of those has. An access that would go outside is skipped, and a load then gives zero.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"

namespace weft {

struct Graph;
struct Pointer;

constexpr uint32_t kWordsBeforeSizes = 2;
constexpr uint64_t kReadOnlyOperand = uint64_t{1} << 63;  // Added to a size.

uint32_t WordsOfChecks(std::span<const Pointer> pointers);

// An index outside one dimension of a for_each's array leads to an offset that no operand has: this
// bit, then the dimension, the index, and room for a place in the element. prelude/operands.h
// writes it.
constexpr int kBadIndexBit = 62;
constexpr int kBadDimensionShift = 56;
constexpr int kBadIndexShift = 16;

// The first check to fail fills this in.
struct FailedCheck {
  enum class Kind : uint8_t { kLoad, kStore, kConversion };

  static constexpr uint32_t kTaskMark = 1U << 31;
  static constexpr uint32_t Site(uint32_t subject, Kind kind) {
    return subject << 2 | static_cast<uint32_t>(kind);
  }

  uint32_t task = 0;  // With kTaskMark, which tells it from other failures in the same word.
  uint32_t site = 0;  // Its subject is one of Kernel::pointers, or of GlobalKernel::conversions.
  int64_t value = 0;  // The offset in the operand, or the number that didn't fit.
};

// A worker has no graph, so its error carries the record to weftd, which puts it into words.
absl::Status ToStatus(const FailedCheck& check);
std::optional<FailedCheck> FailedCheckIn(const absl::Status& status);
// `check` may hold any numbers.
absl::Status Explain(const Graph& graph, const FailedCheck& check);

}  // namespace weft
