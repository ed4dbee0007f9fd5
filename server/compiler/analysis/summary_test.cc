// Footprints, beside what kernels really do when they run.
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/footprint/footprint.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using enum DType;

constexpr Relocation kPointers[] = {{0, Relocation::Kind::kOperand, 0},
                                    {8, Relocation::Kind::kOperand, 1}};

Graph GraphOfBodies(const std::vector<std::string>& bodies) {
  std::string source =
      "struct Three { int a, b, c; };\n__device__ __noinline__ void Use(int* p) { ++*p; }\n";
  std::vector<Kernel> kernels;
  for (const std::string& body : bodies) {
    absl::SubstituteAndAppend(&source, R"(__global__ void k$0(int* y, int* x, int n) {
        const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, j = blockIdx.y * blockDim.y + threadIdx.y;
        $1
      })",
                              kernels.size(), body);
    kernels.push_back(
        Global(absl::StrCat("k", kernels.size()), {Out(kI32), Out(kI32), Value(kI32)}));
  }
  return GraphOf({Source(source)}, kernels);
}

// Of y, which has so many elements, as x has.
Footprint FootprintAt(const Summary& summary, const LaunchShape& shape, int n,
                      int64_t elements = 1 << 20) {
  const auto& [grid, block] = std::pair(shape.grid, shape.block);
  const std::string arguments = Pack(0L, 0L, n);
  return FootprintsOf(summary,
                      {.arguments = {arguments, kPointers},
                       .last = {block.x - 1, block.y - 1, 0, grid.x - 1, grid.y - 1, 0},
                       .sizes = {4 * elements, 4 * elements}},
                      /*with_shapes=*/true)[0];
}

TEST(Summary, KnowsTheUsualShapes) {
  struct Case {
    std::string body;
    int64_t written;  // Elements of y, with n = 50 and 64 by 64 threads.
    bool may_read = false;
    bool surely_reads_first = false;
  };
  const Case cases[] = {
      {"if (i < n) y[i] = x[i];", 50},
      {"if (i >= n || j >= n) return; y[j * n + i] = 1;", 2500},
      {"if (i < n && j < n) { int s = 0; for (int k = 0; k < n; ++k) s += x[k]; "
       "y[i * n + j] = s; }",
       2500},
      {"if (t == 0) y[blockIdx.x] = 1;", 4},
      {"if (n != 7) y[i] = 1;", 64},
      {"if (size_t(i) < n) y[n - 1 - i] = 1;", 50},
      {"y[2 * i] = 1; y[2 * i + 1] = 2;", 128},
      {"reinterpret_cast<Three*>(y)[i] = {1, 2, n};", 192},
      {"reinterpret_cast<int4*>(y)[i] = {};", 256},
      {"\n#pragma unroll 1\nfor (int k = i; k < 3 * n; k += blockDim.x * gridDim.x) y[k] = 1;",
       150},
      {"if (x[i] > 0) { y[i] = 1; __threadfence(); } else { y[i] = x[0]; }", 64},
      {"if (i < n) y[i / 7 * 7 + i % 7] = 1;", 50},
      {"if (i > 0 && i < n - 1) y[i] = 1;", 0},
      {"y[2 * i] = 1;", 0},
      {"if (x[i] > 0) y[i] = 1;", 0},
      {"y[x[i]] = 1;", 0},
      {"y[i] += 1;", 64, true, true},
      {"y[i] = 0; __syncthreads(); x[i] = y[0];", 64, true},
      {"y[i] = 0; Use(y + i);", 64, true},
      {"y[i] = 0; if (n < 0) x[i] = y[0];", 64}};
  std::vector<std::string> bodies;
  for (const Case& one : cases) bodies.push_back(one.body);
  for (const int architecture : {kCpu, kH100, 120}) {
    const Graph graph = Analysed(GraphOfBodies(bodies), architecture);
    for (size_t at = 0; at < bodies.size(); ++at) {
      const Footprint y = FootprintAt(graph.summaries.at(at)[0], {{4, 8}, {16, 8}}, 50);
      EXPECT_EQ(
          std::tuple(y.written_bytes / 4, y.may_read, y.surely_reads_first, y.may_store),
          std::tuple(cases[at].written, cases[at].may_read, cases[at].surely_reads_first, true))
          << bodies[at] << " for " << architecture;
    }
  }
}

// Each body needs exactly n * n elements of y, so a proof must be exact.
TEST(Summary, ProvesThatOrdinaryKernelsStayInside) {
  const std::vector<std::string> bodies = {
      "if (i < n && j < n) { int s = 0; for (int k = 0; k < n; ++k) s += y[i * n + k] * y[k * n + "
      "j]; x[0] = s; }",
      "if (i < n && j < n) for (int k = 0; k < n; ++k) y[i * n + j] += x[k];",
      "if (i < n) for (int k = 0; k <= i; ++k) y[i * n + k] = k;",
      "if (i < n) for (int k = n - 1; k >= i; --k) y[k * n + i] = k;",
      "if (i < n) for (long long k = 0; k < n; ++k) for (int m = 0; m < n; ++m) y[k * n + m] += i;",
      "for (int k = i; k < n * n; k += blockDim.x * gridDim.x) y[k] = 1;",
      "for (size_t k = i; k < n * n; k += blockDim.x * gridDim.x) y[k] += 1;",
      "for (int k = t; k < n * n; k += 16) y[k] = 1;",
      "for (int* p = y; p < y + n * n; ++p) *p = 1;",
      "for (int k = 0; k < n * n; ++k) { if (y[k] == t) break; x[t] += 1; }",
      "if (i < n && j < n) x[0] = y[min(j + 1, n - 1) * n + max(i - 1, 0)] + y[j * n + (i == n - 1 "
      "? i : i + 1)];",
      "if (i < n && j < n) x[0] = y[(j + n - 1) % n * n + (i + 1) % n];",
      "if (i > 0 && j > 0 && i < n - 1 && j < n - 1) x[0] = y[(j + 1) * n + i + 1] + y[(j - 1) * n "
      "+ i - 1];",
      "const int k = j * 64 + i; if (k < n * n) y[k % n * n + k / n] = 1;",
      "const int k = x[i]; if (k >= 0 && k < n * n) y[k] = 1;",
      "if (i < n) y[n * n - 1 - i % 3] = 1;",
      "if (i < n && j < n) for (int a = -1; a <= 1; ++a) for (int b = -1; b <= 1; ++b) "
      "if (i + a >= 0 && i + a < n && j + b >= 0 && j + b < n) x[0] += y[(j + b) * n + i + a];",
      "for (int tile = 0; tile < (n + 15) / 16; ++tile) { const int k = tile * 16 + t; "
      "x[t] += j < n && k < n ? y[j * n + k] : 0; __syncthreads(); }",
      "if (i < n && j < n) (i % 2 ? y : x)[j * n + i] = 1; y[0] = y[n * n - 1];"};
  for (const int architecture : {kCpu, kH100, 120}) {
    const Graph graph = Analysed(GraphOfBodies(bodies), architecture);
    for (size_t at = 0; at < bodies.size(); ++at) {
      // There NVRTC counts the passes from the larger of two addresses, so the loop is checked.
      if (architecture == 120 && bodies[at].contains("int* p")) continue;
      for (const int n : {7, 32, 50}) {
        SCOPED_TRACE(absl::StrCat(bodies[at], " with n = ", n, " for ", architecture));
        EXPECT_TRUE(
            FootprintAt(graph.summaries.at(at)[0], {{4, 8}, {16, 8}}, n, n * n).stays_inside);
        EXPECT_FALSE(
            FootprintAt(graph.summaries.at(at)[0], {{4, 8}, {16, 8}}, n, n * n - 1).stays_inside);
      }
    }
  }
}

std::string RandomBody(std::mt19937& dice) {
  const auto among = [&](std::initializer_list<std::string_view> texts) {
    return std::string(texts.begin()[dice() % texts.size()]);
  };
  const auto index = [&] {
    return absl::StrCat(among({"i", "i", "j * n + i", "2 * i", "n - 1 - i", "t", "i * n + j",
                               "(unsigned char)(i - 2)", "(i | 1)", "i / 2", "i % 3", "(i ^ 2)",
                               "(i - 3) % (n + 1)", "min(i, n)", "abs(i - n)", "(i - 5) / 3",
                               "(i & 6)", "(i - 4 >> 1)", "i * j"}),
                        among({"", "", "", " + 1", " - 1", " + n"}));
  };
  std::string body;
  for (int count = 1 + dice() % 3; count > 0; --count) {
    const std::string test =
        among({"true", "i < n", "i < n && j < 3", "i > 0 && i < n - 1", "unsigned(i - 2) < n",
               "unsigned(i - 2) >= n", "t == 1", "i != n", "i + j < n", "n > 9", "i < 3 || j > 1",
               "x[i] % 2", "i * 0x40000000 > 0U"});
    const std::string at = index(), other = index();
    const std::string action = absl::Substitute(
        among({"y[$0] = 7;", "y[$0] = 7;", "y[$0] = x[$1];", "y[$0] += 7;", "x[$0] = y[$1];",
               "return;", "atomicAdd(y + $0, 7);", "for (int k = i; k < n; k += 8) y[k] = 7;",
               "(j % 2 ? x : y)[$0] = 7;", "for (int k = 0; k < $1; ++k) y[$0 + k] = 7;",
               "for (int k = n; k > $1; k -= 3) x[k] += y[$0 - k];",
               "for (int k = 0; k != 2 * n; k += 2) y[$0 + k] = 7;",
               "for (unsigned char k = 250; k != n; ++k) y[k] = 7;",
               "int k = i; while (k < n && x[k + 99]) k += 2; y[k + $0] = 7;",
               "int m = $0; for (int k = 0; k < j; ++k) for (int l = k; l < n; ++l) ++m; y[m] = 7;",
               "for (int k = 0; k < x[i + 99]; ++k) for (int l = k; l < x[k + 99] + j; ++l) y[$0 + "
               "l] = 7; y[$1] = 7;",
               "for (int k = 0; k < n; ++k) { int l = k; while (l < j && x[l + 99]) ++l; if (x[k + "
               "99] < 0) return; x[l] += 1; } y[$0] = 7;",
               "Use(y + $0);"}),
        at, other);
    absl::StrAppend(&body, "if (", test, ") { ", action, " }\n");
  }
  return body;
}

// Each kernel runs on two values of y, and the results show what it wrote and whether it read.
TEST(Summary, IsSoundForRandomKernels) {
  constexpr int kMiddle = 4000;
  std::mt19937 dice(5);
  std::vector<std::string> bodies(192);
  std::ranges::generate(bodies, [&] { return RandomBody(dice); });
  const Graph graph = Analysed(GraphOfBodies(bodies));
  const CompiledGraph compiled = MustCompile(GraphOfBodies(bodies));
  int overwrites = 0, proofs = 0, refusals = 0;
  for (size_t at = 0; at < 4 * bodies.size(); ++at) {
    const LaunchShape shape = {{1, 1}, {2U << dice() % 4, 1 + uint32_t(dice() % 5)}};
    const int n = dice() % 20, size = dice() % 60;
    SCOPED_TRACE(absl::StrCat(bodies[at / 4], "n = ", n, ", size = ", size,
                              ", block = ", shape.block.x, " by ", shape.block.y));
    const Footprint footprint = FootprintAt(graph.summaries.at(at / 4)[0], shape, n, size);
    const auto is_in_footprint = [&](int64_t element) {
      return footprint.shape == Footprint::Shape::kUnknown ||
             (4 * element >= footprint.begin && 4 * element < footprint.end);
    };
    // The first two runs differ everywhere. The third differs from the first only outside the
    // footprint.
    std::vector<int> ys[3], xs[3];
    const auto before = [&](int run, int64_t element) {
      return run == 0 || (run == 2 && is_in_footprint(element)) ? -100'000 : -200'000;
    };
    for (const int run : {0, 1, 2}) {
      for (int element = -kMiddle; element < kMiddle; ++element)
        ys[run].push_back(before(run, element));
      xs[run].assign(2 * kMiddle, 1);
      WEFT_ASSERT_OK(
          Launch(compiled.code.at(at / 4), shape, Pack(&ys[run][kMiddle], &xs[run][kMiddle], n)));
    }
    const auto is_kept = [&](int64_t element) {
      return ys[0][kMiddle + element] == before(0, element) &&
             ys[1][kMiddle + element] == before(1, element);
    };
    ASSERT_EQ(xs[0], xs[2]);
    for (int element = -kMiddle; element < kMiddle; ++element) {
      ASSERT_TRUE(is_in_footprint(element) || is_kept(element)) << element;
      ASSERT_TRUE(footprint.may_store || footprint.might_store || is_kept(element)) << element;
      ASSERT_TRUE(footprint.may_read || is_kept(element) ||
                  ys[0][kMiddle + element] == ys[1][kMiddle + element]);
    }
    if (footprint.stays_inside && footprint.shape != Footprint::Shape::kUnknown &&
        footprint.shape != Footprint::Shape::kNothing) {
      for (int element = -kMiddle; element < kMiddle; ++element)
        ASSERT_TRUE((element >= 0 && element < size) || is_kept(element));
      ++proofs;
    }
    if (!footprint.may_read) {
      ASSERT_EQ(xs[0], xs[1]);
      for (int element = 0; element < footprint.written_bytes / 4; ++element)
        ASSERT_FALSE(is_kept(element)) << element;
      overwrites += footprint.written_bytes > 0;
    }
    if (footprint.bad_index && footprint.bad_index->stores && !bodies[at / 4].contains("= y[")) {
      ASSERT_FALSE(is_kept(footprint.bad_index->index >> 2)) << footprint.bad_index->index;
      ++refusals;
    }
  }
  EXPECT_GT(overwrites, 20);
  EXPECT_GT(proofs, 100);
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace weft::test
