#include "core/plan/passes/levels.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/plan/cost.h"

namespace weft {
namespace {

// Lists the steps by rank, and within a rank in their own order. Returns where each rank starts.
template <typename Rank>
std::vector<uint32_t> CountingSort(const IdVector<StepId, Rank>& ranks, size_t rank_count,
                                   std::vector<StepId>& sorted) {
  std::vector<uint32_t> starts(rank_count + 2);
  for (const Rank rank : ranks) ++starts[static_cast<uint32_t>(rank) + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  sorted.resize(ranks.size());
  for (uint32_t step = 0; step < ranks.size(); ++step) {
    sorted[starts[static_cast<uint32_t>(ranks[StepId{step}]) + 1]++] = StepId{step};
  }
  starts.pop_back();
  return starts;
}

// Adds the id to the group's list, unless it is there. Most ids are repeats, which `seen_by`
// filters out before the list is sorted.
void AddOnce(auto id, uint32_t group, std::vector<uint32_t>& seen_by, auto& list) {
  if (Number(id) >= seen_by.size()) seen_by.resize(2 * size_t{Number(id)} + 1, UINT32_MAX);
  if (std::exchange(seen_by[Number(id)], group) != group) list.push_back(id);
}

}  // namespace

Groups::Groups(const Plan& plan, const Block& block, const Rule& rule)
    : group_of_(block.steps.size()) {
  // A step's rank is twice its level, plus one if it isn't counted, since it may then follow the
  // counted steps of its level.
  IdVector<StepId, uint32_t> ranks;
  ranks.reserve(block.steps.size());
  uint32_t highest = 0;
  for (const Step& step : block.steps) {
    uint32_t level = 0;
    for (const StepId earlier : step.after) level = std::max(level, ranks[earlier] / 2);
    ranks.push_back(2 * level + (rule.counts(step) ? 2 : 1));
    highest = std::max(highest, ranks.back());
  }
  std::vector<StepId> order;
  CountingSort(ranks, highest + 1, order);

  struct Open {
    StepId group{};
    uint32_t members = 0;
  };
  const IdVector<StepId, uint32_t> ready = ReadyTimes(plan, block);
  absl::flat_hash_map<std::pair<MergeKey, uint32_t>, Open> open_groups;
  uint32_t rank = 0;
  uint32_t count = 0;
  for (const StepId id : order) {
    if (std::exchange(rank, ranks[id]) != rank) open_groups.clear();
    const std::optional<MergeKey> key = rank % 2 == 0 ? rule.key(block.steps[id]) : std::nullopt;
    if (!key) {
      group_of_[id] = StepId{count++};
      continue;
    }
    Open& open = open_groups[{*key, ready[id]}];
    if (open.members++ % rule.most_members == 0) open.group = StepId{count++};
    group_of_[id] = open.group;
  }
  starts_ = CountingSort(group_of_, count, members_);
}

IdVector<StepId, Step> Groups::Outline(const Block& block) const {
  IdVector<StepId, Step> steps;
  steps.reserve(size());
  std::vector<uint32_t> steps_seen;
  std::vector<uint32_t> tasks_seen;
  for (uint32_t group = 0; group < size(); ++group) {
    const std::span<const StepId> ids = members(StepId{group});
    Step& step = steps.emplace_back(JoinStep{}, block.steps[ids.front()].place);
    for (const StepId id : ids) {
      const Step& member = block.steps[id];
      for (const StepId earlier : member.after)
        AddOnce(group_of_[earlier], group, steps_seen, step.after);
      for (const LabelId task : member.tasks) AddOnce(task, group, tasks_seen, step.tasks);
    }
    std::ranges::sort(step.after);
    std::ranges::sort(step.tasks);
  }
  return steps;
}

MergeKey ShapeKey(const Step& launch, uint32_t code, uint32_t variant) {
  const auto& action = std::get<LaunchStep>(launch.action);
  const Dim3 block = action.shape.block;
  return {Number(launch.place),
          code,
          variant,
          block.x,
          block.y,
          block.z,
          action.shape.shared_bytes,
          static_cast<uint32_t>(std::bit_width(BlocksOf(action) - 1))};
}

}  // namespace weft
