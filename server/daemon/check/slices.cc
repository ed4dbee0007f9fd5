// Copy, fill, emit and save tasks, which take slices rather than operands.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

const ElementType& TypeOf(const TaskChecker& checker, const NamedData& data) {
  return checker.builder().graph().variables[data.variable].layout.type;
}

absl::StatusOr<NamedData> FindArray(TaskChecker& checker, const v1::DataRef& ref, bool changed) {
  WEFT_ASSIGN_OR_RETURN(NamedData data, checker.Find(ref));
  WEFT_RETURN_IF_ERROR(checker.CheckIsArray(data));
  if (changed) WEFT_RETURN_IF_ERROR(checker.CheckMayChange(data));
  return data;
}

// Returns nothing for a view that is no box.
std::optional<Slice> AsSlice(const TaskChecker& checker, const NamedData& data) {
  const Graph& graph = checker.builder().graph();
  const Layout& layout = graph.variables[data.variable].layout;
  Slice slice = {data.variable, data.tile ? layout.PieceBox(*data.tile) : Box::Whole(layout.shape)};
  if (!data.view) return slice;
  const std::optional<Box> box = AsBox(*data.view, graph.formulas, slice.box.extents);
  if (!box) return std::nullopt;
  for (size_t d = 0; d < box->begin.size(); ++d) slice.box.begin[d] += box->begin[d];
  slice.box.extents = box->extents;
  return slice;
}

bool FitsSteps(const NamedData& data, const std::optional<Slice>& slice) {
  return slice && (!data.view || slice->box.extents.size() <= kMaxTiledRank);
}

absl::StatusOr<NamedData> FindSlice(TaskChecker& checker, const v1::Slice& message, bool changed) {
  WEFT_ASSIGN_OR_RETURN(NamedData data, FindArray(checker, message.data(), changed));
  if (message.ranges().empty()) return data;
  View view = data.ViewIn(checker.builder().graph());
  const Extents shape = MostOf(checker.builder().graph().formulas, view.shape);
  const auto within = [](const v1::Range& range, int64_t extent) {
    return std::min(range.begin(), range.end()) >= 0 &&
           std::max(range.begin(), range.end()) <= extent && !range.has_begin_expression() &&
           !range.has_end_expression();
  };
  if (!view.is_known() || view.reshaped || !std::ranges::equal(message.ranges(), shape, within)) {
    const auto range_text = [](std::string* text, const v1::Range& range) {
      absl::StrAppend(text, range.begin(), ":", range.end());
    };
    return checker.Refuse(absl::StrCat("takes [", absl::StrJoin(message.ranges(), ", ", range_text),
                                       "] of ", message.data().tile().empty() ? "" : "a tile of ",
                                       Quote(message.data().name()), ", whose shape is [",
                                       absl::StrJoin(shape, ", "), "]"),
                          "give one range of numbers for each dimension, between 0 and its extent",
                          message.data().name());
  }
  for (int d = 0; d < message.ranges_size(); ++d) {
    const v1::Range& range = message.ranges(d);
    view.offset.number += range.begin() * view.strides[d];
    view.shape[d] = {std::max<int64_t>(range.end() - range.begin(), 0)};
  }
  checker.SetView(data, std::move(view));
  return data;
}

View WithoutOnes(View view) {
  if (view.reshaped) {
    std::erase(*view.reshaped, 1);
    return view;
  }
  for (size_t d = view.shape.size(); d-- > 0;) {
    if (view.shape[d] != Term{1}) continue;
    view.shape.erase(view.shape.begin() + d);
    view.strides.erase(view.strides.begin() + d);
  }
  return view;
}

absl::Status AddStridedCopy(TaskChecker& checker, NamedData from, NamedData to) {
  Graph& graph = checker.builder().graph();
  const Terms source = from.ViewIn(graph).SeenShape();
  View target = to.ViewIn(graph);
  const Terms wanted = target.SeenShape();
  for (size_t d = 0; d < source.size(); ++d) {
    WEFT_ASSIGN_OR_RETURN(
        const Term same,
        checker.Equal("copy", source[d], wanted[d],
                      absl::StrCat(Quote(from.name), " has the extent ", kValueMark, " where ",
                                   Quote(to.name), " has ", kBoundMark)));
    target.offset = checker.builder().formulas().After(target.offset, same);
  }
  checker.SetView(to, std::move(target));
  for (const auto& [data, access] : {std::pair(&from, Access::kRead), {&to, Access::kWrite}}) {
    WEFT_RETURN_IF_ERROR(checker.AddOperand(*data, access).status());
    checker.task().operands.back().is_packed = data->view && data->view->reshaped;
  }
  checker.task().work = CallTask{
      .spec = {.name = "copy", .value_bytes = TypeOf(checker, to).bytes()}, .array_count = 2};
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCopy(TaskChecker& checker, const v1::Copy& message) {
  const Graph& graph = checker.builder().graph();
  WEFT_ASSIGN_OR_RETURN(NamedData from, FindSlice(checker, message.from(), false));
  WEFT_ASSIGN_OR_RETURN(NamedData to, FindSlice(checker, message.to(), true));
  View source = from.ViewIn(graph);
  View target = to.ViewIn(graph);
  // An extent that is known only at run time may turn out to be 1.
  if (source.SeenShape().size() != target.SeenShape().size() ||
      (source.has_known_shape() && target.has_known_shape()))
    std::tie(source, target) = std::pair(WithoutOnes(source), WithoutOnes(target));
  const auto may_be_equal = [](Term a, Term b) { return a == b || !a.is_known() || !b.is_known(); };
  const bool same_type = TypeOf(checker, from) == TypeOf(checker, to);
  if (!same_type || !std::ranges::equal(source.SeenShape(), target.SeenShape(), may_be_equal)) {
    const auto name_of = [&](const NamedData& data) {
      return absl::StrCat(Layout{TypeOf(checker, data), data.LayoutIn(graph).shape}.Name(), " of ",
                          Quote(data.name));
    };
    return checker.Refuse(absl::StrCat("copies ", name_of(from), " to ", name_of(to)),
                          same_type ? "the two must have the same extents, apart from those of 1"
                                    : "a copy keeps the dtype; convert in a for_each",
                          to.name);
  }
  const std::optional<Slice> source_box = AsSlice(checker, from);
  const std::optional<Slice> target_box = AsSlice(checker, to);
  if (FitsSteps(from, source_box) && FitsSteps(to, target_box)) {
    checker.task().work = CopyTask{*source_box, *target_box};
    return absl::OkStatus();
  }
  checker.SetView(from, std::move(source));
  checker.SetView(to, std::move(target));
  return AddStridedCopy(checker, std::move(from), std::move(to));
}

absl::Status CheckFill(TaskChecker& checker, const v1::Fill& message) {
  FillTask work;
  WEFT_ASSIGN_OR_RETURN(NamedData target, FindSlice(checker, message.target(), true));
  const ElementType& type = TypeOf(checker, target);
  const std::string& name = message.target().data().name();
  if (message.has_parameter()) {
    WEFT_ASSIGN_OR_RETURN(const NamedValue value, checker.FindValue(message.parameter()));
    const bool index = HoldsAny<NamedValue::LoopIndex, FormulaId>(value.source);
    if (index || value.dtype != type.dtype) {
      return checker.Refuse(
          absl::StrCat("fills ", Quote(name), ", of ", type.Name(), ", with ",
                       Quote(message.parameter()), ", which is ",
                       index ? "a loop's index or an expression" : DTypeName(value.dtype)),
          "use a parameter of the same dtype, or a for_each", name);
    }
    if (const auto* parameter = std::get_if<ParameterId>(&value.source)) {
      work.value = *parameter;
    } else {
      work.value = std::get<std::string>(value.source);
    }
  } else {
    absl::StatusOr<std::string> element = ToElement(message.value(), type);
    if (!element.ok()) {
      return checker.Refuse(
          absl::StrCat("can't fill ", Quote(name), ": ", element.status().message()), "", name);
    }
    WEFT_RETURN_IF_ERROR(checker.builder().CountFillBytes(element->size()));
    work.value = *std::move(element);
  }
  if (std::optional<Slice> box = AsSlice(checker, target); FitsSteps(target, box)) {
    work.target = *std::move(box);
    checker.task().work = std::move(work);
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(checker.AddOperand(target, Access::kWrite).status());
  checker.task().operands.back().is_packed = target.view->reshaped.has_value();
  checker.task().work =
      CallTask{.spec = {.name = "fill", .value_bytes = type.bytes()},
               .array_count = 1,
               .factors = {std::visit([](const auto& value) { return CallTask::Factor(value); },
                                      work.value)}};
  return absl::OkStatus();
}

absl::Status CheckEmit(TaskChecker& checker, const v1::DataRef& message) {
  EmitTask work{.name = message.name()};
  WEFT_ASSIGN_OR_RETURN(const NamedData data, FindArray(checker, message, false));
  WEFT_RETURN_IF_ERROR(checker.RefuseScalars("the slice that it emits"));
  work.is_view = data.view != nullptr;
  if (work.is_view && !data.view->has_known_shape()) {
    return checker.Refuse(absl::StrCat("emits a slice of ", Quote(data.name),
                                       " whose size is known only at run time"),
                          "emit a slice of a fixed size, and the size too", data.name);
  }
  if (work.is_view) WEFT_RETURN_IF_ERROR(checker.AddOperand(data, Access::kRead).status());
  work.value = work.is_view ? Slice{data.variable,
                                    Box::Whole(data.LayoutIn(checker.builder().graph()).shape)}
                            : AsSlice(checker, data).value();
  if (!message.tile().empty()) {
    absl::StrAppend(&work.name, ".tile(", absl::StrJoin(message.tile(), ", "), ")");
  }
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

absl::Status CheckSave(TaskChecker& checker, const v1::DataRef& message) {
  WEFT_ASSIGN_OR_RETURN(const NamedData data, FindArray(checker, message, false));
  const Extents& shape = checker.builder().graph().variables[data.variable].layout.shape;
  Slice value = {data.variable, Box::Whole(shape)};
  if (data.view || data.BaseShape(checker.builder().graph()) != shape) {
    return checker.Refuse(
        absl::StrCat(data.view ? "saves a view of " : "saves a tile of ", Quote(message.name())),
        "save the whole array", message.name());
  }
  checker.task().work = SaveTask{std::move(value)};
  return absl::OkStatus();
}

}  // namespace weft::check
