// Works out a kernel's summary for one launch, as passes need it to merge launches: which bytes of
// each array belong to which thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/footprint/cases.h"

namespace weft {

// Of threads, as core/plan/specialised_kernel.h counts them, or of blocks.
using Coordinates = std::array<int64_t, 3>;

struct ThreadBox {
  int64_t Extent(size_t d) const { return last[d] < first[d] ? 0 : last[d] - first[d] + 1; }
  double Volume() const { return static_cast<double>(Extent(0)) * Extent(1) * Extent(2); }
  ThreadBox Hull(const ThreadBox& other) const;
  ThreadBox Overlap(const ThreadBox& other) const;
  bool operator==(const ThreadBox&) const = default;

  Coordinates first{};
  Coordinates last = {-1, -1, -1};
};

// The threads of the box may touch the bytes from `begin` to `end`, counted from `steps` times
// their coordinates.
struct Touch {
  Coordinates steps{};
  ThreadBox box;
  int64_t begin = 0;
  int64_t end = 0;
  bool stores = false;
};

// Widens a touch that differs only in its box, if there is one.
void AddTouch(const Touch& touch, std::vector<Touch>& touches);

// False only if no thread of one touches a byte that another thread of the other does.
bool MayMeetAcrossThreads(const Touch& a, const Touch& b);

struct ArrayFootprint {
  // An access at a fixed distance from `steps` times its thread's coordinates.
  struct Offset {
    int64_t at = 0;
    uint32_t bytes = 0;
    bool stores = false;

    bool operator==(const Offset&) const = default;
  };

  bool loads = false;
  bool stores = false;
  bool has_atomics = false;
  bool is_overwritten = false;      // All of it is surely written.
  bool is_stored_by_inner = false;  // Every inner thread surely stores to it.
  uint32_t moving_accesses = 0;     // Those whose offset isn't the same for all threads.
  Coordinates steps{};              // Those of all of `by_thread`.
  std::vector<Touch> by_thread;
  std::vector<Touch> by_block;
  std::optional<std::vector<Offset>> offsets;  // Set if these few are all its accesses.
};

struct ThreadFootprints {
  std::vector<ArrayFootprint> arrays;
  ThreadBox all;
  ThreadBox active;   // No other thread touches an array.
  ThreadBox inner;    // These probably all take the same path.
  double passes = 1;  // About the most that a thread makes of any instruction.
};

// `arrays` gives each of the launch's relocations that is an operand the number of its array, and
// no two arrays overlap. Returns nothing if a pointer escapes, or an access may be to no operand.
std::optional<ThreadFootprints> FindThreadFootprints(const Summary& summary, const Launch& launch,
                                                     std::span<const uint32_t> arrays);

}  // namespace weft
