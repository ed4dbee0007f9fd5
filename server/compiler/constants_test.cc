// Each toolchain's constants are checked against those of the C library that builds this test.
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

template <typename T>
std::string Assertion(std::string_view name, T value) {
  std::string same;
  if constexpr (std::is_integral_v<T>) {
    same = absl::StrFormat("(unsigned long long)(%s) == %uULL && (0 * %s - 1 < 0) == %d", name,
                           static_cast<uint64_t>(value), name, std::is_signed_v<T>);
  } else if (std::isnan(value)) {
    same = absl::StrCat(name, " != ", name);
  } else if (std::isinf(value)) {
    same = absl::StrCat(name, " > DBL_MAX");
  } else {
    same = absl::StrFormat("%s == %a", name, value);
  }
  return absl::StrFormat("static_assert(sizeof(%s) == %d && %s);\n", name, sizeof value, same);
}

std::string Assertions() {
  std::string text;
#define WEFT_A(name) text += Assertion(#name, name);
  // clang-format off
  WEFT_A(CHAR_BIT) WEFT_A(SCHAR_MAX) WEFT_A(SCHAR_MIN) WEFT_A(UCHAR_MAX) WEFT_A(CHAR_MAX)
  WEFT_A(CHAR_MIN) WEFT_A(SHRT_MAX) WEFT_A(SHRT_MIN) WEFT_A(USHRT_MAX) WEFT_A(INT_MAX)
  WEFT_A(INT_MIN) WEFT_A(UINT_MAX) WEFT_A(LONG_MAX) WEFT_A(LONG_MIN) WEFT_A(ULONG_MAX)
  WEFT_A(LLONG_MAX) WEFT_A(LLONG_MIN) WEFT_A(ULLONG_MAX) WEFT_A(INT8_MAX) WEFT_A(INT8_MIN)
  WEFT_A(UINT8_MAX) WEFT_A(INT16_MAX) WEFT_A(INT16_MIN) WEFT_A(UINT16_MAX) WEFT_A(INT32_MAX)
  WEFT_A(INT32_MIN) WEFT_A(UINT32_MAX) WEFT_A(INT64_MAX) WEFT_A(INT64_MIN) WEFT_A(UINT64_MAX)
  WEFT_A(INTMAX_MAX) WEFT_A(INTMAX_MIN) WEFT_A(UINTMAX_MAX) WEFT_A(INTPTR_MAX) WEFT_A(INTPTR_MIN)
  WEFT_A(UINTPTR_MAX) WEFT_A(PTRDIFF_MAX) WEFT_A(PTRDIFF_MIN) WEFT_A(SIZE_MAX) WEFT_A(FLT_RADIX)
  WEFT_A(FLT_ROUNDS) WEFT_A(FLT_EVAL_METHOD) WEFT_A(FLT_MAX) WEFT_A(FLT_MIN) WEFT_A(FLT_TRUE_MIN)
  WEFT_A(FLT_EPSILON) WEFT_A(FLT_MANT_DIG) WEFT_A(FLT_DIG) WEFT_A(FLT_DECIMAL_DIG)
  WEFT_A(FLT_MAX_EXP) WEFT_A(FLT_MIN_EXP) WEFT_A(FLT_MAX_10_EXP) WEFT_A(FLT_MIN_10_EXP)
  WEFT_A(FLT_HAS_SUBNORM) WEFT_A(DBL_MAX) WEFT_A(DBL_MIN) WEFT_A(DBL_TRUE_MIN) WEFT_A(DBL_EPSILON)
  WEFT_A(DBL_MANT_DIG) WEFT_A(DBL_DIG) WEFT_A(DBL_DECIMAL_DIG) WEFT_A(DBL_MAX_EXP)
  WEFT_A(DBL_MIN_EXP) WEFT_A(DBL_MAX_10_EXP) WEFT_A(DBL_MIN_10_EXP) WEFT_A(DBL_HAS_SUBNORM)
  WEFT_A(INFINITY) WEFT_A(HUGE_VALF) WEFT_A(HUGE_VAL) WEFT_A(NAN) WEFT_A(MAXFLOAT) WEFT_A(FP_ILOGB0)
  WEFT_A(FP_ILOGBNAN) WEFT_A(M_E) WEFT_A(M_LOG2E) WEFT_A(M_LOG10E) WEFT_A(M_LN2) WEFT_A(M_LN10)
  WEFT_A(M_PI) WEFT_A(M_PI_2) WEFT_A(M_PI_4) WEFT_A(M_1_PI) WEFT_A(M_2_PI) WEFT_A(M_2_SQRTPI)
  WEFT_A(M_SQRT2) WEFT_A(M_SQRT1_2) WEFT_A(INT8_C(1)) WEFT_A(UINT16_C(1)) WEFT_A(UINT32_C(1))
  WEFT_A(INT64_C(1)) WEFT_A(UINT64_C(1))
  // clang-format on
#undef WEFT_A
                                                                  return text;
}

class Constants : public testing::TestWithParam<int> {
 protected:
  static absl::Status CompileAfter(std::string_view start) {
    const Module module = Source(absl::StrCat(start, "\n", Assertions(), R"(
        __constant__ float lowest = -INFINITY;
        __global__ void fill(float* x) { *x = lowest + NAN + HUGE_VAL; })"));
    return Compile(GraphOf({module}, {Global("fill", {Out(DType::kF32)})}), GetParam()).status();
  }
};
INSTANTIATE_TEST_SUITE_P(OnTheCpuAndAGpu, Constants, testing::Values(kCpu, kH100));

TEST_P(Constants, NeedNoHeader) { WEFT_ASSERT_OK(CompileAfter("")); }

TEST_P(Constants, AreTheSameWithTheirHeaders) {
  WEFT_ASSERT_OK(CompileAfter(R"(
      #include <cfloat>
      #include <climits>
      #include <cmath>
      #include <cstdint>
      static_assert(FP_NAN == 0 && FP_NORMAL == 4);)"));
}

TEST(GpuConstants, ComeWithTheirHeadersToCodeThatHasItsOwnIntegerTypes) {
  const Module module = Source(R"(
      #include <math.h>
      #include <float.h>
      typedef long int64_t;
      __global__ void fill(float* x) { x[int64_t{0}] = fminf(INFINITY, FLT_MAX); })");
  WEFT_ASSERT_OK(Compile(GraphOf({module}, {Global("fill", {Out(DType::kF32)})}), kH100).status());
}

}  // namespace
}  // namespace weft::test
