#include "client/transport/views.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "client/transport/array.h"

namespace weft::client {
namespace {

using Shape = std::vector<int64_t>;

absl::Status Refuse(const auto&... text) {
  return absl::InvalidArgumentError(absl::StrCat(text...));
}

std::string ShapeText(const auto& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

// Splits "t + 4" into the bytes of its variable part and its number.
std::pair<std::string, __int128> Split(const v1::Expression& expression) {
  if (expression.has_number()) return {"", expression.number()};
  const v1::Expression::Operation& operation = expression.operation();
  if (!operation.right().has_number() || operation.operator_() > v1::Expression::SUBTRACT)
    return {expression.SerializeAsString(), 0};
  auto split = Split(operation.left());
  split.second += __int128{operation.right().number()} *
                  (operation.operator_() == v1::Expression::ADD ? 1 : -1);
  return split;
}

absl::StatusOr<int64_t> LengthOf(const v1::View::Index& index, int64_t extent, const Shape& shape) {
  const auto [begin_part, begin] = index.has_begin() ? Split(index.begin()) : decltype(Split({})){};
  const auto [end_part, end] =
      index.has_end() ? Split(index.end()) : decltype(Split({})){"", extent};
  if (begin_part != end_part || (!index.has_end() && extent == kLateExtent)) return kLateExtent;
  if (begin_part.empty() &&
      (std::min(begin, end) < 0 || (extent != kLateExtent && std::max(begin, end) > extent)))
    return Refuse(static_cast<int64_t>(begin), ":", static_cast<int64_t>(end),
                  " is outside the shape ", ShapeText(shape));
  const __int128 step = index.step() == 0  ? 1
                        : index.step() < 0 ? -__int128{index.step()}
                                           : index.step();
  return std::clamp<__int128>((end - begin + step - 1) / step, 0, INT64_MAX);
}

absl::StatusOr<Shape> Sliced(const Shape& shape, const v1::View::Indices& slice) {
  if (slice.indices_size() > std::ssize(shape))
    return Refuse("there are too many ranges for the shape ", ShapeText(shape));
  Shape result;
  for (int d = 0; d < std::ssize(shape); ++d) {
    const v1::View::Index& index =
        d < slice.indices_size() ? slice.indices(d) : v1::View::Index::default_instance();
    if (!index.has_at()) {
      WEFT_ASSIGN_OR_RETURN(result.emplace_back(), LengthOf(index, shape[d], shape));
    } else if (const int64_t at = index.at().number();
               index.at().has_number() && (at < 0 || (shape[d] != kLateExtent && at >= shape[d]))) {
      return Refuse("the index ", at, " is outside the shape ", ShapeText(shape));
    }
  }
  return result;
}

absl::StatusOr<Shape> Reshaped(const Shape& shape, const v1::Numbers& extents) {
  if (std::ranges::contains(shape, kLateExtent))
    return Refuse("a slice whose size is known only at run time can't be reshaped");
  const auto count_of = [](const Shape& some) { return TotalBytes(MakeLayout(v1::U8, some)); };
  const std::optional<uint64_t> count = count_of(shape);
  Shape result(extents.values().begin(), extents.values().end());
  if (const auto open = std::ranges::find(result, -1); count && open != result.end()) {
    *open = 1;
    const uint64_t others = count_of(result).value_or(0);
    *open = others == 0 ? -1 : static_cast<int64_t>(*count / others);
  }
  if (result.size() > kMaxRank) return Refuse("an array has at most ", kMaxRank, " dimensions");
  if (count && count_of(result) == count) return result;
  return Refuse("the shape ", ShapeText(shape), " can't become ", ShapeText(extents.values()));
}

absl::StatusOr<Shape> Transposed(const Shape& shape, const v1::Numbers& axes) {
  if (axes.values().empty()) return Shape(shape.rbegin(), shape.rend());
  Shape result;
  std::vector<bool> is_taken(shape.size());
  for (const int64_t axis : axes.values()) {
    const size_t own = axis < 0 ? axis + shape.size() : axis;
    if (own >= shape.size() || is_taken[own]) break;
    is_taken[own] = true;
    result.push_back(shape[own]);
  }
  if (result.size() == shape.size() && axes.values_size() == std::ssize(shape)) return result;
  return Refuse("the axes ", ShapeText(axes.values()), " don't name each dimension of the shape ",
                ShapeText(shape), " once");
}

}  // namespace

absl::StatusOr<Shape> ShapeAfter(const Shape& shape, const v1::View& view) {
  if (view.has_slice()) return Sliced(shape, view.slice());
  return view.has_reshape() ? Reshaped(shape, view.reshape()) : Transposed(shape, view.transpose());
}

}  // namespace weft::client
