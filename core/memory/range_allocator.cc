#include "core/memory/range_allocator.h"

#include <algorithm>
#include <iterator>

namespace weft {
namespace {

// How many ranges after the cursor are tried before the best fit, which keeps Take logarithmic.
constexpr int kRangesTriedInTurn = 8;

}  // namespace

RangeAllocator::RangeAllocator(uint64_t capacity) : capacity_(capacity) { AddFree(0, capacity); }

std::optional<uint64_t> RangeAllocator::Take(uint64_t bytes) {
  const auto best = by_size_.lower_bound({bytes, 0});
  if (best == by_size_.end()) return std::nullopt;

  auto range = free_.upper_bound(cursor_);
  if (range != free_.begin()) {
    const auto [begin, length] = *std::prev(range);
    if (cursor_ + bytes <= begin + length) return TakeFrom(begin, length, cursor_, bytes);
  }
  for (int tried = 0; tried < kRangesTriedInTurn; ++tried, ++range) {
    if (range == free_.end()) range = free_.begin();
    if (range->second >= bytes) return TakeFrom(range->first, range->second, range->first, bytes);
  }
  return TakeFrom(best->second, best->first, best->second, bytes);
}

void RangeAllocator::GiveBack(uint64_t offset, uint64_t bytes) {
  used_ -= bytes;
  if (const auto next = free_.find(offset + bytes); next != free_.end()) {
    bytes += next->second;
    RemoveFree(next->first, next->second);
  }
  if (const auto next = free_.lower_bound(offset); next != free_.begin()) {
    if (const auto [begin, length] = *std::prev(next); begin + length == offset) {
      RemoveFree(begin, length);
      offset = begin;
      bytes += length;
    }
  }
  AddFree(offset, bytes);
}

bool RangeAllocator::GrowToFit(uint64_t bytes, uint64_t limit) {
  uint64_t tail = 0;
  if (!free_.empty() && free_.rbegin()->first + free_.rbegin()->second == capacity_) {
    tail = free_.rbegin()->second;
  }
  const uint64_t more = bytes - std::min(tail, bytes);
  if (more > limit - capacity_) return false;
  used_ += more;
  GiveBack(capacity_, more);
  capacity_ += more;
  return true;
}

void RangeAllocator::AddFree(uint64_t offset, uint64_t bytes) {
  if (bytes == 0) return;
  free_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
}

void RangeAllocator::RemoveFree(uint64_t offset, uint64_t bytes) {
  free_.erase(offset);
  by_size_.erase({bytes, offset});
}

uint64_t RangeAllocator::TakeFrom(uint64_t begin, uint64_t length, uint64_t offset,
                                  uint64_t bytes) {
  RemoveFree(begin, length);
  AddFree(begin, offset - begin);
  AddFree(offset + bytes, begin + length - offset - bytes);
  used_ += bytes;
  cursor_ = offset + bytes;
  return offset;
}

}  // namespace weft
