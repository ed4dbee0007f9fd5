#include "core/schedule/slicer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace weft {
namespace {

// A slice that is already too long is still doubled if that lengthens it by no more than this.
constexpr double kFreeGrowth = 1.25;

}  // namespace

Slicer::Slicer(std::vector<uint32_t> follows)
    : follows_(std::move(follows)),
      leaves_(std::bit_ceil(parts())),
      nodes_(size_t{2} * leaves_),
      recent_part_(std::numeric_limits<double>::infinity()) {}

TimeSlice Slicer::Next(uint32_t begin, Time length) const {
  uint32_t width = 1;
  for (; begin % (2 * width) == 0 && begin + width < parts(); width *= 2) {
    const double doubled = Cost(begin, 2 * width);
    if (doubled <= length.count()) continue;
    if (!MayOverlap(begin, 2 * width) || nodes_[NodeOf(begin, width)] == 0) break;
    // The only way to learn whether they do overlap is to try.
    if (nodes_[NodeOf(begin, 2 * width)] == 0) return {begin, std::min(begin + 2 * width, parts())};
    if (doubled > kFreeGrowth * Cost(begin, width)) break;
  }
  return {begin, std::min(begin + width, parts())};
}

Slicer::Time Slicer::Estimate(TimeSlice slice) const {
  return Time(Cost(slice.begin, std::bit_ceil(slice.end - slice.begin)));
}

void Slicer::Record(TimeSlice slice, Time took) {
  const uint32_t count = slice.end - slice.begin;
  if (count == 0) return;
  const uint32_t width = std::bit_ceil(count);
  const double measured = std::max(took.count(), 1.0);
  recent_part_ = measured / count;
  for (uint32_t part = slice.begin; part < slice.end; ++part) {
    double& leaf = nodes_[NodeOf(part, 1)];
    if (leaf == 0 || count == 1) leaf = recent_part_;
  }
  if (count == 1) return;
  const double ratio = measured / CostOfHalves(slice.begin, width);
  nodes_[NodeOf(slice.begin, width)] = std::min(ratio, 1.0);
  // Parts can't be slower together than apart, so the parts themselves have become slower.
  for (uint32_t part = slice.begin; ratio > 1 && part < slice.end; ++part) {
    nodes_[NodeOf(part, 1)] *= ratio;
  }
}

double Slicer::Cost(uint32_t begin, uint32_t width) const {
  if (begin >= parts()) return 0;
  const double node = nodes_[NodeOf(begin, width)];
  if (width == 1) return node > 0 ? node : recent_part_;
  return (node > 0 ? node : 1) * CostOfHalves(begin, width);
}

double Slicer::CostOfHalves(uint32_t begin, uint32_t width) const {
  return Cost(begin, width / 2) + Cost(begin + width / 2, width / 2);
}

bool Slicer::MayOverlap(uint32_t begin, uint32_t width) const {
  return std::all_of(follows_.begin() + begin, follows_.begin() + std::min(begin + width, parts()),
                     [&](uint32_t follows) { return follows <= begin; });
}

}  // namespace weft
