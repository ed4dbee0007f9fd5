#include "core/plan/specialise/merge.h"

#include <algorithm>
#include <bit>

#include "core/memory/range_allocator.h"
#include "core/plan/specialise/estimates.h"
#include "core/plan/specialise/reshape.h"

namespace weft {
namespace {

using Array = SpecialisedKernel::Array;
using Schedule = SpecialisedKernel::Schedule;
using Stage = SpecialisedKernel::Stage;

// A job can give way, or be cancelled, only between two launches.
constexpr double kMostMergedMicroseconds = 1000;
constexpr uint32_t kMaxStaticSharedBytes = 48 << 10;
constexpr uint32_t kWarpThreads = 32;
constexpr uint32_t kMaxBlockThreads = 1024;

// What a sequence of candidates has touched, by thread or by block.
class Ownership {
 public:
  explicit Ownership(std::vector<Touch> ArrayFootprint::* touches) : touches_(touches) {}

  // Whether the candidate meets none of the sequence, but for each thread or block meeting itself.
  bool Admits(const Candidate& candidate) const {
    for (size_t at = 0; at < candidate.buffers.size(); ++at) {
      const auto earlier = owned_.find(candidate.buffers[at]);
      if (earlier == owned_.end()) continue;
      for (const Touch& ours : candidate.footprints->arrays[at].*touches_) {
        const auto meets = [&](const Touch& theirs) {
          return (ours.stores || theirs.stores) && MayMeetAcrossThreads(ours, theirs);
        };
        if (std::ranges::any_of(earlier->second, meets)) return false;
      }
    }
    return true;
  }

  void Add(const Candidate& candidate) {
    for (size_t at = 0; at < candidate.buffers.size(); ++at) {
      for (const Touch& touch : candidate.footprints->arrays[at].*touches_)
        AddTouch(touch, owned_[candidate.buffers[at]]);
    }
  }

  void Clear() { owned_.clear(); }

 private:
  std::vector<Touch> ArrayFootprint::* touches_;
  absl::flat_hash_map<BufferId, std::vector<Touch>> owned_;
};

// Keeps a merged launch short.
class TimeBudget {
 public:
  explicit TimeBudget(const Tuning& tuning) : tuning_(tuning) {}

  bool Spend(const Candidate& candidate) {
    const bool is_first = spent_ == 0;
    const double threads =
        std::max(candidate.box().Volume() / tuning_.multiprocessors, kThreadsOfAMultiprocessor / 4);
    spent_ += threads * (candidate.Instructions() + 1) / kInstructionsPerMicrosecond;
    return is_first || spent_ <= kMostMergedMicroseconds;
  }

 private:
  const Tuning& tuning_;
  double spent_ = 0;
};

// The static shared memory of a launch's distinct kernels adds up.
class SharedBudget {
 public:
  bool Spend(const Candidate& candidate) {
    if (candidate.threads.shared_bytes == 0 || std::ranges::contains(kernels_, candidate.kernel))
      return true;
    kernels_.push_back(candidate.kernel);
    bytes_ += candidate.threads.shared_bytes;
    return kernels_.size() == 1 || bytes_ <= kMaxStaticSharedBytes / 2;
  }

 private:
  std::vector<KernelId> kernels_;
  uint64_t bytes_ = 0;
};

uint32_t MostDynamicSharedBytes(Candidates candidates) {
  uint32_t bytes = 0;
  for (const Candidate& candidate : candidates)
    bytes = std::max(bytes, candidate.shape.shared_bytes);
  return bytes;
}

// How many threads of one block a candidate keeps busy, one after another.
double SlotsOf(const Candidate& candidate) {
  if (!candidate.threads.are_independent)
    return static_cast<double>(candidate.shape.grid.Volume()) * kMaxBlockThreads;
  const ThreadBox& box = candidate.box();
  return static_cast<double>(RoundUp(box.Extent(0), kWarpThreads)) * box.Extent(1) * box.Extent(2);
}

// How many of a thread's accesses to memory are to another cache line than its neighbour's.
double ScatteredAccessesOf(const Candidate& candidate, const Plan& plan, const Tuning& tuning) {
  constexpr int64_t kLineBytes = 128;
  double count = 0;
  for (size_t at = 0; at < candidate.buffers.size(); ++at) {
    const ArrayFootprint& array = candidate.footprints->arrays[at];
    if (std::abs(array.steps[0]) >= kLineBytes &&
        plan.buffers[candidate.buffers[at]].bytes > tuning.shared_bytes)
      count += static_cast<double>(array.by_thread.size());
  }
  return count * candidate.footprints->passes;
}

// Arrays that the stages write are held in shared memory, as far as there is room and the copies
// take less time than the stages' trips to the cache would.
void HoldArrays(Candidates candidates, const Plan& plan, const Tuning& tuning, Draft& draft) {
  constexpr uint64_t kBytesWorthAStage = 1024;
  for (size_t at = 0; at < draft.buffers.size(); ++at) {
    const uint64_t bytes = plan.buffers[draft.buffers[at]].bytes;
    size_t users = 0;
    bool has_atomics = false;
    for (const Candidate& candidate : candidates) {
      const size_t own =
          std::ranges::find(candidate.buffers, draft.buffers[at]) - candidate.buffers.begin();
      if (own == candidate.buffers.size()) continue;
      ++users;
      has_atomics |= candidate.footprints->arrays[own].has_atomics;
    }
    if (!draft.kernel.arrays[at].is_written || has_atomics || users < 4 ||
        bytes > users * kBytesWorthAStage ||
        draft.shared_bytes + RoundUp(bytes, 16) > tuning.shared_bytes)
      continue;
    draft.kernel.arrays[at] = {.is_written = true,
                               .home = Array::Home::kSharedMemory,
                               .bytes = static_cast<uint32_t>(bytes),
                               .shared_at = draft.shared_bytes,
                               .is_loaded = true,
                               .is_stored = true};
    draft.shared_bytes += RoundUp(bytes, 16);
  }
}

}  // namespace

std::optional<Draft> MergeInThreads(Candidates candidates, const Tuning& tuning, bool reshapes) {
  Ownership ownership(&ArrayFootprint::by_thread);
  TimeBudget time(tuning);
  ThreadBox hull;
  double most = 0;
  size_t count = 0;
  for (const Candidate& candidate : candidates) {
    hull = hull.Hull(candidate.box());
    most = std::max(most, candidate.box().Volume());
    // A row and a column of threads would make a square of idle ones.
    if (!candidate.threads.are_independent || hull.Volume() > 2 * most || !time.Spend(candidate) ||
        (!reshapes && candidate.shape.block != candidates[0].shape.block) ||
        !ownership.Admits(candidate))
      break;
    ownership.Add(candidate);
    ++count;
  }
  if (count == 0) return std::nullopt;
  Draft draft(candidates, std::vector<Stage>(count));
  return Reshape(candidates.first(draft.length), tuning, reshapes, draft)
             ? std::optional(std::move(draft))
             : std::nullopt;
}

std::optional<Draft> MergeInBlocks(Candidates candidates, const Tuning& tuning) {
  const LaunchShape& shape = candidates[0].shape;
  Ownership by_block(&ArrayFootprint::by_block);
  Ownership since_barrier(&ArrayFootprint::by_thread);
  TimeBudget time(tuning);
  SharedBudget shared;
  bool uses_shared = false;  // Since the last barrier.
  std::vector<Stage> stages;
  for (const Candidate& candidate : candidates) {
    if (candidate.kind != Candidate::Kind::kKernel || candidate.shape.grid != shape.grid ||
        candidate.shape.block != shape.block || !time.Spend(candidate) ||
        !shared.Spend(candidate) || !by_block.Admits(candidate))
      break;
    const bool follows_barrier =
        (uses_shared && !candidate.threads.are_independent) || !since_barrier.Admits(candidate);
    if (follows_barrier) since_barrier.Clear();
    uses_shared = (uses_shared && !follows_barrier) || !candidate.threads.are_independent;
    by_block.Add(candidate);
    since_barrier.Add(candidate);
    stages.push_back({.keeps_blocks = true, .follows_barrier = follows_barrier});
    if (!candidate.threads.end_together) break;
  }
  if (stages.empty()) return std::nullopt;
  Draft draft(candidates, std::move(stages));
  draft.kernel.schedule = Schedule::kBlocks;
  draft.kernel.block = shape.block;
  draft.grid = shape.grid;
  draft.shared_bytes = MostDynamicSharedBytes(candidates.first(draft.length));
  return draft;
}

std::optional<Draft> MergeInOneBlock(Candidates candidates, const Plan& plan,
                                     const Tuning& tuning) {
  std::optional<Dim3> block;
  SharedBudget shared;
  std::vector<Stage> stages;
  for (const Candidate& candidate : candidates) {
    const bool keeps_blocks = !candidate.threads.are_independent;
    const double microseconds =
        kBarrierMicroseconds +
        SlotsOf(candidate) * (candidate.Instructions() / kInstructionsPerMicrosecond +
                              ScatteredAccessesOf(candidate, plan, tuning) / kLinesPerMicrosecond);
    if (microseconds > tuning.one_block_margin * MicrosecondsAlone(candidate, tuning) ||
        !candidate.threads.end_together || !shared.Spend(candidate) ||
        (keeps_blocks && block.value_or(candidate.shape.block) != candidate.shape.block))
      break;
    if (keeps_blocks) block = candidate.shape.block;
    stages.push_back({.keeps_blocks = keeps_blocks,
                      .is_flat = candidate.footprints->all.Extent(1) == 1,
                      .follows_barrier = true});
  }
  if (stages.size() < 2) return std::nullopt;
  Draft draft(candidates, std::move(stages));
  candidates = candidates.first(draft.length);
  double slots = kWarpThreads;
  for (const Candidate& candidate : candidates) slots = std::max(slots, SlotsOf(candidate));
  draft.kernel.schedule = Schedule::kOneBlock;
  draft.kernel.block = block.value_or(
      Dim3{std::bit_ceil(static_cast<uint32_t>(std::min<double>(slots, kMaxBlockThreads)))});
  draft.shared_bytes = MostDynamicSharedBytes(candidates);
  if (!block) HoldArrays(candidates, plan, tuning, draft);
  return draft;
}

}  // namespace weft
