// A tenant's own code is never dead: it may print, assert or set a module's variables.
#include <algorithm>
#include <optional>

#include "core/plan/passes/functions.h"
#include "core/plan/passes/notes.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// Whether the step does nothing but write its buffers, and can't fail.
bool IsPure(const Step& step) {
  if (const auto* call = std::get_if<CallStep>(&step.action)) {
    return !call->spec.may_fail && call->late == LateId{};
  }
  return HoldsAny<CopyStep, FillStep>(step.action);
}

// The buffer that a copy or a fill overwrites whole, if there is one.
std::optional<BufferId> Overwritten(const Plan& plan, const Step& step) {
  const auto if_whole = [&](const Address& to, const Rows& rows) {
    return rows.Count() * rows.width == plan.buffers[to.buffer].bytes ? std::optional(to.buffer)
                                                                      : std::nullopt;
  };
  if (const auto* copy = std::get_if<CopyStep>(&step.action)) return if_whole(copy->to, copy->rows);
  if (const auto* fill = std::get_if<FillStep>(&step.action)) return if_whole(fill->to, fill->rows);
  return std::nullopt;
}

class Pruner {
 public:
  Pruner(Plan& plan, const PassContext& context)
      : plan_(plan), notes_("prune", plan, context), buffers_(plan.buffers.size()) {
    for (BufferId id{}; id < buffers_.NextId(); id = BufferId{Number(id) + 1}) {
      buffers_[id].is_scratch = std::ranges::contains(context.scratch, plan.buffers[id].region);
    }
    for (const Instruction& instruction : plan.program) {
      if (const auto* jump = std::get_if<instruction::JumpIfClear>(&instruction)) {
        ++buffers_[jump->flag].readers;
      } else if (const auto* load = std::get_if<instruction::Load>(&instruction)) {
        ++buffers_[load->value].readers;
      } else if (const auto* emit = std::get_if<instruction::Emit>(&instruction)) {
        if (emit->value) ++buffers_[*emit->value].readers;
      }
    }
    for (const Block& block : plan.blocks) {
      for (const Step& step : block.steps) CountReads(step, 1);
    }
  }

  // From back to front, so that what only a dead step reads is found dead too.
  void Run() {
    for (auto block = plan_.blocks.rbegin(); block != plan_.blocks.rend(); ++block) {
      ++block_number_;
      for (auto step = block->steps.rbegin(); step != block->steps.rend(); ++step) {
        if (IsDead(*step)) {
          Remove(*block, *step);
          continue;
        }
        if (const auto whole = Overwritten(plan_, *step)) {
          buffers_[*whole].overwritten_in = block_number_;
        }
        ForEachRead(*step, [&](BufferId buffer) { buffers_[buffer].overwritten_in = 0; });
      }
    }
  }

 private:
  struct Use {
    bool is_scratch = false;
    int64_t readers = 0;
    uint32_t overwritten_in = 0;  // The block that is about to overwrite it, unread.
  };

  // A pure step's read of the buffer that it updates matters only if another step reads the result.
  static void ForEachRead(const Step& step, absl::FunctionRef<void(BufferId)> visit) {
    const bool only_writes = IsPure(step) && !std::holds_alternative<CallStep>(step.action);
    ForEachBuffer(step, [&](BufferId buffer, bool write) {
      if (!write || !only_writes) visit(buffer);
    });
  }

  void CountReads(const Step& step, int64_t change) {
    // With two results, as in a sort of keys and values, one may be made from what the other held.
    int results = 0;
    ForEachBuffer(step, [&](BufferId, bool write) { results += write ? 1 : 0; });
    const bool pure = IsPure(step) && results == 1;
    ForEachBuffer(step, [&](BufferId buffer, bool write) {
      if (!write || !pure) buffers_[buffer].readers += change;
    });
  }

  bool IsDead(const Step& step) const {
    if (!IsPure(step)) return false;
    bool dead = true;
    ForEachBuffer(step, [&](BufferId buffer, bool write) {
      const Use& use = buffers_[buffer];
      dead &= !write || (use.is_scratch && use.readers == 0) || use.overwritten_in == block_number_;
    });
    return dead;
  }

  // A dead step becomes a join, since other steps may rely on the order that it gives them.
  void Remove(Block& block, Step& step) {
    CountReads(step, -1);
    if (const auto* copy = std::get_if<CopyStep>(&step.action);
        copy != nullptr && copy->purpose == CopyStep::Purpose::kCoherence &&
        plan_.PlaceOf(copy->from.buffer) != plan_.PlaceOf(copy->to.buffer)) {
      block.bytes_copied -= copy->rows.width;
    }
    notes_.Add(
        "dropped $0 [copy, fill or library call|copies, fills and library calls] whose results "
        "nobody reads",
        step);
    step.action = JoinStep{};
  }

  Plan& plan_;
  Notes notes_;
  IdVector<BufferId, Use> buffers_;
  uint32_t block_number_ = 0;
};

}  // namespace

void PruneSteps(Plan& plan, const PassContext& context) {
  const auto may_be_dead = [](const Step& step) {
    const auto* copy = std::get_if<CopyStep>(&step.action);
    return copy != nullptr ? copy->purpose != CopyStep::Purpose::kOutput : IsPure(step);
  };
  const auto has_any = [&](const Block& block) {
    return std::ranges::any_of(block.steps, may_be_dead);
  };
  if (std::ranges::any_of(plan.blocks, has_any)) Pruner(plan, context).Run();
}

}  // namespace weft
