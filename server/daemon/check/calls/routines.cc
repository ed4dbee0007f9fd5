// The list of library calls. Each back end registers a routine of the same name.
#include "server/daemon/check/calls/routines.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/daemon/check/names.h"

namespace weft::check {
namespace {

struct Routine {
  std::string_view name;
  std::string_view arguments;
  absl::Status (*check)(CallChecker&);
};

constexpr auto kRoutines = std::to_array<Routine>({
    {"gemm", "a b c bias alpha beta trans_a trans_b", CheckGemm},
    {"gemv", "a x y alpha beta trans", CheckGemv},
    {"syrk", "a c alpha beta uplo trans", CheckSyrk},
    {"trsm", "a b alpha side uplo trans unit", CheckTrsm},
    {"potrf", "a uplo", CheckPotrf},
    {"solve", "a b x", CheckSolve},
    {"lstsq", "a b x", CheckLstsq},
    {"qr", "a q r", CheckQr},
    {"svd", "a u s vt", CheckSvd},
    {"eigh", "a w v uplo", CheckEigh},
    {"fft", "x y axes", CheckFft},
    {"ifft", "x y axes", CheckFft},
    {"rfft", "x y axes", CheckFft},
    {"irfft", "x y axes", CheckFft},
    {"spmv", "a x y alpha beta trans", CheckSpmv},
    {"sort", "keys values", CheckSort},
    {"scan", "x y op", CheckScan},
    {"select", "x keep y count", CheckSelect},
    {"transpose", "x y axes", CheckTranspose},
});

}  // namespace

absl::Status CheckCall(TaskChecker& checker, const v1::Call& message) {
  CallChecker call(checker, message);
  const auto routine = std::ranges::find(kRoutines, call.spec().name, &Routine::name);
  if (routine == kRoutines.end()) {
    std::vector<std::string_view> names;
    for (const Routine& known : kRoutines) names.push_back(known.name);
    return checker.Refuse(
        absl::StrCat("calls ", Quote(message.name()), ", which is not a library call"),
        Suggestion(message.name()).Among(names).Or("there are " + absl::StrJoin(names, ", ")));
  }
  const std::vector<std::string_view> known = absl::StrSplit(routine->arguments, ' ');
  for (const auto& [name, value] : message.arguments()) {
    if (std::ranges::contains(known, name)) continue;
    return call.Refuse(absl::StrCat("with the unknown argument ", Quote(name)),
                       Suggestion(name).Among(known).Or("it takes " + absl::StrJoin(known, ", ")));
  }
  WEFT_RETURN_IF_ERROR(routine->check(call));
  return call.Finish();
}

}  // namespace weft::check
