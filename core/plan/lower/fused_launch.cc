// Lowers the tasks of a fusion to one step. Each in turn takes its operands through the MSIR table
// as it would alone, so copies and errors are the same. core/graph/fusion.h has the arguments.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/fusion.h"
#include "core/plan/lower/launches.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

class FusedLowering {
 public:
  FusedLowering(Planning& planning, const FusedLaunch& launch)
      : planning_(planning),
        launch_(launch),
        place_(launch.place),
        code_(std::get<FusedKernel>(planning.graph.kernels[launch.fusion->kernel].code)),
        slots_(SlotsOf(code_.loops)) {}

  absl::Status Run() {
    for (const FusedKernel::Member& loop : code_.loops) WEFT_RETURN_IF_ERROR(AddLoop(loop));
    if (!code_.loops.empty()) WEFT_RETURN_IF_ERROR(AddFolds());
    for (size_t member = 0; member < code_.tail.size(); ++member) WEFT_RETURN_IF_ERROR(AddToTail());

    planning_.builder.AddWork(
        {LaunchStep{.kernel = launch_.fusion->kernel,
                    .shape = {.grid = {launch_.blocks}, .block = {kGeneratedBlockThreads}},
                    .arguments = std::move(arguments_)},
         place_});
    for (const auto& [piece, partial, is_scalar] : partials_) {
      if (std::ranges::contains(launch_.folded, piece)) {
        planning_.instances.Release(partial);
      } else {
        WEFT_RETURN_IF_ERROR(planning_.partials.Add(piece, partial));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Partial {
    PieceId piece{};
    BufferId buffer{};
    bool is_scalar = false;
  };

  // Makes the next task the current one, and has its data ready.
  absl::Status NextTask() {
    const TaskId id{Number(launch_.fusion->first) + members_};
    const Task& task = planning_.graph.tasks[id];
    if (members_++ == 0) {
      planning_.builder.BeginTask(id, LocksOf(planning_, task));
    } else {
      planning_.builder.ContinueTask(id, LocksOf(planning_, task));
    }
    absl::InlinedVector<PieceUse, kUsualOperands> uses;
    absl::InlinedVector<PieceUse, kUsualOperands> reductions;
    planning_.pieces.ForEachUse(task, [&](const PieceUse& use) {
      if (planning_.fuser.Vanishes(use.piece)) return;
      (use.access == Access::kReduce ? reductions : uses).push_back(use);
    });
    for (const PieceUse& use : reductions) {
      WEFT_RETURN_IF_ERROR(planning_.partials.Open(use, place_));
    }
    WEFT_RETURN_IF_ERROR(planning_.Prepare(place_, uses).status());
    for (const PieceUse& use : uses) {
      if (use.access != Access::kRead) planning_.instances.Wrote(use.piece, place_);
    }
    return absl::OkStatus();
  }

  // The current for_each's own arguments.
  absl::StatusOr<Arguments> OwnArguments() {
    const Task& task = planning_.task();
    const auto& work = std::get<ForEachTask>(task.work);
    OperandBuffers buffers(task.operands.size());
    for (const uint32_t index : NamedOperands(work)) {
      const Operand& operand = task.operands[index];
      const PieceId piece = planning_.pieces.Find(operand.data);
      if (planning_.pieces[piece].bytes == 0 || planning_.fuser.Vanishes(piece)) continue;
      if (operand.access == Access::kReduce) {
        WEFT_ASSIGN_OR_RETURN(buffers[index], NewPartial(operand, piece));
      } else {
        buffers[index] = planning_.instances.BufferAt(piece, place_);
      }
    }
    return FillRelocations(planning_, work.arguments, buffers);
  }

  absl::StatusOr<BufferId> NewPartial(const Operand& operand, PieceId piece) {
    const bool is_scalar = planning_.graph.variables[operand.data.variable].layout.shape.empty();
    const Reduction& reduction = planning_.graph.reductions[operand.reduction];
    const Instances::Temporary memory{
        reduction.PartialBytes(planning_.pieces[piece].bytes) * (is_scalar ? launch_.blocks : 1),
        absl::StrCat("partial ", planning_.graph.PieceName(operand.data))};
    WEFT_ASSIGN_OR_RETURN(const auto taken, planning_.instances.Acquire(place_, {}, {&memory, 1}));
    if (!is_scalar) planning_.partials.Initialise(piece, taken[0]);
    partials_.push_back({piece, taken[0], is_scalar});
    return taken[0];
  }

  // `written` says that a later task of the fusion writes what this one only reads.
  void Append(const Arguments& from, uint32_t first_word, uint32_t words, bool written = false) {
    const uint32_t begin = first_word * kArgumentAlignment;
    const uint32_t bytes = words * kArgumentAlignment;
    for (Patch patch : from.patches) {
      if (patch.at < begin || patch.at >= begin + bytes) continue;
      patch.at = patch.at - begin + arguments_.bytes.size();
      if (written && patch.kind == Patch::Kind::kReadAddress) {
        patch.kind = Patch::Kind::kWriteAddress;
      }
      arguments_.patches.push_back(patch);
    }
    arguments_.bytes += std::string_view(from.bytes).substr(begin, bytes);
  }

  absl::Status AddLoop(const FusedKernel::Member& loop) {
    WEFT_RETURN_IF_ERROR(NextTask());
    WEFT_ASSIGN_OR_RETURN(const Arguments own, OwnArguments());
    uint32_t word = 2 * loop.code.rank;
    if (members_ == 1) Append(own, 0, word);
    for (size_t at = 0; at < loop.slots.size(); ++at) {
      const BodyName& name = loop.code.names[at];
      const Slot& slot = slots_[loop.slots[at]];
      if (slot.name == &name) Append(own, word, WordsOf(name), slot.written);
      word += WordsOf(name);
    }
    return absl::OkStatus();
  }

  absl::Status AddFolds() {
    if (launch_.ticket) {
      // No other step touches this counter, so launches that share the buffer needn't be ordered.
      AppendAddress(arguments_, planning_.fuser.TicketsAt(place_), /*write=*/false);
    } else {
      AppendWord(arguments_, 0);
    }
    AppendWord(arguments_, launch_.ticket.value_or(0));
    for (const auto& [piece, partial, is_scalar] : partials_) {
      if (!is_scalar) continue;
      if (!std::ranges::contains(launch_.folded, piece)) {
        AppendWord(arguments_, 0);
        AppendWord(arguments_, 0);
        continue;
      }
      // The partials of earlier tasks come first.
      if (planning_.partials.PlacesOf(piece).empty()) planning_.partials.Drop(piece);
      WEFT_RETURN_IF_ERROR(planning_.partials.Fold(piece, place_));
      const Instances::Want want{piece,
                                 planning_.instances.ValueOf(piece) == Instances::Value::kSome};
      WEFT_RETURN_IF_ERROR(planning_.instances.Acquire(place_, {&want, 1}).status());
      planning_.instances.Wrote(piece, place_);
      AppendAddress(arguments_, planning_.instances.BufferAt(piece, place_), /*write=*/true);
      AppendWord(arguments_, want.value ? 1 : 0);
    }
    return absl::OkStatus();
  }

  absl::Status AddToTail() {
    WEFT_RETURN_IF_ERROR(NextTask());
    if (const auto* copy = std::get_if<CopyTask>(&planning_.task().work)) {
      for (const Slice* side : {&copy->from, &copy->to}) {
        const PieceId piece = planning_.pieces.Find({side->variable});
        AppendAddress(arguments_, planning_.instances.BufferAt(piece, place_), side == &copy->to);
      }
      return absl::OkStatus();
    }
    WEFT_ASSIGN_OR_RETURN(const Arguments own, OwnArguments());
    Append(own, 0, own.bytes.size() / kArgumentAlignment);
    return absl::OkStatus();
  }

  Planning& planning_;
  const FusedLaunch& launch_;
  const Place place_;
  const FusedKernel& code_;
  const std::vector<Slot> slots_;
  uint32_t members_ = 0;  // How many tasks have been begun.
  Arguments arguments_;
  std::vector<Partial> partials_;  // In the order of their slots.
};

}  // namespace

absl::Status Lower(Planning& planning, const FusedLaunch& launch) {
  return FusedLowering(planning, launch).Run();
}

}  // namespace weft
