// LAPACK's solvers and factorisations, on a matrix or a stack of them. The routines get dense,
// column-major matrices, and may overwrite their inputs.

#include "server/daemon/check/calls/routines.h"

namespace weft::check {
namespace {

using enum DType;

// The workspace of a decomposition has about four times its matrix's elements.
absl::StatusOr<CallArray> Matrices(CallChecker& call, int64_t workspace_factor) {
  WEFT_ASSIGN_OR_RETURN(CallArray a, call.Array("a", 2));
  WEFT_RETURN_IF_ERROR(call.TakeType(a, {kF32, kF64, kC64, kC128}));
  FormulaBuilder& formulas = call.formulas();
  const Term least = formulas.Min(a.extent(-2), a.extent(-1));
  WEFT_RETURN_IF_ERROR(
      call.CheckFits32Bits(a, formulas.Multiply(a.extent(-2), a.extent(-1)), "a matrix"));
  WEFT_RETURN_IF_ERROR(call.CheckFits32Bits(
      a, formulas.Multiply(formulas.Multiply(least, least), {workspace_factor}), "a workspace"));
  call.spec().may_fail = true;
  return a;
}

absl::Status AddColumnMajor(CallChecker& call, CallArray array, Access access) {
  WEFT_RETURN_IF_ERROR(call.SwapLastTwo(array));
  return call.Add(
      array, access,
      access == Access::kRead ? CallChecker::Takes::kScratch : CallChecker::Takes::kDense);
}

absl::Status AddResult(CallChecker& call, std::string_view argument, const Terms& shape,
                       bool is_transposed = true) {
  WEFT_ASSIGN_OR_RETURN(CallArray result, call.Shaped(argument, call.spec().dtype, shape));
  WEFT_RETURN_IF_ERROR(call.CheckFits32Bits(
      result, call.formulas().Multiply(result.extent(-2), result.extent(-1)), "a result"));
  return is_transposed ? AddColumnMajor(call, result, Access::kWrite)
                       : call.Add(result, Access::kWrite);
}

absl::Status RefuseEmpty(CallChecker& call, CallArray& a) {
  FormulaBuilder& formulas = call.formulas();
  WEFT_ASSIGN_OR_RETURN(
      const Term least,
      call.task().Sound(
          "call",
          formulas.Apply(Formula::Op::kAtLeast, formulas.Min(a.extent(-2), a.extent(-1)), {1},
                         absl::StrCat(call.spec().name, "'s matrix is empty")),
          a.data.name));
  a.view.offset = formulas.After(a.view.offset, least);
  return absl::OkStatus();
}

// The number of a factor's columns or rows: `whole` if it is given so many, or else `reduced`.
absl::StatusOr<Term> Reduced(CallChecker& call, std::string_view argument, int back, Term whole,
                             Term reduced) {
  WEFT_ASSIGN_OR_RETURN(const CallArray factor, call.Array(argument, 2));
  return factor.extent(back) == whole ? whole : reduced;
}

// Adds b and x, each with a vector or with k columns for each matrix of a.
absl::Status AddSides(CallChecker& call, const CallArray& a) {
  const DType dtype = call.spec().dtype;
  WEFT_ASSIGN_OR_RETURN(CallArray b, call.Array("b", 1));
  const auto [m, n] = std::pair(a.extent(-2), a.extent(-1));
  if (b.rank() < a.rank()) {
    WEFT_RETURN_IF_ERROR(call.Expect(b, dtype, Join(a.Stack(), {m})));
    WEFT_ASSIGN_OR_RETURN(const CallArray x, call.Shaped("x", dtype, Join(a.Stack(), {n})));
    call.SetExtents(m, n, {1});
    WEFT_RETURN_IF_ERROR(call.Add(b, Access::kRead, CallChecker::Takes::kScratch));
    return call.Add(x, Access::kWrite);
  }
  const Term k = b.extent(-1);
  WEFT_RETURN_IF_ERROR(call.Expect(b, dtype, Join(a.Stack(), {m, k})));
  WEFT_RETURN_IF_ERROR(
      call.CheckFits32Bits(b, call.formulas().Multiply(m, k), "a right-hand side"));
  call.SetExtents(m, n, k);
  WEFT_RETURN_IF_ERROR(AddColumnMajor(call, b, Access::kRead));
  return AddResult(call, "x", Join(a.Stack(), {n, k}));
}

}  // namespace

absl::Status CheckSquare(CallChecker& call, CallArray& a) {
  const auto [rows, columns] = std::pair(a.extent(-2), a.extent(-1));
  if (rows.is_known() && columns.is_known() && rows != columns)
    return call.RefuseArray(a, "square");
  return call.Expect(a, a.type.dtype, Join(a.Stack(), {rows, rows}));
}

// a b x. a is n x n, and b and x are n x k.
absl::Status CheckSolve(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(CallArray a, Matrices(call, 1));
  WEFT_RETURN_IF_ERROR(CheckSquare(call, a));
  WEFT_RETURN_IF_ERROR(AddColumnMajor(call, a, Access::kRead));
  return AddSides(call, a);
}

// a b x. a is m x n, b is m x k and x is n x k.
absl::Status CheckLstsq(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(CallArray a, Matrices(call, 4));
  WEFT_RETURN_IF_ERROR(RefuseEmpty(call, a));
  call.spec().waits = true;
  WEFT_RETURN_IF_ERROR(AddColumnMajor(call, a, Access::kRead));
  return AddSides(call, a);
}

// a [q] r. a is m x n, q is m x k and r is k x n, where k is m or the lesser of m and n.
absl::Status CheckQr(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(CallArray a, Matrices(call, 1));
  WEFT_RETURN_IF_ERROR(RefuseEmpty(call, a));
  const auto [m, n] = std::pair(a.extent(-2), a.extent(-1));
  WEFT_ASSIGN_OR_RETURN(const Term k, Reduced(call, "r", -2, m, call.formulas().Min(m, n)));
  call.spec().waits = true;
  call.SetExtents(m, n, k);
  WEFT_RETURN_IF_ERROR(AddColumnMajor(call, a, Access::kRead));
  if (call.Has("q")) WEFT_RETURN_IF_ERROR(AddResult(call, "q", Join(a.Stack(), {m, k})));
  return AddResult(call, "r", Join(a.Stack(), {k, n}));
}

// a s [u vt]. a is m x n, u is m x k and vt is n x n, where m >= n, and k is m or n. For a wide
// matrix the routine gets the transpose, whose factors are the other way round.
absl::Status CheckSvd(CallChecker& call) {
  WEFT_ASSIGN_OR_RETURN(CallArray a, Matrices(call, 4));
  WEFT_RETURN_IF_ERROR(RefuseEmpty(call, a));
  if (call.Has("u") != call.Has("vt"))
    return call.Refuse("with only one of u and vt", "give both, or neither");
  const bool is_wide = call.Most(a.extent(-2)) < call.Most(a.extent(-1));
  const Term m = a.extent(is_wide ? -1 : -2);
  const Term n = a.extent(is_wide ? -2 : -1);
  a.view.offset = call.formulas().After(
      a.view.offset,
      call.formulas().Apply(Formula::Op::kAtMost, n, m,
                            "svd's matrix is taller than wide in some runs and wider in others"));
  WEFT_RETURN_IF_ERROR(is_wide ? call.Add(a, Access::kRead, CallChecker::Takes::kScratch)
                               : AddColumnMajor(call, a, Access::kRead));
  WEFT_ASSIGN_OR_RETURN(const CallArray s,
                        call.Shaped("s", RealPart(call.spec().dtype), Join(a.Stack(), {n})));
  WEFT_RETURN_IF_ERROR(call.Add(s, Access::kWrite));
  call.spec().waits = true;
  WEFT_ASSIGN_OR_RETURN(
      const Term k,
      call.Has("u") ? Reduced(call, is_wide ? "vt" : "u", is_wide ? -2 : -1, m, n) : n);
  call.SetExtents(m, n, k);
  if (!call.Has("u")) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(is_wide ? AddResult(call, "vt", Join(a.Stack(), {k, m}), false)
                               : AddResult(call, "u", Join(a.Stack(), {m, k})));
  return AddResult(call, is_wide ? "u" : "vt", Join(a.Stack(), {n, n}), !is_wide);
}

// a w [v]. a is n x n, and only one triangle of it is read.
absl::Status CheckEigh(CallChecker& call) {
  WEFT_RETURN_IF_ERROR(call.TakeTriangle());
  WEFT_ASSIGN_OR_RETURN(CallArray a, Matrices(call, 4));
  WEFT_RETURN_IF_ERROR(CheckSquare(call, a));
  const Term n = a.extent(-2);
  call.spec().waits = true;
  call.SetExtents(n, n, n);
  WEFT_RETURN_IF_ERROR(AddColumnMajor(call, a, Access::kRead));
  WEFT_ASSIGN_OR_RETURN(const CallArray w,
                        call.Shaped("w", RealPart(call.spec().dtype), Join(a.Stack(), {n})));
  WEFT_RETURN_IF_ERROR(call.Add(w, Access::kWrite));
  return call.Has("v") ? AddResult(call, "v", a.shape) : absl::OkStatus();
}

}  // namespace weft::check
