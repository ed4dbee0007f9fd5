// Footprints, beside what kernels really do when they run.
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/graph/footprint.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

using enum DType;

constexpr Relocation kPointers[] = {{0, Relocation::Kind::kOperand, 0},
                                    {8, Relocation::Kind::kOperand, 1}};

CompiledGraph CompileBodies(const std::vector<std::string>& bodies, int architecture = kCpu) {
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
  return MustCompile(GraphOf({Source(source)}, kernels), architecture);
}

std::vector<Footprint> FootprintsAt(const Summary& summary, const LaunchShape& shape, int n) {
  const auto& [grid, block] = std::pair(shape.grid, shape.block);
  return FootprintsOf(summary, {Pack(0L, 0L, n), kPointers},
                      {.last = {block.x - 1, block.y - 1, 0, grid.x - 1, grid.y - 1, 0}}, 2);
}

TEST(Summary, KnowsTheUsualShapes) {
  struct Case {
    std::string body;
    int64_t written;  // Elements of y, with n = 50 and 64 by 64 threads.
    bool may_read = false;
    bool surely_reads_first = false;
  };
  const Case cases[] = {{"if (i < n) y[i] = x[i];", 50},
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
    const CompiledGraph compiled = CompileBodies(bodies, architecture);
    for (size_t at = 0; at < bodies.size(); ++at) {
      const Footprint y = FootprintsAt(compiled.summaries.at(at)[0], {{4, 8}, {16, 8}}, 50)[0];
      EXPECT_EQ(
          std::tuple(y.written_bytes / 4, y.may_read, y.surely_reads_first, y.may_store),
          std::tuple(cases[at].written, cases[at].may_read, cases[at].surely_reads_first, true))
          << bodies[at] << " for " << architecture;
    }
  }
}

std::string RandomBody(std::mt19937& dice) {
  const auto among = [&](std::initializer_list<std::string_view> texts) {
    return std::string(texts.begin()[dice() % texts.size()]);
  };
  const auto index = [&] {
    return absl::StrCat(among({"i", "i", "j * n + i", "2 * i", "n - 1 - i", "t", "i * n + j",
                               "(unsigned char)(i - 2)", "(i | 1)", "i / 2"}),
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
               "(j % 2 ? x : y)[$0] = 7;", "Use(y + $0);"}),
        at, other);
    absl::StrAppend(&body, "if (", test, ") { ", action, " }\n");
  }
  return body;
}

// Each kernel runs on two values of y, and the results show what it wrote and whether it read.
TEST(Summary, IsSoundForRandomKernels) {
  constexpr int kMiddle = 2000;
  std::mt19937 dice(5);
  std::vector<std::string> bodies(144);
  std::ranges::generate(bodies, [&] { return RandomBody(dice); });
  const CompiledGraph compiled = CompileBodies(bodies);
  int proofs = 0;
  for (size_t at = 0; at < 4 * bodies.size(); ++at) {
    const LaunchShape shape = {{1 + uint32_t(dice() % 3), 1 + uint32_t(dice() % 2)},
                               {2U << dice() % 3, 1 + uint32_t(dice() % 3)}};
    const int n = dice() % 20;
    SCOPED_TRACE(absl::StrCat(bodies[at / 4], "n = ", n));
    const Footprint footprint = FootprintsAt(compiled.summaries.at(at / 4)[0], shape, n)[0];
    std::vector<int> ys[2], xs[2];
    const int before[] = {-1000, -2000};
    for (const int run : {0, 1}) {
      ys[run].assign(2 * kMiddle, before[run]);
      xs[run].assign(2 * kMiddle, 1);
      WEFT_ASSERT_OK(
          Launch(compiled.code.at(at / 4), shape, Pack(&ys[run][kMiddle], &xs[run][kMiddle], n)));
    }
    const auto is_kept = [&](int64_t element) {
      return ys[0][kMiddle + element] == before[0] && ys[1][kMiddle + element] == before[1];
    };
    if (!footprint.may_read) {
      for (int element = 0; element < footprint.written_bytes / 4; ++element)
        ASSERT_FALSE(is_kept(element)) << element;
      for (const int run : {0, 1}) ASSERT_GT(std::ranges::min(xs[run]), 0);
      for (int element = -kMiddle; element < kMiddle; ++element)
        ASSERT_TRUE(is_kept(element) || ys[0][kMiddle + element] > 0);
      proofs += footprint.written_bytes > 0;
    }
    for (const auto& extreme : {footprint.lowest, footprint.highest}) {
      if (extreme && extreme->stores && !bodies[at / 4].contains("= y[")) {
        ASSERT_FALSE(is_kept(extreme->byte >> 2)) << extreme->byte;
      }
    }
  }
  EXPECT_GT(proofs, 20);
}

}  // namespace
}  // namespace weft::test
