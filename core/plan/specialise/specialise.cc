#include "core/plan/specialise/specialise.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/memory/range_allocator.h"
#include "core/plan/cost.h"
#include "core/plan/passes/functions.h"
#include "core/plan/passes/notes.h"
#include "core/plan/specialise/estimates.h"
#include "core/plan/specialise/merge.h"
#include "core/plan/specialise/tile.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

using Schedule = SpecialisedKernel::Schedule;

constexpr size_t kMaxStages = 512;
constexpr size_t kLongMerge = 32;
// More small launches than this side by side are better batched.
constexpr uint32_t kMaxWidth = 4;
// Once a sequence has proved not worth tiling, so many of its candidates aren't tried again.
constexpr size_t kCandidatesBetweenTries = 16;

// For each step, how many launches could start as early as it does.
IdVector<StepId, uint32_t> Widths(const Block& block) {
  IdVector<StepId, uint32_t> levels;
  std::vector<uint32_t> launches(block.steps.size() + 1);
  for (const Step& step : block.steps) {
    uint32_t level = 0;
    for (const StepId earlier : step.after) level = std::max(level, levels[earlier]);
    const bool is_launch = std::holds_alternative<LaunchStep>(step.action);
    levels.push_back(level + is_launch);
    launches[levels.back()] += is_launch;
  }
  for (uint32_t& level : levels) level = launches[level];
  return levels;
}

// A kernel that holds an array on the chip writes all of it back, so it can't run beside a step
// that uses another part.
void OrderUsersOf(const absl::flat_hash_set<BufferId>& buffers, Block& block) {
  absl::flat_hash_map<BufferId, std::pair<std::optional<StepId>, StepIds>> users;
  for (StepId id{}; id < block.steps.NextId(); id = StepId{Number(id) + 1}) {
    StepIds after = block.steps[id].after;
    ForEachBuffer(block.steps[id], [&](BufferId buffer, bool write) {
      if (!buffers.contains(buffer)) return;
      auto& [writer, readers] = users[buffer];
      if (writer) after.push_back(*writer);
      if (!write) return readers.push_back(id);
      after.insert(after.end(), readers.begin(), readers.end());
      readers.clear();
      writer = id;
    });
    SortUnique(after);
    if (!after.empty() && after.back() == id) after.pop_back();
    block.steps[id].after = std::move(after);
  }
}

class Specialiser {
 public:
  Specialiser(const PlanRequest& request, const PassContext& context, PlannedJob& job)
      : request_(request),
        tuning_(request.tuning.value_or(Tuning())),
        job_(job),
        plan_(job.plan),
        finder_(request, job.plan),
        notes_("specialise", plan_, context),
        reshape_notes_("reshape", plan_, context),
        overlap_notes_("overlap", plan_, context),
        merge_notes_("merge", plan_, context),
        tile_notes_("tile", plan_, context) {}

  void Run() && {
    for (Block& block : plan_.blocks) Rewrite(block);
    std::vector<LaunchStep> launches =
        std::move(drafts_).Finish(request_.graph.kernels.NextId(), job_.specialised);
    for (Block& block : plan_.blocks) {
      for (Step& step : block.steps) {
        if (IsSpecialised(step))
          step.action = std::move(launches[Number(std::get<LaunchStep>(step.action).kernel)]);
      }
      if (!held_.empty()) OrderUsersOf(held_, block);
    }
  }

 private:
  bool IsOn(std::string_view pass) const {
    return !std::ranges::contains(request_.shape.disabled_passes, pass);
  }

  std::vector<std::optional<Candidate>> FindCandidates(const Block& block) {
    const IdVector<StepId, uint32_t> widths = Widths(block);
    std::vector<std::optional<Candidate>> found;
    for (const Step& step : block.steps) {
      const auto* launch = std::get_if<LaunchStep>(&step.action);
      const bool is_wide = widths[StepId{static_cast<uint32_t>(found.size())}] > kMaxWidth;
      std::optional<Candidate>& candidate = found.emplace_back();
      if (launch != nullptr && is_wide && IsSmall(*launch)) {
        notes_.Add("left $0 small [launch|launches] to be batched with those beside [it|them]",
                   step);
      } else if (auto own = finder_.OfLaunch(step)) {
        candidate = *std::move(own);
      } else if (own.error() != nullptr) {
        notes_.Add(own.error(), step);
      }
    }
    // A copy or a fill gains only by merging or overlapping with a launch.
    constexpr size_t kMostMovesInARow = 4;
    const auto is_launch = [](const auto& one) {
      return one && one->kind <= Candidate::Kind::kBody;
    };
    for (size_t at = 0; at < found.size(); ++at) {
      const size_t first = at - std::min(at, kMostMovesInARow);
      const auto around = std::span(found).subspan(
          first, std::min(found.size(), at + 1 + kMostMovesInARow) - first);
      if (!found[at] && std::ranges::any_of(around, is_launch))
        found[at] = finder_.OfMove(block.steps.data()[at]);
    }
    return found;
  }

  void Rewrite(Block& block) {
    DissolveJoins(block.steps);
    std::vector<std::optional<Candidate>> found = FindCandidates(block);
    old_ = std::exchange(block.steps, {});
    replacements_.clear();
    while (replacements_.size() < old_.size()) {
      // A sequence is steps that follow each other, so merging some of them makes no cycle.
      std::vector<Candidate> sequence;
      std::vector<BufferId> buffers;
      const size_t start = replacements_.size();
      for (size_t at = start;
           at < old_.size() && found[at] && old_.data()[at].place == old_.data()[start].place;
           ++at) {
        const auto overlaps = [&](BufferId buffer) {
          return OverlapsAnother(plan_, buffer, buffers);
        };
        if (buffers.size() > kMaxStages || std::ranges::any_of(found[at]->buffers, overlaps)) break;
        for (const BufferId buffer : found[at]->buffers) {
          if (!std::ranges::contains(buffers, buffer)) buffers.push_back(buffer);
        }
        // A kernel that may print or fail an assert stays alone, so that those keep their order and
        // name their task.
        const bool is_alone = !found[at]->threads.only_use_operands;
        if (is_alone && !sequence.empty()) break;
        sequence.push_back(*std::move(found[at]));
        if (is_alone) break;
      }
      if (sequence.empty()) Keep(block);
      untiled_ = 0;
      for (Candidates rest = sequence; !rest.empty();
           rest = Candidates(sequence).subspan(replacements_.size() - start))
        Replace(rest, block);
    }
  }

  // Drafts launches for one or more of the first candidates.
  std::vector<Draft> Choose(Candidates candidates) {
    const bool merges = IsOn("merge") && IsOn("batch") && IsOn("chain");
    const Candidates near = candidates.first(std::min(candidates.size(), merges ? kMaxStages : 1));
    std::optional<Draft> best = MergeInThreads(near, tuning_, IsOn("reshape"));
    const auto length = [&] { return best ? best->length : 0; };
    // Nothing beats merging in threads, even if that takes one more launch, as for a first copy.
    size_t to_beat = length();
    if (to_beat > 0 && to_beat < near.size()) {
      const std::optional<Draft> next =
          MergeInThreads(near.subspan(to_beat), tuning_, IsOn("reshape"));
      if (next && next->length >= kLongMerge) to_beat += next->length;
    }
    const auto consider = [&](std::optional<Draft> draft) {
      if (!draft || draft->length <= to_beat) return;
      to_beat = draft->length;
      best = std::move(draft);
    };
    if (to_beat < near.size()) consider(MergeInBlocks(near, tuning_));
    if (to_beat < near.size()) consider(MergeInOneBlock(near, plan_, tuning_));
    if (IsOn("tile") && to_beat < near.size() + !merges && untiled_ == 0 &&
        tuning_.tile_margin > 0) {
      const size_t least = std::max<size_t>(to_beat + to_beat / 2 + 1, 2);
      std::vector<Draft> tiles =
          Tile(candidates, least, plan_, tuning_, [&](BufferId buffer) { return SpareOf(buffer); });
      if (!tiles.empty()) return tiles;
      if (++failed_tilings_ > kCandidatesBetweenTries) untiled_ = kCandidatesBetweenTries;
    }
    untiled_ -= std::min(untiled_, std::max<size_t>(length(), 1));
    std::vector<Draft> drafts;
    if (best) drafts.push_back(*std::move(best));
    return drafts;
  }

  void Replace(Candidates candidates, Block& block) {
    std::vector<Draft> drafts = Choose(candidates);
    std::vector<Step> steps;
    size_t end = replacements_.size();
    for (Draft& draft : drafts) {
      const bool is_short = draft.grid.Volume() * draft.kernel.block.Volume() <=
                            tuning_.multiprocessors * kThreadsOfAMultiprocessor / 2;
      draft.kernel.overlaps = IsOn("overlap");
      draft.kernel.triggers_early = draft.kernel.overlaps && tuning_.triggers_early && is_short &&
                                    (draft.grid.Volume() == 1 || !candidates[0].threads.loop);
      Step& step = steps.emplace_back(JoinStep{}, old_.data()[end].place);
      for (const Step& member : std::span(old_).subspan(end, draft.length)) {
        step.tasks.insert(step.tasks.end(), member.tasks.begin(), member.tasks.end());
        for (const StepId earlier : member.after) {
          if (Number(earlier) < replacements_.size())
            steps[0].after.push_back(replacements_[earlier]);
        }
      }
      SortUnique(step.tasks);
      end += draft.length;
    }
    std::vector<Draft> noted = notes_.wanted() ? drafts : std::vector<Draft>();
    for (const Draft& draft : drafts) {
      for (size_t at = 0; at < draft.buffers.size(); ++at) {
        if (draft.kernel.arrays[at].bytes != 0) held_.insert(draft.buffers[at]);
      }
      held_.insert(draft.targets.begin(), draft.targets.end());
    }
    const std::optional<size_t> first =
        drafts.empty() ? std::nullopt : drafts_.Add(std::move(drafts));
    if (!first) {
      notes_.Add("left $0 [step|steps] alone, since the plan has enough kernels of its own",
                 old_.data()[replacements_.size()]);
      untiled_ = kCandidatesBetweenTries;
      return Keep(block);
    }
    for (size_t at = 0; at < steps.size(); ++at) {
      if (!noted.empty()) Note(noted[at], candidates[0], steps[at]);
      SortUnique(steps[at].after);
      if (at > 0) steps[at].after = {StepId{static_cast<uint32_t>(block.steps.size() - 1)}};
      // Until the table is finished, the launch has only the number of its draft.
      steps[at].action = LaunchStep{.kernel = KernelId{static_cast<uint32_t>(*first + at)},
                                    .code = LaunchStep::Code::kSpecialised};
      block.steps.push_back(std::move(steps[at]));
    }
    replacements_.resize(end, StepId{static_cast<uint32_t>(block.steps.size() - 1)});
  }

  void Keep(Block& block) {
    Step& step = old_[replacements_.NextId()];
    for (StepId& earlier : step.after) earlier = replacements_[earlier];
    SortUnique(step.after);
    replacements_.push_back(block.steps.Add(std::move(step)));
  }

  void Note(const Draft& draft, const Candidate& first, const Step& step) {
    const SpecialisedKernel& kernel = draft.kernel;
    notes_.Add("compiles the sizes and scalars of $1 [step|steps] into $0 [launch|launches]", step,
               draft.length);
    if (kernel.overlaps)
      overlap_notes_.Add("lets $0 [launch|launches] start before the one in front has ended", step);
    if (IsOn("reshape") && kernel.schedule == Schedule::kThreads &&
        (kernel.block != first.shape.block || kernel.items != Dim3{}))
      reshape_notes_.Add("deals the threads of $0 [launch|launches] into other blocks", step);
    if (kernel.schedule == Schedule::kTiles) {
      tile_notes_.Add("runs $1 [step|steps] as $0 [launch|launches] on overlapped tiles", step,
                      draft.length);
    } else if (draft.length > 1) {
      merge_notes_.Add(kernel.schedule == Schedule::kThreads
                           ? "runs $1 steps that meet only within a thread as $0 [launch|launches]"
                       : kernel.schedule == Schedule::kBlocks
                           ? "runs $1 steps that meet only within a block as $0 [launch|launches]"
                           : "runs $1 small steps as $0 [launch|launches] of one block",
                       step, draft.length);
    }
  }

  // It is at the end of the job's own memory at that place.
  std::optional<BufferId> SpareOf(BufferId buffer) {
    if (const auto known = spares_.find(buffer); known != spares_.end()) return known->second;
    const Place place = plan_.PlaceOf(buffer);
    const uint64_t bytes = plan_.buffers[buffer].bytes;
    uint64_t used = RoundUp(bytes, kBufferAlignment);
    for (const Region& region : plan_.regions)
      used += region.place == place ? RoundUp(region.bytes, kBufferAlignment) : 0;
    // Speed isn't worth evicting other data for.
    if (used > request_.device_budgets[DeviceIndex(place)] / 2) return std::nullopt;
    auto scratch = std::ranges::find(job_.scratch, place,
                                     [&](RegionId id) { return plan_.regions[id].place; });
    if (scratch == job_.scratch.end())
      scratch = job_.scratch.insert(scratch, plan_.regions.Add({place, 0}));
    const uint64_t offset = RoundUp(plan_.regions[*scratch].bytes, kBufferAlignment);
    plan_.regions[*scratch].bytes = offset + bytes;
    return spares_[buffer] = plan_.buffers.Add(
               {*scratch, offset, bytes, "spare for " + plan_.buffers[buffer].name});
  }

  const PlanRequest& request_;
  const Tuning tuning_;
  PlannedJob& job_;
  Plan& plan_;
  CandidateFinder finder_;
  Notes notes_;
  Notes reshape_notes_;
  Notes overlap_notes_;
  Notes merge_notes_;
  Notes tile_notes_;
  DraftTable drafts_;
  absl::flat_hash_map<BufferId, BufferId> spares_;
  absl::flat_hash_set<BufferId> held_;
  size_t failed_tilings_ = 0;
  size_t untiled_ = 0;  // How many more candidates aren't tried.

  IdVector<StepId, Step> old_;             // Of the current block.
  IdVector<StepId, StepId> replacements_;  // The new step that ends each one's work, so far.
};

}  // namespace

void Specialise(const PlanRequest& request, const PassContext& context, PlannedJob& job) {
  if (!job.staged) Specialiser(request, context, job).Run();
}

std::vector<Tuning> TuningsToTry(uint32_t multiprocessors, uint32_t shared_bytes) {
  std::vector<Tuning> tunings = {
      {.items = 4,
       .unrolled_instructions = 400,
       .one_block_margin = 0.8,
       .tile_margin = 1,
       .tile_items = 4,
       .triggers_early = true},
      {.items = 8,
       .unrolled_instructions = 1200,
       .one_block_margin = 2,
       .tile_margin = 1.5,
       .tile_items = 8},
      {.items = 2, .tile_margin = 0.6, .tile_items = 16, .triggers_early = true},
      {.items = 1}};
  for (Tuning& tuning : tunings) {
    tuning.multiprocessors = multiprocessors;
    tuning.shared_bytes = shared_bytes;
  }
  return tunings;
}

}  // namespace weft
