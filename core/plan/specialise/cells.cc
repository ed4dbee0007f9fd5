#include "core/plan/specialise/cells.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

constexpr int64_t kMaxRadius = 8;
constexpr int64_t kMaxElementBytes = 64;
constexpr uint64_t kMaxArrayBytes = uint64_t{1} << 30;  // Distances in a tiled kernel are ints.
// The grid's shape is taken from the first candidate that shows it, if one of so many does.
constexpr size_t kCandidatesToLookAt = 8;

int64_t Floor(int64_t a, int64_t b) { return static_cast<int64_t>(FloorDivide(a, b)); }

// A thread in a halo may compute on stale values. That is harmless only if it can do nothing else.
bool IsHarmless(const Candidate& candidate) {
  return candidate.threads.are_independent && candidate.threads.only_use_operands &&
         !candidate.threads.loop && !candidate.has_checks && candidate.box().Volume() > 0;
}

// Returns the first array that the candidate stores to.
std::optional<size_t> ResultOf(const Candidate& candidate) {
  const auto& arrays = candidate.footprints->arrays;
  const auto found = std::ranges::find_if(arrays, &ArrayFootprint::stores);
  return found == arrays.end() || !found->offsets ? std::nullopt
                                                  : std::optional<size_t>(found - arrays.begin());
}

std::optional<CellGrid> GridOf(Candidates candidates, const Plan& plan) {
  std::optional<CellGrid> grid;
  for (const Candidate& candidate :
       candidates.first(std::min(candidates.size(), kCandidatesToLookAt))) {
    const std::optional<size_t> result = ResultOf(candidate);
    if (!result || !IsHarmless(candidate)) break;
    const ArrayFootprint& array = candidate.footprints->arrays[*result];
    std::vector<int64_t> pitches;
    for (size_t d = 0; d < 3; ++d) {
      if (candidate.box().Extent(d) > 1) pitches.push_back(array.steps[d]);
    }
    std::ranges::sort(pitches);
    const auto bytes = static_cast<int64_t>(plan.buffers[candidate.buffers[*result]].bytes);
    if (pitches.empty() || pitches[0] <= 0 || bytes % pitches[0] != 0) break;
    // A launch of one dimension shows the grid's rows by how far its loads reach.
    for (const ArrayFootprint& read : candidate.footprints->arrays) {
      if (pitches.size() > 1 || !read.offsets || read.offsets->size() < 3 ||
          read.steps != array.steps)
        continue;
      std::vector<int64_t> distances;
      for (const ArrayFootprint::Offset& offset : *read.offsets)
        distances.push_back(offset.at - array.offsets->back().at);
      std::ranges::sort(distances);
      for (const int64_t distance : distances) {
        const bool is_mirrored = std::ranges::binary_search(distances, -distance);
        const bool is_central = std::ranges::binary_search(distances, distance - pitches[0]) ==
                                std::ranges::binary_search(distances, distance + pitches[0]);
        if (pitches.size() < 3 && distance > 2 * kMaxRadius * pitches.back() &&
            distance < bytes / 2 && is_mirrored && is_central)
          pitches.push_back(distance);
      }
    }
    CellGrid own = {.cells = bytes / pitches[0]};
    pitches.push_back((bytes + pitches.back() - 1) / pitches.back() * pitches.back());
    for (size_t level = 0; level + 1 < pitches.size(); ++level) {
      if (pitches[level + 1] % pitches[level] != 0) return grid;
      own.domain[level] = pitches[level + 1] / pitches[level];
    }
    if (grid && grid->cells != own.cells) break;
    grid = own;
    if (pitches.size() > 2) break;
  }
  return grid;
}

class StageFitter {
 public:
  StageFitter(const Candidate& candidate, const CellGrid& grid, const Plan& plan)
      : candidate_(candidate), grid_(grid), plan_(plan), box_(candidate.box()) {}

  // Finds which cell is each thread's own. Returns false unless they all have different ones.
  bool PlaceThreads() {
    const std::optional<size_t> result = ResultOf(candidate_);
    const int64_t bytes = result ? ElementBytes(*result) : 0;
    if (bytes == 0 || !IsHarmless(candidate_)) return false;
    const ArrayFootprint& array = candidate_.footprints->arrays[*result];
    const auto store = std::ranges::find_if(*array.offsets, &ArrayFootprint::Offset::stores);
    std::array<std::optional<size_t>, 3> dimensions;  // By level.
    first_cell_ = Floor(FirstByte(array, *store), bytes);
    for (size_t d = 0; d < 3; ++d) {
      own_.stage.origin[d] = box_.first[d];
      if (box_.Extent(d) == 1) continue;
      size_t level = 0;
      while (level < 3 &&
             (grid_.domain[level] == 1 || grid_.Pitch(level) * bytes != array.steps[d]))
        ++level;
      if (level == 3 || dimensions[level]) return false;
      dimensions[level] = d;
      pitches_[d] = grid_.Pitch(level);
    }
    if (!dimensions[0] || first_cell_ < 0) return false;
    int64_t last_cell = first_cell_;
    for (size_t level = 0; level < 3; ++level) {
      if (!dimensions[level]) continue;
      const size_t d = dimensions[level].value_or(0);
      int64_t span = 1;
      for (size_t inner = level; inner < 3 && (inner == level || !dimensions[inner]); ++inner) {
        own_.stage.axes[d][inner] = grid_.domain[inner] == 1 ? 0 : span;
        span *= grid_.domain[inner];
      }
      const int64_t start = first_cell_ / pitches_[d] % span;
      if (start + box_.Extent(d) > span) return false;
      own_.stage.origin[d] -= start;
      last_cell += (box_.Extent(d) - 1) * pitches_[d];
      const ThreadBox& inner = candidate_.footprints->inner;
      const int64_t edge = std::max(inner.first[d] - own_.stage.origin[d],
                                    span - 1 - (inner.last[d] - own_.stage.origin[d]));
      if (edge <= kMaxRadius && span == grid_.domain[level]) own_.edge[level] = edge;
    }
    return last_cell < grid_.cells;
  }

  // Returns false unless every access to the array is near its thread's cell, and every store at
  // it.
  bool AddUse(size_t at) {
    const ArrayFootprint& array = candidate_.footprints->arrays[at];
    const int64_t bytes = ElementBytes(at);
    if (bytes == 0 || !array.offsets || array.has_atomics) return false;
    for (size_t d = 0; d < 3; ++d) {
      if (box_.Extent(d) > 1 && !array.offsets->empty() && array.steps[d] != pitches_[d] * bytes)
        return false;
    }
    CellStage::Use use = {candidate_.buffers[at], &array};
    for (const ArrayFootprint::Offset& offset : *array.offsets) {
      // The generated kernel rounds in the same way.
      const int64_t all = grid_.cells * bytes;
      int64_t rest = FirstByte(array, offset) - first_cell_ * bytes;
      const int64_t turn = rest > all / 2 ? -all : rest < -all / 2 ? all : 0;
      own_.wraps |= turn != 0;
      rest += turn;
      for (size_t level = 3; level-- > 0;) {
        if (grid_.domain[level] == 1 && level > 0) continue;
        const int64_t pitch = grid_.Pitch(level) * bytes;
        const int64_t steps = Floor(rest + (level == 0 ? 0 : pitch / 2), pitch);
        if (std::abs(steps) > (offset.stores ? 0 : kMaxRadius)) return false;
        use.radius[level] = std::max(use.radius[level], std::abs(steps));
        own_.edge[level] = std::max(own_.edge[level], std::abs(steps));
        rest -= steps * pitch;
      }
      if (rest + offset.bytes > bytes || bytes % offset.bytes != 0 || (offset.stores && turn != 0))
        return false;
      use.is_whole &= offset.bytes == bytes;
    }
    own_.uses.push_back(use);
    return true;
  }

  CellStage& own() { return own_; }

 private:
  // Returns 0 unless the array has an element for each cell.
  int64_t ElementBytes(size_t at) const {
    const uint64_t bytes = plan_.buffers[candidate_.buffers[at]].bytes;
    const auto each = static_cast<int64_t>(bytes / grid_.cells);
    return bytes % grid_.cells == 0 && bytes <= kMaxArrayBytes && each <= kMaxElementBytes ? each
                                                                                           : 0;
  }

  // Where the access of the box's first thread is.
  int64_t FirstByte(const ArrayFootprint& array, const ArrayFootprint::Offset& offset) const {
    int64_t byte = offset.at;
    for (size_t d = 0; d < 3; ++d) byte += array.steps[d] * box_.first[d];
    return byte;
  }

  const Candidate& candidate_;
  const CellGrid& grid_;
  const Plan& plan_;
  const ThreadBox box_;
  CellStage own_;
  Coordinates pitches_{};
  int64_t first_cell_ = 0;
};

}  // namespace

CellSequence FindCells(Candidates candidates, const Plan& plan) {
  const std::optional<CellGrid> grid = GridOf(candidates, plan);
  if (!grid) return {};
  CellSequence sequence = {*grid};
  absl::flat_hash_set<BufferId> written;
  absl::flat_hash_set<BufferId> irregular;  // These must never be written.
  for (const Candidate& candidate : candidates) {
    StageFitter fitter(candidate, *grid, plan);
    bool fits = fitter.PlaceThreads();
    for (size_t at = 0; fits && at < candidate.buffers.size(); ++at) {
      const BufferId buffer = candidate.buffers[at];
      if (!fitter.AddUse(at)) irregular.insert(buffer);
      fits = !irregular.contains(buffer) ||
             !(candidate.footprints->arrays[at].stores || written.contains(buffer));
    }
    if (!fits) break;
    for (const CellStage::Use& use : fitter.own().uses) {
      if (use.footprint->stores) written.insert(use.buffer);
    }
    sequence.stages.push_back(std::move(fitter.own()));
  }
  for (CellStage& stage : sequence.stages)
    std::erase_if(stage.uses,
                  [&](const CellStage::Use& use) { return !written.contains(use.buffer); });
  return sequence;
}

}  // namespace weft
