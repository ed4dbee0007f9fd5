// The check of each routine. Its comment gives the operands and the fields of CallSpec that the
// back ends get.
#pragma once

#include "server/daemon/check/calls/call_checker.h"

namespace weft::check {

absl::Status CheckGemm(CallChecker& call);
absl::Status CheckGemv(CallChecker& call);
absl::Status CheckSyrk(CallChecker& call);
absl::Status CheckTrsm(CallChecker& call);
absl::Status CheckPotrf(CallChecker& call);
absl::Status CheckSpmv(CallChecker& call);
absl::Status CheckSolve(CallChecker& call);
absl::Status CheckLstsq(CallChecker& call);
absl::Status CheckQr(CallChecker& call);
absl::Status CheckSvd(CallChecker& call);
absl::Status CheckEigh(CallChecker& call);
absl::Status CheckFft(CallChecker& call);
absl::Status CheckSort(CallChecker& call);
absl::Status CheckScan(CallChecker& call);
absl::Status CheckSelect(CallChecker& call);
absl::Status CheckTranspose(CallChecker& call);

absl::Status CheckSquare(CallChecker& call, CallArray& a);

}  // namespace weft::check
