// Copy, fill, emit and save tasks, which take slices rather than operands.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

const ElementType& TypeOf(const TaskChecker& checker, const Slice& slice) {
  return checker.builder().graph().variables[slice.variable].layout.type;
}

absl::StatusOr<Slice> Whole(const TaskChecker& checker, const v1::DataRef& ref, bool changed) {
  WEFT_ASSIGN_OR_RETURN(const NamedData data, checker.Find(ref));
  WEFT_RETURN_IF_ERROR(checker.CheckIsArray(data));
  if (changed) WEFT_RETURN_IF_ERROR(checker.CheckMayChange(data));
  const Layout& layout = checker.builder().graph().variables[data.variable].layout;
  return Slice{data.variable, data.tile ? layout.PieceBox(*data.tile) : Box::Whole(layout.shape)};
}

absl::StatusOr<Slice> ToSlice(const TaskChecker& checker, const v1::Slice& message, bool changed) {
  WEFT_ASSIGN_OR_RETURN(Slice slice, Whole(checker, message.data(), changed));
  if (message.ranges().empty()) return slice;
  const auto within = [](const v1::Range& range, int64_t extent) {
    return std::min(range.begin(), range.end()) >= 0 &&
           std::max(range.begin(), range.end()) <= extent;
  };
  if (!std::ranges::equal(message.ranges(), slice.box.extents, within)) {
    const auto range_text = [](std::string* text, const v1::Range& range) {
      absl::StrAppend(text, range.begin(), ":", range.end());
    };
    return checker.Refuse(absl::StrCat("takes [", absl::StrJoin(message.ranges(), ", ", range_text),
                                       "] of ", message.data().tile().empty() ? "" : "a tile of ",
                                       Quote(message.data().name()), ", whose shape is [",
                                       absl::StrJoin(slice.box.extents, ", "), "]"),
                          "give one range for each dimension, between 0 and its extent",
                          message.data().name());
  }
  for (int d = 0; d < message.ranges_size(); ++d) {
    const v1::Range& range = message.ranges(d);
    slice.box.begin[d] += range.begin();
    slice.box.extents[d] = std::max<int64_t>(range.end() - range.begin(), 0);
  }
  return slice;
}

Extents WithoutOnes(Extents extents) {
  std::erase(extents, 1);
  return extents;
}

}  // namespace

absl::Status CheckCopy(TaskChecker& checker, const v1::Copy& message) {
  CopyTask work;
  WEFT_ASSIGN_OR_RETURN(work.from, ToSlice(checker, message.from(), false));
  WEFT_ASSIGN_OR_RETURN(work.to, ToSlice(checker, message.to(), true));
  const Layout from{.type = TypeOf(checker, work.from), .shape = work.from.box.extents};
  const Layout to{.type = TypeOf(checker, work.to), .shape = work.to.box.extents};
  if (from.type != to.type || WithoutOnes(from.shape) != WithoutOnes(to.shape)) {
    return checker.Refuse(
        absl::StrCat("copies ", from.Name(), " of ", Quote(message.from().data().name()), " to ",
                     to.Name(), " of ", Quote(message.to().data().name())),
        from.type != to.type ? "a copy keeps the dtype; convert in a for_each"
                             : "the two must have the same extents, apart from those of 1",
        message.to().data().name());
  }
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

absl::Status CheckFill(TaskChecker& checker, const v1::Fill& message) {
  FillTask work;
  WEFT_ASSIGN_OR_RETURN(work.target, ToSlice(checker, message.target(), true));
  const ElementType& type = TypeOf(checker, work.target);
  const std::string& name = message.target().data().name();
  if (message.has_parameter()) {
    WEFT_ASSIGN_OR_RETURN(const NamedValue value, checker.FindValue(message.parameter()));
    const bool index = std::holds_alternative<NamedValue::LoopIndex>(value.source);
    if (index || value.dtype != type.dtype) {
      return checker.Refuse(absl::StrCat("fills ", Quote(name), ", of ", type.Name(), ", with ",
                                         Quote(message.parameter()), ", which is ",
                                         index ? "a loop's index" : DTypeName(value.dtype)),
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
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

absl::Status CheckEmit(TaskChecker& checker, const v1::DataRef& message) {
  EmitTask work{.name = message.name()};
  WEFT_ASSIGN_OR_RETURN(work.value, Whole(checker, message, false));
  if (!message.tile().empty()) {
    absl::StrAppend(&work.name, ".tile(", absl::StrJoin(message.tile(), ", "), ")");
  }
  checker.task().work = std::move(work);
  return absl::OkStatus();
}

absl::Status CheckSave(TaskChecker& checker, const v1::DataRef& message) {
  WEFT_ASSIGN_OR_RETURN(Slice value, Whole(checker, message, false));
  if (value.box != Box::Whole(checker.builder().graph().variables[value.variable].layout.shape)) {
    return checker.Refuse(absl::StrCat("saves a tile of ", Quote(message.name())),
                          "save the whole array", message.name());
  }
  checker.task().work = SaveTask{std::move(value)};
  return absl::OkStatus();
}

}  // namespace weft::check
