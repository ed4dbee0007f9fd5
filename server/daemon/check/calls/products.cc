// BLAS, Cholesky and the sparse product. Their matrices are row-major, and a beta of 0 ignores the
// result's old contents, NaNs too.

#include <algorithm>

#include "server/daemon/check/calls/routines.h"
#include "server/daemon/check/names.h"

namespace weft::check {
namespace {

using enum DType;
using Takes = CallChecker::Takes;

absl::StatusOr<CallArray> RealMatrix(CallChecker& call, std::string_view argument) {
  WEFT_ASSIGN_OR_RETURN(CallArray array, call.Array(argument, 2, 2));
  WEFT_RETURN_IF_ERROR(call.TakeType(array, {kF32, kF64}));
  return array;
}

// The rows and columns of a matrix as the call sees it.
std::pair<Term, Term> Seen(const CallArray& matrix, bool transposed) {
  return {matrix.extent(transposed ? -1 : -2), matrix.extent(transposed ? -2 : -1)};
}

// A view whose columns are dense is the transpose of one whose rows are.
absl::Status TakeAsRows(const CallChecker& call, CallArray& matrix, bool& transposed) {
  const View& view = matrix.view;
  if (!view.NeedsStrides() || view.strides.back() == 1 || view.strides.end()[-2] != 1)
    return absl::OkStatus();
  transposed = !transposed;
  return call.SwapLastTwo(matrix);
}

// Gives the routine's view a dimension of 1, in front of the last `from_end` dimensions.
void AddDimension(CallArray& array, size_t from_end) {
  View& view = array.view;
  if (view.reshaped) {
    view.reshaped->insert(view.reshaped->end() - from_end, 1);
    return;
  }
  view.shape.insert(view.shape.end() - from_end, {1});
  view.strides.insert(view.strides.end() - from_end, 1);
}

// Broadcasts as NumPy does. An extent that is known only at run time is never taken for a 1.
Terms Broadcast(Terms a, Terms b) {
  if (a.size() < b.size()) a.swap(b);
  for (size_t back = 1; back <= b.size(); ++back) {
    if (a[a.size() - back] == Term{1}) a[a.size() - back] = b[b.size() - back];
  }
  return a;
}

// The extents that an array's stack must have, to be broadcast to `stack`.
Terms PartOfStack(const Terms& stack, const CallArray& array) {
  Terms own = array.Stack();
  for (size_t back = 1; back <= own.size(); ++back) {
    if (own[own.size() - back] != Term{1}) own[own.size() - back] = stack[stack.size() - back];
  }
  return own;
}

absl::StatusOr<CallArray> CsrMember(CallChecker& call, const NamedData& matrix,
                                    std::string_view argument) {
  const std::string_view name = argument.substr(2);
  const auto member = std::ranges::find(matrix.members, name, &NamedData::Member::name);
  if (member == matrix.members.end()) {
    return call.Refuse(
        absl::StrCat("with a = ", Quote(matrix.name), ", which has no member ", name),
        "a must be a CSR matrix: a bundle of row_start, column and value", matrix.name);
  }
  WEFT_ASSIGN_OR_RETURN(CallArray array, call.ToArray(argument, *member->data));
  if (array.rank() == 1) return array;
  return call.RefuseArray(array, "a vector");
}

}  // namespace

// a b [bias] c; alpha beta. Each matrix of c is m x n, and k is the inner extent. f16 and bf16 have
// f32 factors. The stacks of a and b are broadcast to c's.
absl::Status CheckGemm(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(spec.trans_a, call.Flag("trans_a"));
  WEFT_ASSIGN_OR_RETURN(spec.trans_b, call.Flag("trans_b"));
  WEFT_ASSIGN_OR_RETURN(CallArray a, call.Array("a", 1));
  WEFT_RETURN_IF_ERROR(call.TakeType(a, {kF16, kBf16, kF32, kF64, kC64, kC128}));
  WEFT_ASSIGN_OR_RETURN(CallArray b, call.Array("b", 1));
  // A vector is a row on the left and a column on the right, and c lacks that dimension.
  const bool a_is_vector = a.rank() == 1;
  const bool b_is_vector = b.rank() == 1;
  spec.trans_a &= !a_is_vector;
  spec.trans_b &= !b_is_vector;
  const auto [m, k] = a_is_vector ? std::pair(Term{1}, a.extent(-1)) : Seen(a, spec.trans_a);
  const Term n = b_is_vector ? Term{1} : Seen(b, spec.trans_b).second;
  Terms shape = Broadcast(a_is_vector ? Terms() : a.Stack(), b_is_vector ? Terms() : b.Stack());
  WEFT_RETURN_IF_ERROR(call.Expect(b, spec.dtype,
                                   b_is_vector    ? Terms{k}
                                   : spec.trans_b ? Join(PartOfStack(shape, b), {n, k})
                                                  : Join(PartOfStack(shape, b), {k, n})));
  if (!a_is_vector)
    WEFT_RETURN_IF_ERROR(
        call.Expect(a, spec.dtype, Join(PartOfStack(shape, a), {a.extent(-2), a.extent(-1)})));
  if (!a_is_vector) shape.push_back(m);
  if (!b_is_vector) shape.push_back(n);
  WEFT_ASSIGN_OR_RETURN(CallArray c, call.Shaped("c", spec.dtype, shape));
  if (b_is_vector) {
    AddDimension(b, 0);
    AddDimension(c, 0);
  }
  if (a_is_vector) {
    AddDimension(a, 1);
    AddDimension(c, 1);
  }
  WEFT_RETURN_IF_ERROR(TakeAsRows(call, a, spec.trans_a));
  WEFT_RETURN_IF_ERROR(TakeAsRows(call, b, spec.trans_b));
  WEFT_RETURN_IF_ERROR(call.Add(a, Access::kRead, Takes::kRows));
  WEFT_RETURN_IF_ERROR(call.Add(b, Access::kRead, Takes::kRows));
  if (call.Has("bias")) {
    WEFT_ASSIGN_OR_RETURN(const CallArray bias, call.Shaped("bias", spec.dtype, {n}));
    WEFT_RETURN_IF_ERROR(call.Add(bias, Access::kRead));
  }
  WEFT_RETURN_IF_ERROR(call.Add(c, Access::kUpdate, Takes::kRows));
  call.SetExtents(m, n, k);
  return call.AddFactors(true);
}

// a x y; alpha beta. a is m x n as stored.
absl::Status CheckGemv(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(spec.trans_a, call.Flag("trans"));
  WEFT_ASSIGN_OR_RETURN(CallArray a, RealMatrix(call, "a"));
  const auto [rows, columns] = Seen(a, spec.trans_a);
  WEFT_ASSIGN_OR_RETURN(const CallArray x, call.Shaped("x", spec.dtype, {columns}));
  WEFT_ASSIGN_OR_RETURN(const CallArray y, call.Shaped("y", spec.dtype, {rows}));
  WEFT_RETURN_IF_ERROR(TakeAsRows(call, a, spec.trans_a));
  spec.trans_a ? call.SetExtents(columns, rows, {}) : call.SetExtents(rows, columns, {});
  WEFT_RETURN_IF_ERROR(call.Add(a, Access::kRead, Takes::kRows));
  WEFT_RETURN_IF_ERROR(call.Add(x, Access::kRead));
  WEFT_RETURN_IF_ERROR(call.Add(y, Access::kUpdate));
  return call.AddFactors(true);
}

// a c; alpha beta. c is n x n; a is n x k, or k x n if trans_a. The other triangle stays.
absl::Status CheckSyrk(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(spec.trans_a, call.Flag("trans"));
  WEFT_RETURN_IF_ERROR(call.TakeTriangle());
  WEFT_ASSIGN_OR_RETURN(CallArray a, RealMatrix(call, "a"));
  const auto [n, k] = Seen(a, spec.trans_a);
  WEFT_ASSIGN_OR_RETURN(const CallArray c, call.Shaped("c", spec.dtype, {n, n}));
  WEFT_RETURN_IF_ERROR(TakeAsRows(call, a, spec.trans_a));
  WEFT_RETURN_IF_ERROR(call.Add(a, Access::kRead, Takes::kRows));
  WEFT_RETURN_IF_ERROR(call.Add(c, Access::kUpdate, Takes::kRows));
  call.SetExtents({}, n, k);
  return call.AddFactors(true, /*keeps_some=*/true);
}

// a b; alpha. b is m x n.
absl::Status CheckTrsm(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(spec.trans_a, call.Flag("trans"));
  WEFT_ASSIGN_OR_RETURN(spec.unit, call.Flag("unit"));
  WEFT_RETURN_IF_ERROR(call.TakeTriangle());
  WEFT_ASSIGN_OR_RETURN(spec.right, call.Word("side", {"left", "right"}));
  WEFT_ASSIGN_OR_RETURN(CallArray a, RealMatrix(call, "a"));
  WEFT_RETURN_IF_ERROR(CheckSquare(call, a));
  WEFT_ASSIGN_OR_RETURN(CallArray b, call.Array("b", 2, 2));
  const Term m = spec.right ? b.shape[0] : a.shape[0];
  const Term n = spec.right ? a.shape[0] : b.shape[1];
  WEFT_RETURN_IF_ERROR(call.Expect(b, spec.dtype, {m, n}));
  WEFT_RETURN_IF_ERROR(call.Add(a, Access::kRead, Takes::kRows));
  WEFT_RETURN_IF_ERROR(call.Add(b, Access::kUpdate, Takes::kRows));
  call.SetExtents(m, n, {});
  return call.AddFactors(false);
}

// a, which is n x n. The other triangle stays.
absl::Status CheckPotrf(CallChecker& call) {
  WEFT_RETURN_IF_ERROR(call.TakeTriangle());
  WEFT_ASSIGN_OR_RETURN(CallArray a, RealMatrix(call, "a"));
  WEFT_RETURN_IF_ERROR(CheckSquare(call, a));
  call.spec().may_fail = true;
  call.SetExtents({}, a.shape[0], {});
  return call.Add(a, Access::kUpdate);
}

// row_start column value x y; alpha beta. The matrix is m x n as stored, with k entries.
absl::Status CheckSpmv(CallChecker& call) {
  CallSpec& spec = call.spec();
  WEFT_ASSIGN_OR_RETURN(spec.trans_a, call.Flag("trans"));
  WEFT_ASSIGN_OR_RETURN(const NamedData a, call.Data("a"));
  WEFT_ASSIGN_OR_RETURN(const CallArray row_start, CsrMember(call, a, "a.row_start"));
  WEFT_ASSIGN_OR_RETURN(CallArray column, CsrMember(call, a, "a.column"));
  WEFT_ASSIGN_OR_RETURN(const CallArray value, CsrMember(call, a, "a.value"));
  WEFT_RETURN_IF_ERROR(call.TakeType(row_start, {kI32, kI64}));
  spec.index_dtype = row_start.type.dtype;
  if (row_start.shape[0] == Term{0})
    return call.RefuseArray(row_start, "one longer than the number of rows");
  WEFT_RETURN_IF_ERROR(call.Expect(column, spec.index_dtype, value.shape));
  WEFT_RETURN_IF_ERROR(call.TakeType(value, {kF32, kF64}));
  WEFT_ASSIGN_OR_RETURN(CallArray x, call.Array("x", 1, 1));
  WEFT_ASSIGN_OR_RETURN(CallArray y, call.Array("y", 1, 1));
  const Term m = {row_start.shape[0].number - 1};
  const Term n = (spec.trans_a ? y : x).shape[0];
  WEFT_RETURN_IF_ERROR(call.Expect(x, spec.dtype, {spec.trans_a ? m : n}));
  WEFT_RETURN_IF_ERROR(call.Expect(y, spec.dtype, {spec.trans_a ? n : m}));
  for (const CallArray& input : {row_start, column, value, x})
    WEFT_RETURN_IF_ERROR(call.Add(input, Access::kRead));
  WEFT_RETURN_IF_ERROR(call.Add(y, Access::kUpdate));
  spec.may_fail = true;
  call.SetExtents(m, n, value.shape[0]);
  return call.AddFactors(true);
}

}  // namespace weft::check
