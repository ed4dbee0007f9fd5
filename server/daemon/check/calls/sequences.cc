// Routines that order, add up, pick or move elements.

#include <bit>

#include "server/daemon/check/calls/routines.h"

namespace weft::check {
namespace {

absl::StatusOr<CallArray> NumberVector(CallChecker& call, std::string_view argument) {
  WEFT_ASSIGN_OR_RETURN(CallArray array, call.Array(argument, 1, 1));
  const DType dtype = call.spec().dtype = array.type.dtype;
  call.SetExtents({}, array.shape[0], {});
  if (IsInteger(dtype) || dtype == DType::kF32 || dtype == DType::kF64) return array;
  return call.RefuseArray(array, "of integers, f32 or f64");
}

}  // namespace

// keys, and values if there are any: n of them, ascending and stable, NaNs last.
absl::Status CheckSort(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(const CallArray keys, NumberVector(call, "keys"));
  WEFT_RETURN_IF_ERROR(call.Add(keys, Access::kUpdate));
  if (!call.Has("values")) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(CallArray values, call.Array("values", 1, 1));
  const uint32_t bytes = call.spec().value_bytes = values.type.bytes();
  if (!std::has_single_bit(bytes) || bytes > 16 ||
      !call.Expect(values, values.type.dtype, keys.shape).ok()) {
    return call.RefuseArray(
        values, absl::StrCat(call.spec().n, " elements, each of 1, 2, 4, 8 or 16 bytes"));
  }
  return call.Add(values, Access::kUpdate);
}

// x y: n of them, inclusive.
absl::Status CheckScan(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(const size_t op, call.Word("op", {"sum", "product", "min", "max"}));
  call.spec().op = static_cast<ScanOp>(op);
  WEFT_ASSIGN_OR_RETURN(const CallArray x, NumberVector(call, "x"));
  WEFT_ASSIGN_OR_RETURN(const CallArray y, call.Shaped("y", x.type.dtype, x.shape));
  WEFT_RETURN_IF_ERROR(call.Add(x, Access::kRead));
  return call.Add(y, Access::kWrite);
}

// x keep y count. x has n rows of value_bytes, and y has room for m. keep has the spec's dtype, and
// count its index_dtype.
absl::Status CheckSelect(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(const CallArray x, call.Array("x", 1));
  WEFT_ASSIGN_OR_RETURN(CallArray keep, call.Array("keep", 1, 1));
  WEFT_ASSIGN_OR_RETURN(CallArray y, call.Array("y", 1));
  WEFT_ASSIGN_OR_RETURN(CallArray count, call.Array("count", 0));
  spec.dtype = keep.type.dtype;
  spec.index_dtype = count.type.dtype;
  if (spec.dtype != DType::kBool && !IsInteger(spec.dtype))
    return call.RefuseArray(keep, "of bool or of integers");
  WEFT_RETURN_IF_ERROR(call.Expect(keep, spec.dtype, {x.shape[0]}));
  Terms rows = x.shape;
  rows[0] = {x.type.bytes()};
  const Term row_bytes = call.formulas().Product(rows);
  if (!row_bytes.is_known() || row_bytes.number > INT32_MAX)
    return call.RefuseArray(x, "of rows that have a fixed size, below 2 GiB");
  spec.value_bytes = row_bytes.number;
  rows[0] = y.shape[0];
  if (y.type != x.type) return call.RefuseArray(y, "of " + x.type.Name());
  WEFT_RETURN_IF_ERROR(call.Expect(y, x.type.dtype, rows));
  if (!IsInteger(spec.index_dtype) || DTypeBytes(spec.index_dtype) < 4 ||
      call.formulas().Product(count.shape) != Term{1})
    return call.RefuseArray(count, "one integer of 32 or 64 bits");
  if (DTypeBytes(spec.index_dtype) == 4)
    WEFT_RETURN_IF_ERROR(
        call.CheckFits32Bits(y, call.formulas().Min(x.shape[0], y.shape[0]), "a count"));
  call.SetExtents(y.shape[0], x.shape[0], {});
  spec.may_fail = call.formulas().BoundsOf(y.shape[0]).least < spec.n;

  WEFT_RETURN_IF_ERROR(call.Add(x, Access::kRead));
  WEFT_RETURN_IF_ERROR(call.Add(keep, Access::kRead));
  WEFT_RETURN_IF_ERROR(call.Add(y, Access::kUpdate));
  call.task().task().operands.back().takes_zeros = true;
  call.task().builder().graph().variables[y.data.variable].takes_zeros = true;
  return call.Add(count, Access::kWrite);
}

// It is a copy from a transposed view.
absl::Status CheckTranspose(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(CallArray x, call.Array("x", 0));
  WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> given, call.Axes());
  WEFT_ASSIGN_OR_RETURN(const std::vector<size_t> axes,
                        ToPermutation(call.task(), given, x.rank(), x.data.name));
  WEFT_RETURN_IF_ERROR(call.Permute(x, axes));
  WEFT_ASSIGN_OR_RETURN(const CallArray y, call.Shaped("y", x.type.dtype, x.view.shape));
  if (y.type != x.type) return call.RefuseArray(y, "of " + x.type.Name());
  call.spec().value_bytes = x.type.bytes();
  WEFT_RETURN_IF_ERROR(call.Add(x, Access::kRead, CallChecker::Takes::kAnyStrides));
  return call.Add(y, Access::kWrite, CallChecker::Takes::kAnyStrides);
}

}  // namespace weft::check
