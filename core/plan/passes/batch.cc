#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/plan/cost.h"
#include "core/plan/passes/functions.h"
#include "core/plan/passes/levels.h"
#include "core/plan/passes/notes.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

using Action = decltype(Step::action);
using Members = std::span<const StepId>;

// Offsets into a table have 32 bits, and a row has at most 32 KiB of arguments.
constexpr uint32_t kMaxRows = 1 << 14;

class Batcher {
 public:
  Batcher(const Plan& plan, const PassContext& context)
      : plan_(plan), facts_(context.facts), notes_("batch", plan, context) {}

  void Batch(Block& block) {
    for (const Step& step : block.steps) {
      if (!notes_.wanted()) break;
      if (const char* obstacle = IsLaunch(step) && !IsSpecialised(step) ? Obstacle(step) : nullptr)
        notes_.Add(obstacle, step);
    }
    Merge(block, IsLaunch, &Batcher::LaunchKey, &Batcher::MergeLaunches,
          "merged $1 independent launches into $0");
    // A copy often starts or ends a long path, so every step that does work counts towards its
    // level.
    const auto does_work = [](const Step& step) {
      return !std::holds_alternative<JoinStep>(step.action);
    };
    Merge(block, does_work, &Batcher::CallKey, &Batcher::MergeCalls,
          "merged $1 independent library calls into $0");
    Merge(block, does_work, &Batcher::MoveKey, &Batcher::MergeMoves,
          "merged $1 independent copies and fills into $0");
  }

 private:
  void Merge(Block& block, absl::FunctionRef<bool(const Step&)> counts,
             std::optional<MergeKey> (Batcher::*key_of)(const Step&),
             Action (*merge)(Block&, Members), std::string_view note) {
    const auto key = [&](const Step& step) {
      return step.place == Place::kHost ? std::nullopt : (this->*key_of)(step);
    };
    if (std::ranges::none_of(block.steps,
                             [&](const Step& step) { return key(step).has_value(); })) {
      return;
    }
    const Groups groups(plan_, block, {counts, key, kMaxRows});
    if (groups.size() == block.steps.size()) return;
    IdVector<StepId, Step> merged = groups.Outline(block);
    for (StepId id{}; id < merged.NextId(); id = StepId{Number(id) + 1}) {
      const Members members = groups.members(id);
      if (members.size() == 1) {
        merged[id].action = std::move(block.steps[members.front()].action);
      } else {
        merged[id].action = merge(block, members);
        notes_.Add(note, merged[id], members.size());
      }
    }
    block.steps = std::move(merged);
  }

  // Returns the note that says why a launch can't be batched, or null if it can.
  const char* Obstacle(const Step& step) const {
    const auto& launch = std::get<LaunchStep>(step.action);
    if (step.place == Place::kHost)
      return "left $0 [launch|launches] alone that [runs|run] at the host";
    if (launch.late != LateId{})
      return "left $0 [launch|launches] alone that [has|have] values known only at run time";
    if (!IsSmall(launch)) return "left $0 [launch|launches] alone that [fills|fill] a GPU";
    if (launch.shape.cooperative || launch.shape.cluster != Dim3{}) {
      return "left $0 [launch|launches] alone that [is|are] cooperative or [has|have] clusters";
    }
    if (launch.rows == 1 || (launch.rows == 0 && launch.shape.block.Volume() <=
                                                     facts_[launch.kernel].max_batched_threads)) {
      return nullptr;
    }
    return "left $0 [launch|launches] alone whose kernel has only one task, is a cubin, uses a "
           "module's variables or could tell that it shares its launch";
  }

  std::optional<MergeKey> LaunchKey(const Step& step) {
    if (!IsLaunch(step) || Obstacle(step) != nullptr) return std::nullopt;
    const auto& launch = std::get<LaunchStep>(step.action);
    return ShapeKey(
        step, Number(launch.kernel),
        launch.arguments.bytes.size() << 8 | launch.is_guarded << 7 | Number(launch.purpose));
  }

  static Action MergeLaunches(Block& block, Members members) {
    const auto& first = std::get<LaunchStep>(block.steps[members.front()].action);
    LaunchStep batch = {first.kernel, first.purpose, first.shape};
    batch.is_guarded = first.is_guarded;
    batch.arguments.bytes.reserve(members.size() *
                                  (sizeof(RowHeader) + first.arguments.bytes.size()));
    batch.arguments.patches.reserve(members.size() * first.arguments.patches.size());
    for (const StepId id : members) {
      auto& launch = std::get<LaunchStep>(block.steps[id].action);
      if (launch.rows == 1) {
        launch.shape.grid = {launch.shape.grid.y};
        launch.arguments.bytes = std::string_view(launch.arguments.bytes).substr(sizeof(RowHeader));
        for (Patch& patch : launch.arguments.patches) patch.at -= sizeof(RowHeader);
      }
      AppendRow(batch, launch.shape.grid, launch.arguments);
    }
    return batch;
  }

  // Every routine that can be small has batches.
  std::optional<MergeKey> CallKey(const Step& step) {
    const auto* call = std::get_if<CallStep>(&step.action);
    if (call == nullptr || !IsSmall(call->spec)) return std::nullopt;
    const CallSpec& spec = call->spec;
    std::string rest = {spec.trans_a, spec.trans_b, spec.upper,
                        spec.right,   spec.unit,    call->factor_buffers.empty()};
    rest += spec.name;
    // A batch has no stack of matrices and no bias. Its operands are dense, and as well aligned as
    // cuBLAS asks.
    const auto is_unfit = [](const CallOperand& operand) {
      return !operand.buffer || operand.shape.size() > 2 || operand.offset % 16 != 0 ||
             ElementCount(operand.shape) == 0 || operand.strides != DenseStrides(operand.shape);
    };
    if (call->late != LateId{} || call->operands.size() > 3 || IsComplex(spec.dtype) ||
        std::ranges::any_of(call->operands, is_unfit))
      return std::nullopt;
    for (const std::string& factor : call->constant_factors) rest += factor;
    for (const BufferId factor : call->factor_buffers) absl::StrAppend(&rest, Number(factor), ",");
    // An error must name its own task.
    if (spec.may_fail) {
      for (const LabelId task : step.tasks) absl::StrAppend(&rest, Number(task), ",");
    }
    return MergeKey{Number(step.place),
                    Number(spec.dtype),
                    static_cast<uint32_t>(spec.m),
                    static_cast<uint32_t>(spec.n),
                    static_cast<uint32_t>(spec.k),
                    call_kinds_.try_emplace(std::move(rest), call_kinds_.size()).first->second};
  }

  static Action MergeCalls(Block& block, Members members) {
    auto batch = std::get<CallStep>(std::move(block.steps[members.front()].action));
    for (const StepId id : members.subspan(1)) {
      const auto& operands = std::get<CallStep>(block.steps[id].action).operands;
      batch.operands.insert(batch.operands.end(), operands.begin(), operands.end());
    }
    batch.count = members.size();
    return batch;
  }

  std::optional<MergeKey> MoveKey(const Step& step) {
    if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
      const auto in_reach = [&](const Address& address) {
        const Place place = plan_.PlaceOf(address.buffer);
        return place == step.place || place == Place::kHost;
      };
      if (!IsSmall(copy->rows) || !in_reach(copy->from) || !in_reach(copy->to)) return std::nullopt;
    } else if (const auto* fill = std::get_if<FillStep>(&step.action)) {
      if (!IsSmall(fill->rows) || !fill->value.patches.empty()) return std::nullopt;
    } else if (const auto* moves = std::get_if<MovesStep>(&step.action)) {
      const auto is_small = [](const auto& one) { return IsSmall(one.rows); };
      if (moves->copies.size() + moves->fills.size() > 1 ||
          !std::ranges::all_of(moves->copies, is_small) ||
          !std::ranges::all_of(moves->fills, is_small))
        return std::nullopt;
    } else {
      return std::nullopt;
    }
    return MergeKey{Number(step.place)};
  }

  static Action MergeMoves(Block& block, Members members) {
    MovesStep moves;
    for (const StepId id : members) {
      Action& action = block.steps[id].action;
      if (const auto* copy = std::get_if<CopyStep>(&action)) {
        moves.copies.push_back(*copy);
      } else if (const auto* guarded = std::get_if<MovesStep>(&action)) {
        std::ranges::copy(guarded->copies, std::back_inserter(moves.copies));
        std::ranges::copy(guarded->fills, std::back_inserter(moves.fills));
      } else {
        moves.fills.push_back(std::get<FillStep>(std::move(action)));
      }
    }
    return moves;
  }

  const Plan& plan_;
  const Facts& facts_;
  Notes notes_;
  absl::flat_hash_map<std::string, uint32_t> call_kinds_;
};

}  // namespace

void Batch(Plan& plan, const PassContext& context) {
  Batcher batcher(plan, context);
  for (Block& block : plan.blocks) batcher.Batch(block);
}

}  // namespace weft
