// The translated code's rounding, beside the processor's own.
#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <random>

#include "server/compiler/prelude/translated/arithmetic.h"

namespace weft::cpu {
namespace {

constexpr int kTrials = 200'000;

class Rounding : public testing::Test {
 protected:
  // Often near the last one, so that sums cancel, and often at an end of the range.
  F32 Draw() {
    const U32 bits = dice_();
    const U32 kinds[] = {bits,
                         last_ + bits % 5,
                         last_ ^ 1U << 31,
                         bits & 0x80FFFFFF,
                         bits | 0x7E000000,
                         bits & 0xFFF00000};
    return As<F32>(last_ = kinds[dice_() % std::size(kinds)]);
  }

  template <Flags kFlags>
  void CompareF32(int mode) {
    for (int trial = 0; trial < kTrials; ++trial) {
      const volatile F32 a = Draw(), b = Draw(), c = Draw();
      const volatile F64 wide = F64{a} * b;
      const volatile S64 whole = S64(U64{dice_()} << 32 | dice_()) >> dice_() % 64;
      std::fesetround(mode);
      const volatile F32 expected[] = {a + b,        a - b,     a * b,     a / b, std::fma(a, b, c),
                                       std::sqrt(a), F32(wide), F32(whole)};
      std::fesetround(FE_TONEAREST);
      const F32 actual[] = {Add<kFlags>(a, b),      Sub<kFlags>(a, b),      Mul<kFlags>(a, b),
                            Div<kFlags>(a, b),      Fma<kFlags>(a, b, c),   Sqrt<kFlags>(a),
                            Cvt<kFlags, F32>(wide), Cvt<kFlags, F32>(whole)};
      for (size_t at = 0; at < std::size(actual); ++at) {
        if (std::isnan(expected[at]) && std::isnan(actual[at])) continue;
        ASSERT_EQ(As<U32>(actual[at]), As<U32>(expected[at]))
            << "operation " << at << " on " << std::hexfloat << a << " " << b << " " << c << " "
            << whole;
      }
    }
  }

  std::mt19937 dice_{17};
  U32 last_ = 0;
};

TEST_F(Rounding, EachDirectionGivesTheProcessorsBits) {
  CompareF32<kRz>(FE_TOWARDZERO);
  CompareF32<kRm>(FE_DOWNWARD);
  CompareF32<kRp>(FE_UPWARD);
}

TEST_F(Rounding, APowerOfTwoIsWithinAGpusTwoUnitsInTheLastPlace) {
  std::uniform_real_distribution<F32> exponents(-155, 130);
  for (int trial = 0; trial < kTrials; ++trial) {
    const F32 x = trial % 2 == 0 ? Draw() : exponents(dice_);
    const auto exact = static_cast<F32>(std::exp2(F64{x}));
    if (std::isnan(x)) continue;
    ASSERT_NEAR(As<U32>(Ex2<0>(x)), As<U32>(exact), x == std::round(x) ? 0 : 2)
        << std::hexfloat << x;
  }
  EXPECT_TRUE(std::isnan(Ex2<0>(NAN)));
}

TEST_F(Rounding, HalvesGiveTheCompilersBits) {
  const auto native = [](F16 x) { return static_cast<long double>(std::bit_cast<_Float16>(x)); };
  for (int trial = 0; trial < kTrials; ++trial) {
    const F16 a{U16(dice_())}, b{U16(dice_())}, c{U16(dice_())};
    const F32 single = Draw();
    // A product of halves has 22 bits, and a sum with it at most 64, so a long double holds it.
    const long double exact[] = {native(a) + native(b), native(a) * native(b),
                                 native(a) * native(b) + native(c), single};
    const F16 actual[] = {Add<0>(a, b), Mul<0>(a, b), Fma<0>(a, b, c), Cvt<0, F16>(single)};
    for (size_t at = 0; at < std::size(actual); ++at) {
      if (std::isnan(exact[at]) && std::isnan(Value(actual[at]))) continue;
      ASSERT_EQ(actual[at].bits, std::bit_cast<U16>(static_cast<_Float16>(exact[at])))
          << "operation " << at << " on " << a.bits << " " << b.bits << " " << c.bits;
    }
  }
}

}  // namespace
}  // namespace weft::cpu
