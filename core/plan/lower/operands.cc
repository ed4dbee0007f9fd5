#include "core/plan/lower/operands.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

uint32_t ElementBytesOf(const Planning& planning, const Operand& operand) {
  return planning.graph.variables[operand.data.variable].layout.type.bytes();
}

// `view` is the plan's.
Placed InItsPiece(Planning& planning, const View& view, uint32_t element_bytes) {
  FormulaBuilder& builder = planning.late.builder();
  const bool runs_backwards = !view.IsDense() && !view.NeedsStrides();
  return {builder.Multiply(view.offset, {element_bytes}), view.shape, ToTerms(view.strides),
          runs_backwards ? Term() : builder.Multiply(SpanOf(view, builder), {element_bytes})};
}

Placed Dense(Planning& planning, const Terms& shape, uint32_t element_bytes) {
  FormulaBuilder& builder = planning.late.builder();
  Placed placed = {.shape = shape, .strides = Terms(shape.size())};
  Term count = {1};
  for (size_t d = shape.size(); d-- > 0;)
    placed.strides[d] = std::exchange(count, builder.Multiply(count, shape[d]));
  placed.bytes = builder.Multiply(count, {element_bytes});
  return placed;
}

Part PartOf(Planning& planning, const Operand& operand, const View& view, BufferId buffer,
            bool write) {
  return {buffer,
          BoxAround(view, planning.builder.plan().formulas, planning.graph.ShapeOf(operand.data)),
          write};
}

// Adds the copy between a view and its dense form.
void AddPacking(Planning& planning, const Operand& operand, const View& view, BufferId piece,
                Address dense, bool unpacks) {
  const uint32_t element = ElementBytesOf(planning, operand);
  const Place place = planning.builder.plan().PlaceOf(piece);
  const Part part = PartOf(planning, operand, view, piece, unpacks);
  if (view.is_known() && view.IsDense()) {
    CopyStep copy = {.from = {piece, static_cast<uint64_t>(view.offset.number) * element},
                     .to = dense,
                     .rows = {ElementCount(MostOf({}, view.shape)) * uint64_t{element}}};
    if (unpacks) std::swap(copy.from, copy.to);
    planning.builder.AddWork({copy, place}, {&part, 1});
    return;
  }
  Placed packed = Dense(planning, view.shape, element);
  packed.offset = {static_cast<int64_t>(dense.offset)};
  CallStep call = {{.name = "copy", .value_bytes = element}};
  call.operands = {
      ToCallOperand(planning, unpacks ? 1 : 0, piece, unpacks, InItsPiece(planning, view, element)),
      ToCallOperand(planning, unpacks ? 0 : 1, dense.buffer, !unpacks, packed)};
  if (unpacks) std::swap(call.operands[0], call.operands[1]);
  call.late = planning.late.Take();
  planning.builder.AddWork({std::move(call), place}, {&part, 1});
}

// Has the worker fetch the scalars that the task's formulas use.
absl::Status LoadValues(Planning& planning) {
  planning.late.SetFirstScalar(planning.loop_depth);
  uint32_t counter = planning.loop_depth;
  const Place place = planning.place();
  for (const Operand& operand : planning.task().operands) {
    if (!operand.is_value) continue;
    const ElementType& type = planning.graph.variables[operand.data.variable].layout.type;
    const bool is_signed = IsSigned(type.dtype);
    if (operand.view == ViewId{}) {
      WEFT_ASSIGN_OR_RETURN(const BufferId buffer,
                            planning.Read(planning.pieces.Find(operand.data), place));
      planning.builder.Append(instruction::Load{buffer, is_signed, counter++});
      continue;
    }
    const Instances::Temporary one = {type.bytes(), planning.graph.OperandName(operand)};
    WEFT_ASSIGN_OR_RETURN(const auto taken, planning.Prepare(place, {}, {&one, 1}));
    WEFT_RETURN_IF_ERROR(CopyOut(planning, operand, place, {taken[0]}));
    planning.builder.Append(instruction::Load{taken[0], is_signed, counter++});
    planning.instances.Release(taken[0]);
  }
  return absl::OkStatus();
}

// A kernel can work in place, unless Weft has a hand in how it gets its operands. A task that
// declares a change to one of two names has not asked for that.
bool TakesAliases(const Planning& planning) {
  const Task& task = planning.task();
  const auto* work = std::get_if<KernelTask>(&task.work);
  return work != nullptr &&
         std::get<GlobalKernel>(planning.graph.kernels[work->kernel].code).conversions.empty() &&
         std::ranges::none_of(task.operands, [](const Operand& operand) {
           return operand.is_packed || (operand.access != Access::kRead &&
                                        operand.declared != Operand::Declared::kNothing);
         });
}

// Looks for operands that conflict because two variables are bound to the same data, which the
// checker can't see. Returns whether there are any.
absl::StatusOr<bool> FindAliases(const Planning& planning) {
  const Operands& operands = planning.task().operands;
  // Aliases are found under another name than their piece's own.
  const auto is_alias = [&](const Operand& operand) {
    return planning.pieces[planning.pieces.Find(operand.data)].ref != operand.data;
  };
  if (std::ranges::none_of(operands, is_alias)) return false;
  absl::flat_hash_map<PieceId, std::vector<const Operand*>> seen;
  for (const Operand& operand : operands) {
    const PieceId piece = planning.pieces.Find(operand.data);
    if (operand.is_value || !planning.pieces.IsStored(piece) || planning.pieces[piece].bytes == 0)
      continue;
    std::vector<const Operand*>& earlier = seen[piece];
    const auto clash = std::ranges::find_if(earlier, [&](const Operand* other) {
      return other->data != operand.data &&
             (operand.access != Access::kRead || other->access != Access::kRead);
    });
    if (clash == earlier.end()) {
      earlier.push_back(&operand);
      continue;
    }
    if (TakesAliases(planning)) return true;
    ErrorDetails details = planning.graph.DetailsAt(planning.task_id());
    details.data = planning.graph.PieceName(operand.data);
    return MakeError(absl::StatusCode::kInvalidArgument, details,
                     absl::StrCat(planning.graph.TaskLabel(planning.task_id()),
                                  " changes data that it names twice: \"",
                                  planning.graph.PieceName((*clash)->data), "\" and \"",
                                  details.data, "\" are the same"),
                     "bind them to different data, or name it once, under update");
  }
  return false;
}

class OperandLowering {
 public:
  OperandLowering(Planning& planning, Needs needs)
      : planning_(planning),
        task_(planning.task()),
        place_(planning.place()),
        needs_(std::move(needs)),
        has_views_(!task_.is_plain || needs_.is_call),
        slots_(task_.operands.size()),
        buffers_(task_.operands.size()) {}

  absl::Status Run(absl::FunctionRef<void(const ReadyOperands&)> work) {
    WEFT_ASSIGN_OR_RETURN(const bool has_aliases, FindAliases(planning_));
    if (!task_.is_plain) WEFT_RETURN_IF_ERROR(LoadValues(planning_));
    absl::InlinedVector<PieceUse, kUsualOperands> uses;
    absl::InlinedVector<PieceUse, kUsualOperands> reductions;
    planning_.pieces.ForEachUse(task_, [&](const PieceUse& use) {
      (use.access == Access::kReduce ? reductions : uses).push_back(use);
    });
    for (const PieceUse& use : reductions) {
      // Any other use of it is by a formula, which has its value by now.
      const auto gone = std::ranges::remove(uses, use.piece, &PieceUse::piece);
      uses.erase(gone.begin(), gone.end());
      WEFT_RETURN_IF_ERROR(planning_.partials.Open(use, place_));
    }
    if (RunsNothing(task_) && task_.is_plain) return planning_.Prepare(place_, uses).status();

    const size_t own_count = needs_.temporaries.size();
    absl::InlinedVector<uint64_t, kUsualOperands> bytes;
    for (size_t index = 0; index < slots_.size(); ++index) bytes.push_back(Measure(index));
    const size_t first_shadow = needs_.temporaries.size();
    // Shadows would keep operands apart that are meant to overlap.
    const bool check = planning_.request.shape.check && !has_views_ && !has_aliases;
    if (check) AppendShadows(planning_, bytes, needs_.temporaries);
    WEFT_ASSIGN_OR_RETURN(taken_, planning_.Prepare(place_, uses, needs_.temporaries));
    // This comes first, since the work may end the block.
    for (const PieceUse& use : uses) {
      if (use.access != Access::kRead) planning_.instances.Wrote(use.piece, place_);
    }

    for (size_t index = 0; index < slots_.size(); ++index) Before(index);
    const auto own = std::span(taken_).first(own_count);
    const auto run = [&](const OperandBuffers& on) { work({on, own, placed_, parts_}); };
    if (check) {
      RunChecked(planning_, buffers_, std::span(taken_).subspan(first_shadow), run);
    } else if (!RunsNothing(task_)) {
      run(buffers_);
    }
    for (const BufferId buffer : own) planning_.instances.Release(buffer);
    for (const BufferId buffer : std::span(taken_).subspan(first_shadow))
      planning_.instances.Release(buffer);
    for (size_t index = 0; index < slots_.size(); ++index) WEFT_RETURN_IF_ERROR(After(index));
    return absl::OkStatus();
  }

 private:
  struct Slot {
    View view;           // The plan's.
    uint64_t count = 0;  // The most elements that it can have.
    bool in_parts = false;
    std::optional<size_t> packed;  // These two are among the temporaries.
    std::optional<size_t> partial;
  };

  size_t AddTemporary(uint64_t bytes, std::string_view role, const Operand& operand) {
    needs_.temporaries.push_back({bytes, absl::StrCat(role, planning_.graph.OperandName(operand))});
    return needs_.temporaries.size() - 1;
  }

  // Asks for the operand's temporaries, and returns the size of the buffer that the task gets.
  uint64_t Measure(size_t index) {
    const Operand& operand = task_.operands[index];
    Slot& slot = slots_[index];
    const uint32_t element = ElementBytesOf(planning_, operand);
    uint64_t bytes = planning_.pieces[planning_.pieces.Find(operand.data)].bytes;
    bool is_scalar = planning_.graph.variables[operand.data.variable].layout.shape.empty();
    if (has_views_) {
      const View written = planning_.graph.ViewOf(operand);
      slot.view = planning_.late.Resolve(written);
      // Only a view that fails can seem larger than the graph's.
      bytes = std::min(ElementCount(MostOf(planning_.graph.formulas, written.shape)),
                       ElementCount(MostOf(planning_.builder.plan().formulas, slot.view.shape))) *
              element;
      is_scalar = slot.view.SeenShape().empty();
    }
    slot.count = bytes / element;
    if (bytes == 0 || operand.is_value) return 0;
    if (operand.is_packed) slot.packed = AddTemporary(bytes, "packed ", operand);
    if (operand.access != Access::kReduce || RunsNothing(task_)) return bytes;
    slot.in_parts = needs_.scalar_parts > 0 && is_scalar;
    bytes = planning_.graph.reductions[operand.reduction].PartialBytes(bytes) *
            (slot.in_parts ? needs_.scalar_parts : 1);
    slot.partial = AddTemporary(bytes, "partial ", operand);
    return bytes;
  }

  std::optional<BufferId> InstanceOf(const Operand& operand) const {
    const PieceId piece = planning_.pieces.Find(operand.data);
    const bool is_unused = operand.access == Access::kWrite && RunsNothing(task_);
    if (planning_.pieces[piece].bytes == 0 || operand.is_value || is_unused ||
        (operand.access == Access::kReduce && operand.view == ViewId{}))
      return std::nullopt;
    return planning_.instances.BufferAt(piece, place_);
  }

  void Before(size_t index) {
    const Operand& operand = task_.operands[index];
    const Slot& slot = slots_[index];
    const uint32_t element = ElementBytesOf(planning_, operand);
    const std::optional<BufferId> instance = buffers_[index] = InstanceOf(operand);
    if (slot.packed && instance) {
      buffers_[index] = taken_[*slot.packed];
      if (operand.access != Access::kWrite && !operand.reset)
        AddPacking(planning_, operand, slot.view, *instance, {taken_[*slot.packed]},
                   /*unpacks=*/false);
    }
    if (slot.partial) {
      const BufferId partial = *(buffers_[index] = taken_[*slot.partial]);
      if (!slot.in_parts)
        planning_.partials.InitialiseFor(planning_.graph.reductions[operand.reduction], partial,
                                         slot.count);
    }
    if (!has_views_) return;
    if (operand.is_packed || operand.access == Access::kReduce) {
      placed_.push_back(Dense(planning_, slot.view.SeenShape(), element));
      // A view that is never copied, as an empty one isn't, must be tested all the same.
      placed_.back().offset = planning_.late.builder().After({0}, slot.view.offset);
    } else {
      placed_.push_back(InItsPiece(planning_, slot.view, element));
    }
    if (!task_.is_plain && instance && buffers_[index] == instance)
      parts_.push_back(
          PartOf(planning_, operand, slot.view, *instance, operand.access != Access::kRead));
  }

  absl::Status After(size_t index) {
    const Operand& operand = task_.operands[index];
    const Slot& slot = slots_[index];
    const std::optional<BufferId> instance = InstanceOf(operand);
    if (slot.partial && !instance)
      return planning_.partials.Add(planning_.pieces.Find(operand.data), taken_[*slot.partial]);
    if (operand.access == Access::kReduce && instance && slot.count > 0)
      FoldIntoView(operand, slot, *instance);
    if (!slot.packed) return absl::OkStatus();
    if (operand.access != Access::kRead && instance)
      AddPacking(planning_, operand, slot.view, *instance, {taken_[*slot.packed]},
                 /*unpacks=*/true);
    planning_.instances.Release(taken_[*slot.packed]);
    return absl::OkStatus();
  }

  void FoldIntoView(const Operand& operand, const Slot& slot, BufferId instance) {
    const uint32_t element = ElementBytesOf(planning_, operand);
    const Part part = PartOf(planning_, operand, slot.view, instance, /*write=*/true);
    const Address target =
        slot.packed ? Address{taken_[*slot.packed]}
                    : Address{instance, static_cast<uint64_t>(slot.view.offset.number) * element};
    std::vector<BufferId> partials;
    if (slot.partial) partials.push_back(taken_[*slot.partial]);
    planning_.partials.FoldInto(planning_.graph.reductions[operand.reduction], target, slot.count,
                                element, !operand.reset, partials, {&part, slot.packed ? 0U : 1U});
    for (const BufferId partial : partials) planning_.instances.Release(partial);
  }

  Planning& planning_;
  const Task& task_;
  const Place place_;
  Needs needs_;
  const bool has_views_;
  absl::InlinedVector<Slot, kUsualOperands> slots_;
  OperandBuffers buffers_;
  std::vector<BufferId> taken_;
  std::vector<Placed> placed_;
  std::vector<Part> parts_;
};

}  // namespace

absl::Status WithOperands(Planning& planning, Needs needs,
                          absl::FunctionRef<void(const ReadyOperands&)> work) {
  return OperandLowering(planning, std::move(needs)).Run(work);
}

absl::Status CopyOut(Planning& planning, const Operand& operand, Place place, Address to) {
  WEFT_ASSIGN_OR_RETURN(const BufferId piece,
                        planning.Read(planning.pieces.Find(operand.data), place));
  AddPacking(planning, operand, planning.late.Resolve(planning.graph.ViewOf(operand)), piece, to,
             /*unpacks=*/false);
  return absl::OkStatus();
}

CallOperand ToCallOperand(Planning& planning, uint32_t index, std::optional<BufferId> buffer,
                          bool written, const Placed& placed) {
  using enum LateValue::Field;
  CallOperand operand = {buffer, written, planning.late.Use(placed.offset, {kOffset, index})};
  for (uint32_t d = 0; d < placed.shape.size(); ++d) {
    operand.shape.push_back(planning.late.Use(placed.shape[d], {kShape, index, d}));
    operand.strides.push_back(planning.late.Use(placed.strides[d], {kStride, index, d}));
  }
  return operand;
}

}  // namespace weft
