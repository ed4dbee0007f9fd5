#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;

enum Case : uint8_t {
  kAxpy,
  kBox,
  kScalars,
  kBundle,
  kScalarReductions,
  kOrdered,
  kOrderedBins,
  kHistogram,
  kOddBins,
  kStrayBin,
  kSmallNumbers,
  kRandom,
  kSumFold,
  kMinFold,
  kAffineFold,
};

// x -> scale * x + shift, modulo 2^64. Composing these is associative, and far from commutative.
struct Affine {
  uint64_t scale = 1;
  uint64_t shift = 0;

  Affine Then(Affine b) const { return {scale * b.scale, shift * b.scale + b.shift}; }
  bool operator==(const Affine&) const = default;
};

Graph Kernels() {
  const ElementType affine = {kStruct, "Affine", 16};
  const Operator then = {"then", "{1, 0}", "Then(a, b)", false};
  const Module module = Source(R"(
      struct Affine { unsigned long long scale, shift; };
      __device__ Affine Then(Affine a, Affine b) {
        return {a.scale * b.scale, a.shift * b.scale + b.shift};
      })");
  return GraphOf(
      {module},
      {Repeated(ForEach(
           "if (i == 3) return;\ny(i) += a * x(max(i - 1, 0));", 1,
           {Reads("x", kF32, 1), Writes("y", kF32, 1), {"a", BodyName::Kind::kValue, {kF32}}})),
       ForEach("x(i, j, k) += 100 * i + 10 * j + k + 1000 * x.extent(2)", 3,
               {Writes("x", kI32, 3)}),
       ForEach("t = 2 * s + step + other;", 0,
               {Reads("s", kF64, 0),
                Writes("t", kF64, 0),
                {"step", BodyName::Kind::kLoopIndex, {kI64}},
                {"other", BodyName::Kind::kLoopIndex, {kI64}}}),
       ForEach("S.value(i) = S.row_start(i + 1) - S.row_start(i);", 1,
               {Reads("S.row_start", kI32, 1), Writes("S.value", kF32, 1)}),
       ForEach("total.combine(i * j); least.combine(5.0f - j); all.combine(i < 9);", 2,
               {Reduces("total", {kI64}, 0, {"sum"}), Reduces("least", {kF32}, 0, {"min"}),
                Reduces("all", {kBool}, 0, {"and"})}),
       Repeated(
           ForEach("f.combine({2ULL * i + 1, 1ULL * i});", 1, {Reduces("f", affine, 0, then)})),
       ForEach("digits.combine(i % 2, i);", 1,
               {Reduces("digits", {kI64}, 1, {"append", "0", "10 * a + b", false})}),
       Repeated(
           ForEach("counts.combine(i % 4, i % 3, 1); flat.combine(i, 2);", 1,
                   {Reduces("counts", {kI32}, 2, {"sum"}), Reduces("flat", {kI64}, 1, {"sum"})})),
       ForEach("z.combine(i % 2, weft::c128(1, i)); bytes.combine(i % 3, i % 200);", 1,
               {Reduces("z", {kC128}, 1, {"sum"}),
                Reduces("bytes", {kU8}, 1, {"larger", "0", "max(a, b)"})}),
       ForEach("bins.combine(i, 1);", 1, {Reduces("bins", {kF32}, 1, {"sum"})}),
       ForEach("h = sqrt(h * h * 4) + 0.5f; h += 1; b = b * h - 1; z = 2 * z * conj(z) / (z + 1);"
               "wide = abs(z * weft::c128(0, 1)) + (h > 1 ? 1 : 0); top.combine(h);",
               0,
               {Writes("h", kF16, 0), Writes("b", kBf16, 0), Writes("z", kC64, 0),
                Writes("wide", kF64, 0), Reduces("top", {kF16}, 0, {"max"})}),
       ForEach("u(i) = weft::uniform(0, i, 0); g(i) = weft::normal(0, i, 0);", 1,
               {Writes("u", kF64, 1), Writes("g", kF64, 1)}),
       Fold({kF32}, {"sum"}), Fold({kF64}, {"min"}), Fold(affine, then)});
}

// Each test runs the CPU's loops, and then a GPU's.
class Loops : public testing::TestWithParam<bool> {
 protected:
  static const KernelCode& Code(Case which) {
    static const CompiledGraph compiled[] = {MustCompile(Kernels()),
                                             MustCompileGpuForms(Kernels())};
    return compiled[GetParam() ? 1 : 0].code[KernelId{which}];
  }
};
INSTANTIATE_TEST_SUITE_P(Of, Loops, testing::Bool(),
                         [](auto info) { return info.param ? "Gpu" : "Cpu"; });

TEST(ForEach, CompilesForAGpuToo) {
  const CompiledGraph compiled = MustCompile(Kernels(), kH100);
  for (const Case which : {kAxpy, kOrdered, kHistogram, kSumFold}) {
    EXPECT_EQ(compiled.facts[KernelId{which}].max_batched_threads, kGeneratedBlockThreads);
    EXPECT_TRUE(std::filesystem::exists(compiled.code[KernelId{which}].cuda.batched.path));
  }
  EXPECT_EQ(compiled.facts[KernelId{kBox}].max_batched_threads, 0);
  EXPECT_EQ(compiled.code[KernelId{kBox}].cpu.plain.path, "");
  EXPECT_THAT(compiled.code[KernelId{kBox}].parameter_bytes, ElementsAre(80));
}

TEST_P(Loops, ReturnEndsOnlyItsOwnIndex) {
  const std::array<float, 5> x = {1, 2, 3, 4, 5};
  std::array<float, 5> y = {};
  WEFT_ASSERT_OK(Launch(Code(kAxpy), Blocks(2), Pack(0L, 5L, x.data(), 5L, y.data(), 5L, 2.0F)));
  EXPECT_THAT(y, ElementsAre(2, 2, 4, 0, 8));
}

TEST_P(Loops, EachRowOfATableHasItsOwnRangeAndArguments) {
  const std::array<float, 3> x = {1, 2, 3};
  std::array<float, 3> y = {}, z = {};
  WEFT_ASSERT_OK(LaunchTable(Code(kAxpy), {kGeneratedBlockThreads},
                             {{{1}, Pack(0L, 3L, x.data(), 3L, y.data(), 3L, 1.0F)},
                              {{4}, Pack(2L, 1L, x.data(), 3L, z.data(), 3L, 5.0F)}}));
  EXPECT_THAT(y, ElementsAre(1, 1, 2));
  EXPECT_THAT(z, ElementsAre(0, 0, 10));
}

TEST_P(Loops, VisitsEachIndexOfABoxOnceWhateverTheGrid) {
  for (const uint32_t blocks : {1, 2, 7, 100}) {
    int x[4][5][6] = {};
    WEFT_ASSERT_OK(
        Launch(Code(kBox), Blocks(blocks), Pack(1L, 3L, 2L, 2L, 1L, 5L, &x, 4L, 5L, 6L)));
    for (int at = 0; at < 120; ++at) {
      const int i = at / 30, j = at / 6 % 5, k = at % 6;
      const bool inside = i >= 1 && (j == 2 || j == 3) && k >= 1;
      ASSERT_EQ(x[i][j][k], inside ? 6000 + 100 * i + 10 * j + k : 0);
    }
  }
}

TEST_P(Loops, ScalarsAndLoopIndicesArePlainVariables) {
  const double s = 1.5;
  const int64_t step = 40;
  double t = 0;
  WEFT_ASSERT_OK(Launch(Code(kScalars), Blocks(1), Pack(&s, &t, &step, 7L, 0L, 500L)));
  EXPECT_EQ(t, 543);
}

TEST_P(Loops, ABundleHasItsArraysAsMembers) {
  const std::array<int, 3> starts = {0, 2, 7};
  std::array<float, 2> values = {};
  WEFT_ASSERT_OK(Launch(Code(kBundle), Blocks(1), Pack(0L, 2L, &starts, 3L, &values, 2L)));
  EXPECT_THAT(values, ElementsAre(2, 5));
}

TEST_P(Loops, EveryBlockWritesItsPartOfAScalar) {
  std::array<int64_t, 5> total = {9, 9, 9, 9, 9};
  std::array<float, 5> least = {};
  std::array<bool, 5> all = {};
  WEFT_ASSERT_OK(
      Launch(Code(kScalarReductions), Blocks(5), Pack(8L, 2L, 1L, 2L, &total, &least, &all)));
  constexpr float kNone = std::numeric_limits<float>::infinity();
  if (GetParam()) {
    // A GPU's first block has a thread for each of the four indices.
    EXPECT_THAT(total, ElementsAre(51, 0, 0, 0, 0));
    EXPECT_THAT(least, ElementsAre(3, kNone, kNone, kNone, kNone));
    EXPECT_THAT(all, ElementsAre(false, true, true, true, true));
  } else {
    EXPECT_THAT(total, ElementsAre(8, 16, 9, 18, 0));
    EXPECT_THAT(least, ElementsAre(4, 3, 4, 3, kNone));
    EXPECT_THAT(all, ElementsAre(true, true, false, false, true));
  }
}

TEST_P(Loops, AnOperatorThatIsNotCommutativeCombinesInIndexOrder) {
  constexpr int64_t kCount = 5000;
  Affine expected = {3, 4};
  for (uint64_t i = 0; i < kCount; ++i) expected = expected.Then({2 * i + 1, i});
  for (const uint32_t blocks : {1, 3, 256, 257, 1024}) {
    std::vector<Affine> parts(blocks);
    Affine value = {3, 4};
    WEFT_ASSERT_OK(Launch(Code(kOrdered), Blocks(blocks), Pack(0L, kCount, parts.data())));
    WEFT_ASSERT_OK(LaunchTable(Code(kAffineFold), {kGeneratedBlockThreads},
                               {{{1}, Pack(&value, 1L, 1L, 1L, parts.data(), parts.size())}}));
    EXPECT_EQ(value, expected) << blocks;
  }

  std::array<int64_t, 2> digits = {};
  WEFT_ASSERT_OK(Launch(Code(kOrderedBins), Blocks(1), Pack(1L, 8L, &digits, 2L)));
  EXPECT_THAT(digits, ElementsAre(2468, 1357));
}

TEST_P(Loops, FewBinsAndManyLoseNothing) {
  constexpr int64_t kCount = 120'000;
  std::array<int, 12> counts = {};
  std::vector<int64_t> flat(kCount);
  WEFT_ASSERT_OK(
      Launch(Code(kHistogram), Blocks(64), Pack(0L, kCount, &counts, 4L, 3L, flat.data(), kCount)));
  EXPECT_THAT(counts, Each(kCount / 12));
  EXPECT_THAT(flat, Each(2));
}

TEST_P(Loops, BinsMayHaveAnySize) {
  alignas(16) std::array<std::complex<double>, 2> z = {};
  std::array<uint8_t, 3> bytes = {};
  WEFT_ASSERT_OK(Launch(Code(kOddBins), Blocks(9), Pack(0L, 200L, &z, 2L, &bytes, 3L)));
  EXPECT_THAT(z, ElementsAre(std::complex(100.0, 9900.0), std::complex(100.0, 10000.0)));
  EXPECT_THAT(bytes, ElementsAre(198, 199, 197));
}

TEST_P(Loops, ABinOutsideTheArrayFailsTheLaunch) {
  std::array<float, 3> bins = {};
  EXPECT_THAT(Launch(Code(kStrayBin), Blocks(1), Pack(0L, 3L, &bins, 2L)).message(),
              testing::HasSubstr("outside its array"));
  EXPECT_EQ(bins[2], 0);
}

TEST_P(Loops, HalvesAndComplexNumbersMixWithOthers) {
  uint16_t h = 0x4000, b = 0x4000, top = 0;  // Both are 2.
  alignas(8) std::complex<float> z = {0, 1};
  double wide = 0;
  WEFT_ASSERT_OK(Launch(Code(kSmallNumbers), Blocks(1), Pack(&h, &b, &z, &wide, &top)));
  EXPECT_EQ(h, 0x4580);  // 5.5
  EXPECT_EQ(b, 0x4120);  // 10
  EXPECT_EQ(top, h);
  EXPECT_EQ(z, std::complex(1.0F, -1.0F));
  EXPECT_DOUBLE_EQ(wide, std::sqrt(2.0) + 1);
}

TEST_P(Loops, RandomNumbersArePhiloxsAndHaveTheirDistributions) {
  constexpr int64_t kCount = 200'000;
  std::vector<double> u(kCount), g(kCount);
  WEFT_ASSERT_OK(
      Launch(Code(kRandom), Blocks(8), Pack(0L, kCount, u.data(), kCount, g.data(), kCount)));
  // Philox4x32-10's published output for a counter and key of zero.
  const auto unit = [](uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; };
  EXPECT_EQ(u[0], unit(0xe169c58d6627e8d5));
  EXPECT_NEAR(
      g[0], std::sqrt(-2 * std::log(1 - u[0])) * std::sin(M_PI * (unit(0x9b00dbd8bc57ac4c) - 0.5)),
      1e-14);
  const auto moment = [](const std::vector<double>& values, int power) {
    return std::accumulate(values.begin(), values.end(), 0.0,
                           [&](double sum, double v) { return sum + std::pow(v, power) / kCount; });
  };
  EXPECT_NEAR(moment(u, 1), 0.5, 0.003);
  EXPECT_NEAR(moment(g, 1), 0, 0.01);
  EXPECT_NEAR(moment(g, 2), 1, 0.015);
  EXPECT_NEAR(moment(g, 4), 3, 0.1);
}

TEST_P(Loops, AFoldKeepsOrDropsTheTargetsValue) {
  const std::array<float, 3> first = {1, 2, -0.0F}, second = {10, 20, -0.0F};
  std::array<float, 3> kept = {100, 200, 300}, dropped = kept;
  WEFT_ASSERT_OK(LaunchTable(Code(kSumFold), {kGeneratedBlockThreads},
                             {{{2}, Pack(&kept, 3L, 1L, 2L, &first, 1L, &second, 1L)},
                              {{5}, Pack(&dropped, 3L, 0L, 2L, &first, 1L, &second, 1L)}}));
  EXPECT_THAT(kept, ElementsAre(111, 222, 300));
  EXPECT_THAT(dropped, ElementsAre(11, 22, 0));
  EXPECT_TRUE(std::signbit(dropped[2]));
}

TEST_P(Loops, AFoldOfNothingGivesTheIdentity) {
  double least = 1;
  WEFT_ASSERT_OK(
      LaunchTable(Code(kMinFold), {kGeneratedBlockThreads}, {{{1}, Pack(&least, 1L, 0L, 0L)}}));
  EXPECT_EQ(least, std::numeric_limits<double>::infinity());
}

TEST_P(Loops, AFoldPairsAScalarsParts) {
  const std::array<float, 4> parts = {0x1p24F, 0, 1, 1};  // From the left, both ones are lost.
  float total = 0;
  WEFT_ASSERT_OK(LaunchTable(Code(kSumFold), {kGeneratedBlockThreads},
                             {{{1}, Pack(&total, 1L, 0L, 1L, &parts, 4L)}}));
  EXPECT_EQ(total, 0x1p24F + 2);
}

}  // namespace
}  // namespace weft::test
