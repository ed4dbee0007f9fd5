#include "core/graph/view.h"

#include <algorithm>
#include <numeric>

namespace weft {
namespace {

// The offsets of the first and the last of the array's elements that a view may have.
Bounds ReachOf(const View& view, const Formulas& formulas, const Extents& most, int64_t elements) {
  const Bounds offset = formulas.BoundsOf(view.offset);
  Bounds reach = {std::clamp<int64_t>(offset.least, 0, elements),
                  std::clamp<int64_t>(offset.most, 0, elements)};
  for (size_t d = 0; d < most.size(); ++d)
    (view.strides[d] < 0 ? reach.least : reach.most) += (most[d] - 1) * view.strides[d];
  return {std::clamp<int64_t>(reach.least, 0, elements - 1),
          std::clamp<int64_t>(reach.most, 0, elements - 1)};
}

// Follows each of the view's dimensions through the array's. Fails if one would wrap around.
std::optional<Box> FollowStrides(const View& view, const Extents& most, int64_t first,
                                 const Extents& shape) {
  const Extents units = DenseStrides(shape);
  Box box = {Extents(shape.size()), Extents(shape.size(), 1)};
  for (size_t d = 0; d < shape.size(); ++d) box.begin[d] = first / units[d] % shape[d];
  for (size_t own = 0; own < most.size(); ++own) {
    for (size_t d = 0; d < shape.size(); ++d) {
      const int64_t stride = std::abs(view.strides[own]);
      box.extents[d] +=
          (most[own] - 1) * (d == 0 ? stride / units[d] : stride / units[d] % shape[d]);
      if (box.begin[d] + box.extents[d] > shape[d]) return std::nullopt;
    }
  }
  return box;
}

}  // namespace

View View::Whole(const Extents& shape) {
  return {.shape = ToTerms(shape), .strides = DenseStrides(shape)};
}

Terms View::SeenShape() const { return reshaped ? ToTerms(*reshaped) : shape; }

bool View::has_known_shape() const { return std::ranges::all_of(shape, &Term::is_known); }

bool View::IsDense() const {
  if (std::ranges::contains(shape, Term{0})) return true;
  std::optional<int64_t> expected = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == Term{1}) continue;
    if (strides[d] != expected) return false;
    expected = shape[d].is_known() ? std::optional(strides[d] * shape[d].number) : std::nullopt;
  }
  return true;
}

bool View::NeedsStrides() const {
  return !IsDense() && !reshaped &&
         std::ranges::none_of(strides, [](int64_t one) { return one < 0; });
}

Terms ToTerms(const Extents& extents) {
  Terms terms;
  for (const int64_t extent : extents) terms.push_back({extent});
  return terms;
}

Extents MostOf(const Formulas& formulas, const Terms& terms) {
  Extents most;
  for (const Term term : terms) most.push_back(std::max<int64_t>(formulas.BoundsOf(term).most, 0));
  return most;
}

Extents DenseStrides(const Extents& shape) {
  // An empty array's other extents may be too large to multiply.
  Extents strides(shape.size(), 1);
  if (ElementCount(shape) == 0) return strides;
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

std::optional<View> Reshape(const View& view, const Extents& shape) {
  View result = View::Whole(shape);
  result.offset = view.offset;
  if (view.IsDense()) return result;
  // From the last dimension on, each new one is cut from a run of evenly spaced elements.
  size_t old = view.shape.size();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    while (left % shape[d] != 0) {
      const int64_t extent = view.shape[--old].number;
      if (extent == 1) continue;
      if (left == 1) stride = view.strides[old];
      if (view.strides[old] != stride * left) return std::nullopt;
      left *= extent;
    }
    result.strides[d] = stride;
    stride *= shape[d];
    left /= shape[d];
  }
  return result;
}

View Transpose(const View& view, std::span<const size_t> axes) {
  View result = {.offset = view.offset};
  for (const size_t axis : axes) {
    result.shape.push_back(view.shape[axis]);
    result.strides.push_back(view.strides[axis]);
  }
  return result;
}

Box BoxAround(const View& view, const Formulas& formulas, const Extents& array_shape) {
  const Extents most = MostOf(formulas, view.shape);
  Box box = Box::Whole(array_shape);
  const int64_t elements = ElementCount(array_shape);
  if (array_shape.empty() || elements == 0) return box;
  if (ElementCount(most) == 0) return {box.begin, box.begin};
  const Bounds reach = ReachOf(view, formulas, most, elements);
  if (view.offset.is_known()) {
    if (std::optional<Box> exact = FollowStrides(view, most, reach.least, array_shape))
      return *exact;
  }
  const int64_t row = elements / array_shape[0];
  box.begin[0] = reach.least / row;
  box.extents[0] = reach.most / row + 1 - box.begin[0];
  return box;
}

std::optional<Box> AsBox(const View& view, const Formulas& formulas, const Extents& array_shape) {
  if (!view.is_known() || view.reshaped) return std::nullopt;
  Box box = BoxAround(view, formulas, array_shape);
  if (std::ranges::contains(view.shape, Term{0}))
    return ElementCount(box.extents) == 0 ? std::optional(box) : std::nullopt;
  const auto without_ones = [](const Terms& shape, const Extents& strides) {
    std::vector<std::pair<int64_t, int64_t>> dimensions;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (shape[d].number != 1) dimensions.emplace_back(shape[d].number, strides[d]);
    }
    return dimensions;
  };
  const bool is_box = without_ones(view.shape, view.strides) ==
                      without_ones(ToTerms(box.extents), DenseStrides(array_shape));
  return is_box ? std::optional(box) : std::nullopt;
}

bool MayMeet(const View& a, const View& b, const Formulas& formulas, const Extents& array_shape) {
  const Box both =
      Intersect(BoxAround(a, formulas, array_shape), BoxAround(b, formulas, array_shape));
  if (ElementCount(both.extents) == 0) return false;
  if (!a.offset.is_known() || !b.offset.is_known()) return true;
  const int64_t elements = ElementCount(array_shape);
  const Bounds first = ReachOf(a, formulas, MostOf(formulas, a.shape), elements);
  const Bounds second = ReachOf(b, formulas, MostOf(formulas, b.shape), elements);
  if (first.most < second.least || second.most < first.least) return false;
  // Views such as x[0::2] and x[1::2] lie between each other.
  int64_t period = 0;
  for (const View* view : {&a, &b}) {
    for (size_t d = 0; d < view->shape.size(); ++d) {
      if (view->shape[d] != Term{1}) period = std::gcd(period, view->strides[d]);
    }
  }
  return period == 0 || (a.offset.number - b.offset.number) % period == 0;
}

Term SpanOf(const View& view, FormulaBuilder& builder) {
  if (view.IsDense()) return builder.Product(view.shape);
  Term span = {1};
  Term has_elements = {1};
  for (size_t d = 0; d < view.shape.size(); ++d) {
    const Term last = builder.Max(builder.Subtract(view.shape[d], {1}), {0});
    span = builder.Add(span, builder.Multiply(last, {view.strides[d]}));
    has_elements = builder.Min(view.shape[d], has_elements);
  }
  return builder.Multiply(span, has_elements);
}

}  // namespace weft
