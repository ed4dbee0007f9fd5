// Slices, reshapes and transposes of a dense array.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/graph/formula.h"
#include "core/graph/layout.h"

namespace weft {

enum class ViewId : uint32_t {};  // 0 stands for the whole piece, as it is.

// Element (i, j) of the view is element `offset + i * strides[0] + j * strides[1]` of the array.
struct View {
  Term offset;  // It fails in any run in which the view would leave the array.
  Terms shape;
  Extents strides;
  // Set if the view is then given a shape that strides can't express. It must be packed.
  std::optional<Extents> reshaped;

  static View Whole(const Extents& shape);

  // The shape that a task sees.
  Terms SeenShape() const;
  bool has_known_shape() const;
  bool is_known() const { return offset.is_known() && has_known_shape(); }
  // Whether its elements are adjacent and in row-major order, in every run.
  bool IsDense() const;
  // Whether a for_each is given its strides. It takes any other view as a dense array.
  bool NeedsStrides() const;
  bool operator==(const View&) const = default;
};

Terms ToTerms(const Extents& extents);
// The most that each term can be.
Extents MostOf(const Formulas& formulas, const Terms& terms);
Extents DenseStrides(const Extents& shape);

// The view must have a known shape, of as many elements. Returns nothing if strides can't do it.
std::optional<View> Reshape(const View& view, const Extents& shape);
// Dimension d of the result is dimension axes[d] of the view.
View Transpose(const View& view, std::span<const size_t> axes);

// Returns a box of the array that has all the view's elements, in every run.
Box BoxAround(const View& view, const Formulas& formulas, const Extents& array_shape);
// Returns the box that the view is, in the same order, if there is one.
std::optional<Box> AsBox(const View& view, const Formulas& formulas, const Extents& array_shape);
// False only if two views of one array never have an element in common.
bool MayMeet(const View& a, const View& b, const Formulas& formulas, const Extents& array_shape);

// How many elements lie from the view's first to its last. No stride may be negative.
Term SpanOf(const View& view, FormulaBuilder& builder);

}  // namespace weft
