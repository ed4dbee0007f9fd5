// The chain pass. First, the small launches of each level that share a kernel group and a shape
// become a *stage*. Then stages that wait only for each other become one launch, if they have few
// enough blocks to synchronise within it. Any other stage in a run of stages becomes a chain by
// itself, which a GPU starts while the one before it still runs.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "core/memory/range_allocator.h"
#include "core/plan/chain_table.h"
#include "core/plan/cost.h"
#include "core/plan/passes/functions.h"
#include "core/plan/passes/levels.h"
#include "core/plan/passes/notes.h"
#include "core/plan/passes/simple_loop.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// At this length the launch is a thousandth of a chain's time. A job can pause between two chains.
constexpr uint32_t kMaxStages = 1024;
// The most launches or batches in a stage, which keeps offsets into its table within 32 bits.
constexpr uint32_t kMaxStageMembers = 256;
// With more blocks than run at once, each wave of them would wait for its rows.
constexpr uint64_t kMaxBatchBlocks = 2048;

// What a table must have room for.
struct Extent {
  uint32_t rows = 0;    // The most rows in a stage.
  uint32_t blocks = 0;  // The most blocks in a row.
  uint32_t row_bytes = 0;
  uint32_t looping_blocks = UINT32_MAX;  // The limit on blocks if there are several stages.

  Extent Covering(const Extent& other) const {
    return {std::max(rows, other.rows), std::max(blocks, other.blocks),
            std::max(row_bytes, other.row_bytes), std::min(looping_blocks, other.looping_blocks)};
  }
  bool MayLoop() const { return uint64_t{rows} * blocks <= looping_blocks; }
};

bool IsSmallMove(const Step& step) {
  const auto* copy = std::get_if<CopyStep>(&step.action);
  return copy != nullptr ? IsSmall(copy->rows) : std::holds_alternative<MovesStep>(step.action);
}

uint32_t ArgumentBytesOfRow(const LaunchStep& launch) {
  const size_t bytes = launch.arguments.bytes.size();
  return launch.rows == 0 ? bytes : bytes / launch.rows - sizeof(RowHeader);
}

uint32_t ChainRowBytes(const LaunchStep& launch) {
  return RoundUp(sizeof(ChainHeader) + ArgumentBytesOfRow(launch), kChainUnitBytes);
}

// Returns the note that says why a launch can't be a stage, or null if it can.
const char* Obstacle(const Plan& plan, const Facts& facts, const Step& step) {
  const auto& launch = std::get<LaunchStep>(step.action);
  const LaunchShape& shape = launch.shape;
  const KernelFacts& kernel = facts[launch.kernel];
  if (step.place == Place::kHost)
    return "left $0 [launch|launches] alone that [runs|run] at the host";
  if (launch.late != LateId{})
    return "left $0 [launch|launches] alone that [has|have] values known only at run time";
  if (launch.is_guarded) return "left $0 [launch|launches] alone of loops that run side by side";
  if (shape.grid.Volume() == 0) return "left $0 [launch|launches] alone that [has|have] no blocks";
  if (!IsSmall(launch) || shape.grid.Volume() > kMaxBatchBlocks || !IsBrief(plan, step, kernel)) {
    return "left $0 [launch|launches] alone that [takes|take] much longer to run than to start";
  }
  if (shape.cooperative || shape.cluster != Dim3{}) {
    return "left $0 [launch|launches] alone that [is|are] cooperative or [has|have] clusters";
  }
  if (kernel.kernel_group == 0) {
    return "left $0 [launch|launches] alone whose kernel has no chained entry, as the graph has "
           "few small tasks, or the code is long, is a cubin or uses a module's variables";
  }
  if (shape.block.Volume() > kernel.max_chained_threads ||
      shape.shared_bytes > kMaxChainDynamicSharedBytes ||
      ChainRowBytes(launch) > kMaxChainRowBytes) {
    return "left $0 [launch|launches] alone that [needs|need] too many threads, shared bytes or "
           "arguments";
  }
  return nullptr;
}

class BlockChainer {
 public:
  // `repeats` says that the block is a loop's body and has only stages, so that the loop's passes
  // form one long run of stages.
  BlockChainer(const Plan& plan, const Facts& facts, Block& block, bool repeats, Notes& notes)
      : facts_(facts),
        block_(block),
        notes_(notes),
        groups_(plan, block,
                {IsLaunch,
                 [&](const Step& step) -> std::optional<MergeKey> {
                   if (Obstacle(plan, facts, step) != nullptr) return std::nullopt;
                   return ShapeKey(step, KernelGroupOf(step), 0);
                 },
                 kMaxStageMembers}),
        outline_(groups_.Outline(block)) {
    DropImpliedEdges(outline_);
    const IdVector<StepId, uint32_t> ready = ReadyTimes(plan, block);
    nodes_.resize(outline_.size());
    for (StepId id{}; id < outline_.NextId(); id = StepId{Number(id) + 1}) {
      Node& node = nodes_[id];
      const Step& first = FirstOf(id);
      node.ready = ready[groups_.members(id).front()];
      if (IsLaunch(first) && Obstacle(plan, facts, first) == nullptr) node.stage = ExtentOf(id);
      node.overlaps = repeats && node.stage;
      const StepIds& after = outline_[id].after;
      if (node.stage && after.size() == 1 && nodes_[after[0]].stage) node.before = after[0];
      if (node.before && nodes_[*node.before].before) {
        Node& middle = nodes_[*node.before];
        node.overlaps = middle.overlaps = nodes_[middle.before.value_or(id)].overlaps = true;
      }
    }
    for (uint32_t number = outline_.size(); number-- > 0;) {
      const StepId id{number};
      if (nodes_[id].successors == 0 && IsSmallMove(FirstOf(id))) continue;
      for (const StepId earlier : outline_[id].after) ++nodes_[earlier].successors;
    }
  }

  void Run() && {
    for (StepId id{}; id < outline_.NextId(); id = StepId{Number(id) + 1}) Place(id);
    IdVector<StepId, Step> steps;
    steps.reserve(stretches_.size());
    for (const Stretch& stretch : stretches_) steps.push_back(Build(stretch));
    block_.steps = std::move(steps);
  }

 private:
  // A step of the outline.
  struct Node {
    std::optional<Extent> stage;  // Set if the node can be a stage.
    uint32_t ready = 0;
    // This count leaves out small copies that lead to nothing else, such as of outputs, which can
    // wait.
    uint32_t successors = 0;
    // Set if the node is a stage that waits only for this other stage.
    std::optional<StepId> before;
    // True if the node is one of three consecutive stages. Fewer gain nothing from overlapping,
    // since the first has to wait for its rows, which costs as much as the next two save.
    bool overlaps = false;
    StepId stretch{};
    StepId next{};  // In its stretch.
  };

  // Nodes that become one step.
  struct Stretch {
    StepId first{};
    uint32_t length = 1;
    Extent extent;
  };

  const Step& FirstOf(StepId node) const { return block_.steps[groups_.members(node).front()]; }
  uint32_t KernelGroupOf(const Step& step) const {
    return facts_[std::get<LaunchStep>(step.action).kernel].kernel_group;
  }

  Extent ExtentOf(StepId node) const {
    Extent extent;
    for (const StepId member : groups_.members(node)) {
      const auto& launch = std::get<LaunchStep>(block_.steps[member].action);
      const KernelFacts& kernel = facts_[launch.kernel];
      extent = extent.Covering({extent.rows + std::max(launch.rows, 1U),
                                static_cast<uint32_t>(BlocksOf(launch)), ChainRowBytes(launch),
                                kernel.may_loop ? kernel.max_looping_blocks : 0});
    }
    return extent;
  }

  // If the node can extend a stretch, returns the last node of that stretch.
  std::optional<StepId> StretchFor(StepId id) const {
    const Node& node = nodes_[id];
    const StepIds& after = outline_[id].after;
    if (!node.stage || after.empty()) return std::nullopt;
    const StepId last = std::ranges::max(after, {}, [&](StepId at) { return nodes_[at].stretch; });
    const Node& before = nodes_[last];
    // The whole chain will wait for the node's other predecessors, so they must not be slower.
    if (!before.stage || before.successors != 1 || before.ready != node.ready) return std::nullopt;
    const Step& theirs = FirstOf(last);
    const Step& ours = FirstOf(id);
    const LaunchShape& their_shape = std::get<LaunchStep>(theirs.action).shape;
    const LaunchShape& our_shape = std::get<LaunchStep>(ours.action).shape;
    const Stretch& stretch = stretches_[before.stretch];
    if (theirs.place != ours.place || KernelGroupOf(theirs) != KernelGroupOf(ours) ||
        their_shape.block != our_shape.block ||
        their_shape.shared_bytes != our_shape.shared_bytes || stretch.length == kMaxStages ||
        !stretch.extent.Covering(*node.stage).MayLoop()) {
      return std::nullopt;
    }
    return last;
  }

  void Place(StepId id) {
    Node& node = nodes_[id];
    const std::optional<StepId> last = StretchFor(id);
    if (!last) {
      node.stretch = stretches_.Add({id, 1, node.stage.value_or(Extent{})});
      return;
    }
    nodes_[*last].next = id;
    node.stretch = nodes_[*last].stretch;
    Stretch& stretch = stretches_[node.stretch];
    stretch.extent = stretch.extent.Covering(node.stage.value_or(Extent{}));
    ++stretch.length;
  }

  Step Build(const Stretch& stretch) {
    Step step = {JoinStep{}, outline_[stretch.first].place};
    const Node& head = nodes_[stretch.first];
    StepId id = stretch.first;
    for (uint32_t stage = 0; stage < stretch.length; ++stage, id = nodes_[id].next) {
      for (const StepId earlier : outline_[id].after) {
        if (nodes_[earlier].stretch != head.stretch) step.after.push_back(nodes_[earlier].stretch);
      }
      step.tasks.insert(step.tasks.end(), outline_[id].tasks.begin(), outline_[id].tasks.end());
    }
    SortUnique(step.after);
    SortUnique(step.tasks);
    const std::span<const StepId> members = groups_.members(stretch.first);
    if (stretch.length == 1 && members.size() == 1 && !head.overlaps) {
      step.action = std::move(block_.steps[members.front()].action);
      return step;
    }
    step.action = BuildChain(stretch);
    if (stretch.length > 1) {
      notes_.Add("made $1 stages of dependent launches into $0 [launch|launches]", step,
                 stretch.length);
    } else if (head.overlaps) {
      notes_.Add(
          stretch.extent.looping_blocks == 0
              ? "lets $0 [launch|launches] overlap the next, but not share one with it, since some "
                "threads may end while others synchronise"
              : "lets $0 [launch|launches] overlap the next",
          step);
    }
    if (members.size() > 1) {
      notes_.Add("merged $1 independent launches of a group's kernels into $0", step,
                 members.size());
    }
    return step;
  }

  LaunchStep BuildChain(const Stretch& stretch) {
    const Extent& extent = stretch.extent;
    const auto& first = std::get<LaunchStep>(FirstOf(stretch.first).action);
    LaunchStep chain = {.kernel = first.kernel,
                        .purpose = first.purpose,
                        .shape = first.shape,
                        .rows = stretch.length * extent.rows,
                        .stages = static_cast<uint16_t>(stretch.length)};
    chain.shape.grid = {extent.rows, extent.blocks};
    chain.arguments.bytes.resize(size_t{chain.rows} * extent.row_bytes);
    chain.arguments.patches.reserve(stretch.length * first.arguments.patches.size());
    StepId id = stretch.first;
    for (uint32_t stage = 0; stage < stretch.length; ++stage, id = nodes_[id].next) {
      uint32_t row = stage * extent.rows;
      for (const StepId member : groups_.members(id)) {
        row += MoveRows(block_.steps[member], row, extent.row_bytes, chain);
      }
    }
    return chain;
  }

  // Moves the step's rows into the chain, and returns their number.
  uint32_t MoveRows(Step& step, uint32_t first_row, uint32_t row_bytes, LaunchStep& chain) const {
    const auto launch = std::get<LaunchStep>(std::move(step.action));
    if (launch.purpose == LaunchStep::Purpose::kTask) chain.purpose = launch.purpose;
    const uint32_t rows = std::max(launch.rows, 1U);
    const uint32_t old_header_bytes = launch.rows == 0 ? 0 : sizeof(RowHeader);
    const uint32_t old_row_bytes = launch.arguments.bytes.size() / rows;
    for (uint32_t row = 0; row < rows; ++row) {
      const char* from = launch.arguments.bytes.data() + size_t{row} * old_row_bytes;
      char* to = chain.arguments.bytes.data() + size_t{first_row + row} * row_bytes;
      RowHeader old = {launch.shape.grid};
      std::memcpy(&old, from, old_header_bytes);
      const ChainHeader header = {static_cast<uint16_t>(old.grid.Volume()),
                                  static_cast<uint16_t>(facts_[launch.kernel].chain_member),
                                  static_cast<uint16_t>(old.grid.x),
                                  static_cast<uint16_t>(old.grid.y),
                                  launch.kernel,
                                  step.tasks.size() == 1 ? step.tasks.front() : kUnknownTask};
      std::memcpy(to, &header, sizeof header);
      std::memcpy(to + sizeof header, from + old_header_bytes, old_row_bytes - old_header_bytes);
    }
    for (Patch patch : launch.arguments.patches) {
      patch.at = (first_row + patch.at / old_row_bytes) * row_bytes + sizeof(ChainHeader) +
                 patch.at % old_row_bytes - old_header_bytes;
      chain.arguments.patches.push_back(patch);
    }
    return rows;
  }

  const Facts& facts_;
  Block& block_;
  Notes& notes_;
  const Groups groups_;
  IdVector<StepId, Step> outline_;
  IdVector<StepId, Node> nodes_;
  IdVector<StepId, Stretch> stretches_;
};

}  // namespace

void Chain(Plan& plan, const PassContext& context) {
  Notes notes("chain", plan, context);
  IdVector<BlockId, char> is_loop(plan.blocks.size());
  for (uint32_t at = 0; at < plan.program.size(); ++at) {
    const auto* run = std::get_if<instruction::Run>(&plan.program[at]);
    if (run != nullptr && SimpleLoop::Around(plan, at)) is_loop[run->block] = 1;
  }
  for (BlockId id{}; id < plan.blocks.NextId(); id = BlockId{Number(id) + 1}) {
    Block& block = plan.blocks[id];
    uint64_t candidates = 0;
    for (const Step& step : block.steps) {
      if (!IsLaunch(step) || IsSpecialised(step)) continue;
      const char* obstacle = Obstacle(plan, context.facts, step);
      obstacle == nullptr ? void(++candidates) : notes.Add(obstacle, step);
    }
    const bool repeats = is_loop[id] != 0 && candidates == block.steps.size();
    if (candidates < (repeats ? 1 : 2)) continue;
    DissolveJoins(block.steps);
    BlockChainer(plan, context.facts, block, repeats, notes).Run();
  }
}

}  // namespace weft
