// Copies, fills and transposes with any strides.

#include <tbb/parallel_for.h>

#include <algorithm>
#include <cstring>

#include "server/worker/backend/calls/nest.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

// A tile of this many units a side stays in the nearest cache while it is transposed.
constexpr int64_t kTile = 32;
constexpr int64_t kBytesOfATask = 256 << 10;

template <size_t kUnit>
void Move(Nest nest, const char* from, char* to) {
  const Nest::Loop inner = nest.TakeLast();
  // The loop that walks the source in its own order goes next to the one that so walks the target.
  const auto along_source = std::ranges::find(
      nest.loops, int64_t{kUnit}, [](const Nest::Loop& loop) { return loop.strides[0]; });
  if (along_source != nest.loops.end())
    std::rotate(along_source, along_source + 1, nest.loops.end());
  const Nest::Loop outer = nest.TakeLast();
  const int64_t width = inner.strides[0] == kUnit ? inner.count : kTile;
  const int64_t bands = (outer.count + kTile - 1) / kTile;
  const tbb::blocked_range<int64_t> all(
      0, nest.Count() * bands,
      kBytesOfATask / (std::min(kTile, outer.count) * inner.count * kUnit) + 1);
  tbb::parallel_for(all, [&](const tbb::blocked_range<int64_t>& some) {
    for (int64_t band = some.begin(); band < some.end(); ++band) {
      const auto offsets = nest.OffsetsAt(band / bands);
      const int64_t top = band % bands * kTile;
      for (int64_t left = 0; left < inner.count; left += width) {
        for (int64_t i = top; i < std::min(top + kTile, outer.count); ++i) {
          const char* source = from + offsets[0] + i * outer.strides[0];
          char* target = to + offsets[1] + i * outer.strides[1];
          for (int64_t j = left; j < std::min(left + width, inner.count); ++j)
            std::memcpy(target + j * inner.strides[1], source + j * inner.strides[0], kUnit);
        }
      }
    }
  });
}

absl::Status RunMove(const Call& call) {
  const auto* from =
      static_cast<const char*>(call.last() == 0 ? call.factors[0] : call.operands[0]);
  char* to = call.operand<char>(call.last());
  const uint32_t unit = UnitOf(call.step, from, to);
  const auto move = unit == 16  ? Move<16>
                    : unit == 8 ? Move<8>
                    : unit == 4 ? Move<4>
                    : unit == 2 ? Move<2>
                                : Move<1>;
  move(MoveOf(call.step, unit), from, to);
  return absl::OkStatus();
}

const Routine kRoutines[] = {{"copy", RunMove}, {"fill", RunMove}, {"transpose", RunMove}};

}  // namespace
}  // namespace weft::cpu
