// Tasks on parts of arrays, which may span tiles: copy, fill and emit.
#include <algorithm>
#include <array>

#include "core/plan/lower/operands.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// A box within a dense array, by its dimensions that aren't 1, the outermost first.
struct StridedBox {
  uint64_t offset = 0;
  std::vector<uint64_t> counts;
  std::vector<uint64_t> strides;
};

StridedBox ViewOf(const Box& part, const Box& dense, uint64_t element_bytes) {
  StridedBox view;
  uint64_t stride = element_bytes;
  for (size_t d = part.extents.size(); d-- > 0;) {
    view.offset += (part.begin[d] - dense.begin[d]) * stride;
    if (part.extents[d] != 1) {
      view.counts.insert(view.counts.begin(), part.extents[d]);
      view.strides.insert(view.strides.begin(), stride);
    }
    stride *= dense.extents[d];
  }
  return view;
}

// Makes the rows as wide as both sides allow. At most three dimensions are left, since a box with
// four that aren't 1 has contiguous rows.
CopyStep CopyBetween(BufferId from, StridedBox source, BufferId to, StridedBox target,
                     uint64_t element_bytes) {
  CopyStep copy{.from = {from, source.offset}, .to = {to, target.offset}, .rows = {element_bytes}};
  size_t left = source.counts.size();
  for (; left > 0 && source.strides[left - 1] == copy.rows.width &&
         target.strides[left - 1] == copy.rows.width;
       --left) {
    copy.rows.width *= source.counts[left - 1];
  }
  for (size_t d = 0; d < left; ++d) {
    copy.rows.counts[3 - left + d] = source.counts[d];
    copy.from_strides[3 - left + d] = source.strides[d];
    copy.to_strides[3 - left + d] = target.strides[d];
  }
  return copy;
}

// The part of `to` that corresponds to this part of `from`.
Box Translate(const Box& part, const Box& from, const Box& to) {
  Box result = to;
  size_t source = 0;
  for (size_t d = 0; d < to.extents.size(); ++d) {
    if (to.extents[d] == 1) continue;
    while (from.extents[source] == 1) ++source;
    result.begin[d] += part.begin[source] - from.begin[source];
    result.extents[d] = part.extents[source++];
  }
  return result;
}

const Layout& LayoutOf(const Planning& planning, const Slice& slice) {
  return planning.graph.variables[slice.variable].layout;
}

// One piece's share of a slice.
struct Share {
  PieceId piece{};
  Box whole;
  Box part;

  Access WriteAccess() const { return part == whole ? Access::kWrite : Access::kUpdate; }
};

// Lists the box unless it is the whole piece, which needs no list.
void AddPart(BufferId buffer, const Box& part, const Box& whole, bool write,
             std::vector<Part>& parts) {
  if (part != whole || std::ranges::contains(parts, buffer, &Part::buffer))
    parts.push_back({buffer, Within(part, whole), write});
}

std::vector<Share> SharesOf(const Planning& planning, const Slice& slice) {
  const Layout& layout = LayoutOf(planning, slice);
  std::vector<Share> shares;
  layout.ForEachPiece(slice.box, [&](uint32_t piece) {
    const Box whole = layout.PieceBox(piece);
    shares.push_back(
        {planning.pieces.Find({slice.variable, piece}), whole, Intersect(whole, slice.box)});
  });
  return shares;
}

// Copies a slice into a new dense buffer, which the caller releases.
absl::StatusOr<BufferId> Gather(Planning& planning, const Slice& slice, Place place) {
  const uint64_t element = LayoutOf(planning, slice).type.bytes();
  const Instances::Temporary dense{ElementCount(slice.box.extents) * element,
                                   "part of " + planning.graph.variables[slice.variable].name};
  WEFT_ASSIGN_OR_RETURN(const auto taken, planning.Prepare(place, {}, {&dense, 1}));
  for (const Share& share : SharesOf(planning, slice)) {
    WEFT_ASSIGN_OR_RETURN(const BufferId from, planning.Read(share.piece, place));
    planning.builder.AddWork({CopyBetween(from, ViewOf(share.part, share.whole, element), taken[0],
                                          ViewOf(share.part, slice.box, element), element),
                              place});
  }
  return taken[0];
}

absl::Status EmitView(Planning& planning, const EmitTask& task, Place place) {
  const Operand& operand = planning.task().operands[0];
  const Instances::Temporary dense{
      ElementCount(task.value.box.extents) * uint64_t{LayoutOf(planning, task.value).type.bytes()},
      planning.graph.OperandName(operand)};
  instruction::Emit emit{planning.task_id()};
  if (dense.bytes > 0) {
    WEFT_ASSIGN_OR_RETURN(const auto taken, planning.Prepare(place, {}, {&dense, 1}));
    WEFT_RETURN_IF_ERROR(CopyOut(planning, operand, place, {*(emit.value = taken[0])}));
  }
  WEFT_RETURN_IF_ERROR(planning.stops.AddBefore(emit.task));
  planning.builder.Append(emit);
  if (emit.value) planning.instances.Release(*emit.value);
  return absl::OkStatus();
}

absl::Status CopyOverlapping(Planning& planning, const CopyTask& task) {
  const Place place = planning.instances.Residence(planning.place());
  const uint64_t element = LayoutOf(planning, task.to).type.bytes();
  WEFT_ASSIGN_OR_RETURN(const BufferId dense, Gather(planning, task.from, place));
  for (const Share& share : SharesOf(planning, task.to)) {
    const PieceUse use{share.piece, share.WriteAccess()};
    WEFT_RETURN_IF_ERROR(planning.Prepare(place, {&use, 1}).status());
    planning.builder.AddWork({CopyBetween(dense, ViewOf(share.part, task.to.box, element),
                                          planning.instances.BufferAt(share.piece, place),
                                          ViewOf(share.part, share.whole, element), element),
                              place});
    planning.instances.Wrote(share.piece, place);
  }
  planning.instances.Release(dense);
  return absl::OkStatus();
}

}  // namespace

absl::Status Lower(Planning& planning, const CopyTask& task) {
  if (planning.pieces.SameArray(task.from.variable, task.to.variable) &&
      ElementCount(Intersect(task.from.box, task.to.box).extents) > 0) {
    return CopyOverlapping(planning, task);
  }
  const Place place = planning.place();
  const uint64_t element = LayoutOf(planning, task.to).type.bytes();
  for (const Share& target : SharesOf(planning, task.to)) {
    Access access = target.WriteAccess();
    const Slice sources{task.from.variable, Translate(target.part, task.to.box, task.from.box)};
    for (const Share& source : SharesOf(planning, sources)) {
      const std::array<PieceUse, 2> uses = {{{source.piece}, {target.piece, access}}};
      WEFT_RETURN_IF_ERROR(planning.Prepare(place, uses).status());
      const BufferId from = planning.instances.BufferAt(source.piece, place);
      const BufferId to = planning.instances.BufferAt(target.piece, place);
      const Box written = Translate(source.part, task.from.box, task.to.box);
      std::vector<Part> parts;
      AddPart(from, source.part, source.whole, /*write=*/false, parts);
      AddPart(to, written, target.whole, /*write=*/true, parts);
      planning.builder.AddWork({CopyBetween(from, ViewOf(source.part, source.whole, element), to,
                                            ViewOf(written, target.whole, element), element),
                                place},
                               parts);
      planning.instances.Wrote(target.piece, place);
      access = Access::kUpdate;
    }
  }
  return absl::OkStatus();
}

absl::Status Lower(Planning& planning, const FillTask& task) {
  const Place place = planning.place();
  const uint32_t element = LayoutOf(planning, task.target).type.bytes();
  const Arguments value = std::visit(
      Overloaded{[](const std::string& bytes) { return Arguments{bytes}; },
                 [&](ParameterId parameter) { return ParameterValue(parameter, element); }},
      task.value);
  for (const Share& share : SharesOf(planning, task.target)) {
    const PieceUse use{share.piece, share.WriteAccess()};
    WEFT_RETURN_IF_ERROR(planning.Prepare(place, {&use, 1}).status());
    const BufferId buffer = planning.instances.BufferAt(share.piece, place);
    const StridedBox view = ViewOf(share.part, share.whole, element);
    const CopyStep shape = CopyBetween(buffer, view, buffer, view, element);
    std::vector<Part> parts;
    AddPart(buffer, share.part, share.whole, /*write=*/true, parts);
    planning.builder.AddWork({FillStep{shape.to, shape.rows, shape.to_strides, value}, place},
                             parts);
    planning.instances.Wrote(share.piece, place);
  }
  return absl::OkStatus();
}

absl::Status Lower(Planning& planning, const EmitTask& task) {
  const Place place = planning.instances.Residence(planning.place());
  if (task.is_view) return EmitView(planning, task, place);
  const std::vector<Share> shares = SharesOf(planning, task.value);
  instruction::Emit emit{planning.task_id()};
  if (shares.size() == 1) {
    WEFT_ASSIGN_OR_RETURN(emit.value, planning.Read(shares[0].piece, place));
  } else if (!shares.empty()) {
    WEFT_ASSIGN_OR_RETURN(emit.value, Gather(planning, task.value, place));
  }
  WEFT_RETURN_IF_ERROR(planning.stops.AddBefore(emit.task));
  planning.builder.Append(emit);
  if (shares.size() > 1) planning.instances.Release(emit.value.value_or(BufferId{}));
  return absl::OkStatus();
}

}  // namespace weft
