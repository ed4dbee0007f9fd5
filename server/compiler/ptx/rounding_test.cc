#include "server/compiler/ptx/rounding.h"

#include <gtest/gtest.h>

namespace weft {
namespace {

std::vector<std::string> OfBatched(std::string_view arithmetic) {
  const std::string text = R"(.entry k(.param .u64 k_param_0, .param .u32 k_param_1) {
      ld.global.nc.u64 %rd1, [%rd0]; ld.global.nc.u64 %rd2, [%rd0+8];
      ld.global.nc.u64 %rd3, [%rd0+16]; ld.global.nc.u64 %rd4, [%rd0+24];
      setp.lt.u32 %p1, %r8, %r9;
      cvt.u32.u64 %r1, %rd4; mov.b32 %a, %r1;
      ld.global.v2.f32 {%x, %y}, [%rd3];)" +
                           std::string(arithmetic) + "}";
  return DescribeRounding(Ptx(text), "k", /*is_batched=*/true);
}

TEST(Rounding, DiffersOnlyWhenAnotherProductIsFused) {
  const Ptx plain(R"(.entry k(.param .u64 k_param_0, .param .f32 k_param_1) {
      ld.param.u64 %rd1, [k_param_0]; ld.param.f32 %f1, [k_param_1];
      ld.global.f32 %f2, [%rd1]; ld.global.f32 %f3, [%rd1+4];
      mul.f32 %f4, %f1, %f3; fma.rn.f32 %f5, %f1, %f2, %f4; })");
  const std::vector<std::string> expected = DescribeRounding(plain, "k", /*is_batched=*/false);

  EXPECT_EQ(OfBatched("mul.f32 %t, %y, %a; fma.rn.f32 %u, %a, %x, %t;"), expected);
  EXPECT_NE(OfBatched("mul.f32 %t, %a, %x; fma.rn.f32 %u, %a, %y, %t;"), expected);
  EXPECT_NE(OfBatched("mul.f32 %t, %a, %y; mul.f32 %u, %a, %x; add.f32 %v, %t, %u;"), expected);
}

TEST(Rounding, IsPinnedWhereverTheAssemblerCouldChoose) {
  EXPECT_EQ(PinRounding("mul.f32 a, b, c; @p add.ftz.sat.f32 a, b, c;\n{sub.f16x2 a, b, c;}\n"
                        "mul.bf16 a, b, c; mul.f64 a, b, c;"),
            "mul.rn.f32 a, b, c; @p add.rn.ftz.sat.f32 a, b, c;\n{sub.rn.f16x2 a, b, c;}\n"
            "mul.rn.bf16 a, b, c; mul.rn.f64 a, b, c;");
  constexpr std::string_view kSettled =
      "mul.rz.f32 a, b, c; add.rn.f64 a, b, c; mul.wide.s32 a, b, c; atom.add.f32 a, [b], c; "
      "fma.rn.f32 a, b, c, d; call mul; // mul.f32\n";
  EXPECT_EQ(PinRounding(kSettled), kSettled);
}

}  // namespace
}  // namespace weft
