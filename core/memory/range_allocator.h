#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"

namespace weft {

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Allocates ranges of [0, capacity), by next fit. That tends to reuse the range that was freed
// longest ago, which matters because a range's new user has to wait for its former users.
class RangeAllocator {
 public:
  explicit RangeAllocator(uint64_t capacity);

  std::optional<uint64_t> Take(uint64_t bytes);
  void GiveBack(uint64_t offset, uint64_t bytes);

  // Adds just enough capacity for Take(bytes), unless that would pass the limit.
  bool GrowToFit(uint64_t bytes, uint64_t limit);
  // The next range comes from as near the start as it can.
  void Rewind() { cursor_ = 0; }

  uint64_t used() const { return used_; }

 private:
  void AddFree(uint64_t offset, uint64_t bytes);
  void RemoveFree(uint64_t offset, uint64_t bytes);
  uint64_t TakeFrom(uint64_t begin, uint64_t length, uint64_t offset, uint64_t bytes);

  absl::btree_map<uint64_t, uint64_t> free_;                // Offset to length.
  absl::btree_set<std::pair<uint64_t, uint64_t>> by_size_;  // Length and offset.
  uint64_t capacity_;
  uint64_t used_ = 0;
  uint64_t cursor_ = 0;
};

}  // namespace weft
