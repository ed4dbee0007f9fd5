// Fourier transforms.

#include <algorithm>

#include "server/daemon/check/calls/routines.h"

namespace weft::check {
namespace {

// A library transforms an axis in the middle with a launch for each position before it, or for each
// after it. Beyond this many it is faster to move the axes to the end.
constexpr int64_t kMaxLaunches = 16;

bool NeedsMoving(const Extents& shape, std::span<const size_t> axes, bool is_real) {
  if (is_real && axes.back() + 1 != shape.size()) return true;
  return std::ranges::any_of(axes, [&](size_t axis) {
    size_t end = axis;
    while (std::ranges::contains(axes, end)) ++end;
    if (axis > 0 && std::ranges::contains(axes, axis - 1)) return false;
    return std::min(ElementCount({shape.begin(), shape.begin() + axis}),
                    ElementCount({shape.begin() + end, shape.end()})) > kMaxLaunches;
  });
}

}  // namespace

// x y. The spec's dtype is the complex one, and its axes are those transformed. The real transforms
// halve the last dimension, which is always among them. The inverses divide by the size.
absl::Status CheckFft(CallChecker& call) {
  using enum DType;
  CallSpec& spec = call.spec();
  const bool from_real = spec.name == "rfft";
  const bool to_real = spec.name == "irfft";
  WEFT_ASSIGN_OR_RETURN(CallArray x, call.Array("x", 1));
  WEFT_RETURN_IF_ERROR(from_real ? call.TakeType(x, {kF32, kF64})
                                 : call.TakeType(x, {kC64, kC128}));
  spec.dtype = RealPart(spec.dtype) == kF32 ? kC64 : kC128;
  WEFT_ASSIGN_OR_RETURN(std::vector<int64_t> given, call.Axes());
  if (given.empty()) given = {-1};
  WEFT_ASSIGN_OR_RETURN(std::vector<size_t> axes,
                        ToAxes(call.task(), given, x.rank(), x.data.name));

  WEFT_ASSIGN_OR_RETURN(CallArray y, call.Array("y", 1));
  FormulaBuilder& formulas = call.formulas();
  const auto halved = [&](Term extent) {
    return formulas.Add(formulas.Apply(Formula::Op::kDivide, extent, {2}), {1});
  };
  Terms shape = x.shape;
  Term& last = shape[axes.back()];
  if (from_real || to_real) {
    // Only y says whether the real length is odd.
    const Term length = from_real ? last
                        : y.rank() == x.rank()
                            ? y.shape[axes.back()]
                            : formulas.Multiply(formulas.Subtract(last, {1}), {2});
    WEFT_ASSIGN_OR_RETURN(
        const Term some,
        call.task().Sound(
            "call", formulas.Apply(Formula::Op::kAtLeast, length, {1},
                                   absl::StrCat(spec.name, " needs a length of at least 1"))));
    x.view.offset = formulas.After(x.view.offset, some);
    last = halved(length);
    if (to_real) WEFT_RETURN_IF_ERROR(call.Expect(x, spec.dtype, shape));
    if (to_real) last = length;
  }
  WEFT_RETURN_IF_ERROR(call.Expect(y, to_real ? RealPart(spec.dtype) : spec.dtype, shape));

  if (NeedsMoving(MostOf(formulas.formulas(), shape), axes, from_real || to_real)) {
    std::vector<size_t> order;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (!std::ranges::contains(axes, d)) order.push_back(d);
    }
    for (size_t& axis : axes) order.push_back(std::exchange(axis, order.size()));
    WEFT_RETURN_IF_ERROR(call.Permute(x, order));
    WEFT_RETURN_IF_ERROR(call.Permute(y, order));
  }
  for (const size_t axis : axes) spec.axes |= 1U << axis;
  // cuFFT needs its real data aligned as complex numbers are.
  const auto is_aligned = [](const View& view) {
    return view.offset.is_known() && view.offset.number % 2 == 0;
  };
  const auto takes = [&](const CallArray& array) {
    return IsComplex(array.type.dtype) || is_aligned(array.view) ? CallChecker::Takes::kDense
                                                                 : CallChecker::Takes::kScratch;
  };
  WEFT_RETURN_IF_ERROR(call.Add(x, Access::kRead, takes(x)));
  return call.Add(y, Access::kWrite, takes(y));
}

}  // namespace weft::check
