#include "core/plan/specialise/reshape.h"

#include <algorithm>
#include <bit>

#include "core/plan/specialise/estimates.h"

namespace weft {
namespace {

constexpr uint32_t kWarpThreads = 32;
constexpr uint32_t kUsualThreads = 256;
constexpr int64_t kMaxGridHeight = 65535;
constexpr uint32_t kMaxBlockDepth = 64;
// Longer code hides its own waits, and would be slow to compile several times over.
constexpr uint64_t kMaxInstructionsOfItems = 1200;

// A block of so many threads that is no larger than the box needs, and at most `width` wide unless
// the box has too few rows.
Dim3 BlockFor(const ThreadBox& box, uint32_t threads, uint32_t width) {
  const auto fitted = [&](size_t d, uint32_t most) {
    return static_cast<uint32_t>(
        std::min<uint64_t>(std::bit_ceil<uint64_t>(box.Extent(d)), std::max(most, 1U)));
  };
  Dim3 block = {fitted(0, std::min(width, threads))};
  block.y = fitted(1, threads / block.x);
  block.z = fitted(2, std::min(threads / block.x / block.y, kMaxBlockDepth));
  block.x = fitted(0, threads / block.y / block.z);
  return block;
}

}  // namespace

bool Reshape(Candidates candidates, const Tuning& tuning, bool reshapes, Draft& draft) {
  ThreadBox box;
  ThreadBox inner = candidates[0].footprints->inner;
  bool loops = false;
  for (const Candidate& candidate : candidates) {
    box = box.Hull(candidate.box());
    inner = inner.Overlap(candidate.footprints->inner);
    loops |= candidate.threads.loop;
  }
  if (box.Volume() == 0) box.last = {};
  // A warp's accesses stay as well aligned as they were.
  if (box.first[0] < kWarpThreads && box.Extent(0) > kWarpThreads) box.first[0] = 0;
  uint64_t instructions = 0;
  for (size_t loop = 0, at = 0; loop < draft.kernel.loops.size(); ++loop) {
    for (size_t stage = 0; stage < draft.kernel.loops[loop].stages.size(); ++stage)
      instructions += candidates[at++].threads.instructions;
  }

  SpecialisedKernel& kernel = draft.kernel;
  const double of_each = box.Volume() / tuning.multiprocessors;
  const bool is_long = loops || draft.length > 8;
  if (is_long && of_each < kThreadsOfAMultiprocessor / 2)
    kernel.unrolled_instructions = tuning.unrolled_instructions;
  if (!reshapes) {
    kernel.block = candidates[0].kind == Candidate::Kind::kKernel
                       ? candidates[0].shape.block
                       : BlockFor(box, kUsualThreads, kUsualThreads);
  } else if (is_long) {
    // Small blocks spread evenly. Tall ones keep the reuse between rows that a loop may have.
    const auto threads =
        static_cast<uint32_t>(std::clamp<double>(of_each / 4, kWarpThreads, kUsualThreads));
    kernel.block = BlockFor(box, std::bit_floor(threads), kWarpThreads);
  } else {
    kernel.block = BlockFor(box, of_each < kUsualThreads ? kUsualThreads / 2 : kUsualThreads,
                            2 * kWarpThreads);
  }
  if (reshapes && 2 * inner.Volume() > box.Volume()) {
    const double most = std::min(
        {static_cast<double>(tuning.items), of_each / (kThreadsOfAMultiprocessor / (loops ? 4 : 2)),
         static_cast<double>(kMaxInstructionsOfItems) / static_cast<double>(instructions)});
    const uint32_t items = std::bit_floor(static_cast<uint32_t>(std::max(most, 1.0)));
    // Neighbouring rows often share loads.
    if (box.Extent(1) >= 8 * int64_t{items} * kernel.block.y) {
      kernel.items.y = items;
    } else if (box.Extent(0) >= 8 * int64_t{items} * kernel.block.x) {
      kernel.items.x = items;
    }
  }
  const auto blocks = [&](size_t d, uint32_t each) { return (box.Extent(d) + each - 1) / each; };
  const int64_t height = blocks(1, kernel.block.y * kernel.items.y);
  const int64_t depth = blocks(2, kernel.block.z);
  draft.grid = {static_cast<uint32_t>(blocks(0, kernel.block.x * kernel.items.x)),
                static_cast<uint32_t>(height), static_cast<uint32_t>(depth)};
  // A second copy of the code pays only if it lets several items or stages run as one stretch.
  draft.SetBoxes(box, kernel.items.Volume() > 1 || draft.length > 1 ? inner : ThreadBox());
  return std::max(height, depth) <= kMaxGridHeight;
}

}  // namespace weft
