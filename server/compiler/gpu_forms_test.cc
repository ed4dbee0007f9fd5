// Runs the batched and chained entries that a GPU gets on the CPU, with seeded random kernels.
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/plan/chain_table.h"
#include "server/compiler/testing.h"
#include "server/worker/backend/cpu/grid/grid.h"

namespace weft::test {
namespace {

using enum DType;
using Array = std::vector<uint32_t>;

constexpr int kKernels = 8;
constexpr Dim3 kBlock = {64};
constexpr size_t kElements = 264;  // One for each thread of four blocks, and eight counters.

// Code on the float `v` and the unsigned `u`. Only code that all threads run may synchronise.
std::string RandomStatements(std::mt19937& dice, int depth, bool is_uniform) {
  constexpr std::string_view kPlain[] = {
      "v = v * 0.$0f + a * a - x[t] % 64 * a;", "v += sqrtf(fabsf(v)) * expf(-a);",
      "u = u * 7$0 + x[u % 256] + blockIdx.y * gridDim.x;", "atomicAdd(y + 256 + u % 8, u);"};
  constexpr std::string_view kUniform[] = {
      "v += __shfl_xor_sync(~0U, v, $0);", "u += __ballot_sync(~0U, v > 0);",
      "s[threadIdx.x] = u; __syncthreads(); u += s[u % 64]; __syncthreads();"};
  std::string text;
  for (int count = 1 + dice() % 4; count > 0; --count) {
    const uint32_t number = 1 + dice() % 31;
    const uint32_t kind = dice() % (depth == 0 ? 2 : 5);
    if (kind < 2) {
      text += absl::Substitute(kind == 0 && is_uniform ? kUniform[dice() % 3] : kPlain[dice() % 4],
                               number);
      continue;
    }
    constexpr std::string_view kHeads[] = {"for (int n = c; n > 0; --n)", "if ((u >> $0) % 3 == 0)",
                                           "for (int n = u % 4; n > 0; --n)"};
    absl::StrAppend(&text, kind == 3 ? "" : "\n#pragma unroll 1\n",
                    absl::Substitute(kHeads[kind - 2], number % 8), " { ",
                    RandomStatements(dice, depth - 1, is_uniform && kind == 2), " } ");
  }
  return text;
}

Graph RandomKernels(std::mt19937& dice) {
  std::string source;
  std::vector<Kernel> kernels;
  for (int number = 0; number < kKernels; ++number) {
    const std::string together = RandomStatements(dice, 2, true);
    absl::SubstituteAndAppend(&source, R"(
        __global__ void k$0(unsigned* y, const unsigned* __restrict__ x, float a, int c) {
          __shared__ unsigned s[64];
          const int t = (blockIdx.y * gridDim.x + blockIdx.x) * 64 + threadIdx.x;
          unsigned u = x[255 - t];
          float v = u % 1000 * 0.01f;
          $1
          if (u % 5 == 0) return;
          $2
          y[t] = u + __float_as_uint(v == v ? v : 0);
        })",
                              number, together, RandomStatements(dice, 1, false));
    kernels.push_back(Repeated(
        Global(absl::StrCat("k", number), {Out(kU32), In(kU32), Value(kF32), Value(kI32)})));
  }
  Graph graph = GraphOf({Source(source)}, kernels);
  for (uint32_t kernel = 0; kernel < kKernels; ++kernel) {
    graph.tasks.insert(graph.tasks.end(), 2, {KernelTask{KernelId{kernel}, {.block = kBlock}}});
  }
  return graph;
}

class GpuForms : public testing::TestWithParam<int> {
 protected:
  GpuForms() : dice_(GetParam()), compiled_(MustCompileGpuForms(RandomKernels(dice_))) {
    std::ranges::generate(start_, dice_);
  }

  static std::string Arguments(Array& y, const Array& x) {
    return Pack(y.data(), x.data(), 0.75F, 2);
  }

  Array Plain(KernelId id, Dim3 grid, const Array& x) const {
    Array y(kElements);
    EXPECT_EQ(Launch(compiled_.code[id], {grid, kBlock}, Arguments(y, x)), absl::OkStatus());
    return y;
  }

  std::string ChainRow(KernelId id, Dim3 grid, Array& y, const Array& x) const {
    const ChainHeader header = {static_cast<uint16_t>(grid.Volume()),
                                static_cast<uint16_t>(compiled_.facts[id].chain_member),
                                static_cast<uint16_t>(grid.x), static_cast<uint16_t>(grid.y)};
    return Pack(header) + Arguments(y, x);
  }

  absl::Status RunChain(KernelId id, Dim3 grid, const std::string& table, uint32_t stages) const {
    const uint32_t row_units = table.size() / (grid.x * stages) / kChainUnitBytes;
    return RunGrid(Load(compiled_.code[id].cpu.chained), {grid, kBlock}, 0,
                   Pack(table.data(), row_units, stages, nullptr));
  }

  std::mt19937 dice_;
  const CompiledGraph compiled_;
  Array start_ = Array(kElements);
};
INSTANTIATE_TEST_SUITE_P(Seeds, GpuForms, testing::Range(0, 3));

TEST_P(GpuForms, GiveThePlainEntrysBits) {
  constexpr Dim3 kGrids[] = {{4}, {2, 2}, {1, 3}};
  int looping = 0;
  for (KernelId id{}; id < compiled_.code.NextId(); id = KernelId{Number(id) + 1}) {
    ASSERT_NE(compiled_.facts[id].max_batched_threads, 0);
    ASSERT_NE(compiled_.facts[id].kernel_group, 0);
    std::vector<Array> expected, batched(3, Array(kElements)), chained = batched;
    std::vector<std::pair<Dim3, std::string>> rows;
    std::string table;
    for (size_t row = 0; row < std::size(kGrids); ++row) {
      expected.push_back(Plain(id, kGrids[row], start_));
      rows.emplace_back(kGrids[row], Arguments(batched[row], start_));
      table += ChainRow(id, kGrids[row], chained[row], start_);
    }
    WEFT_ASSERT_OK(LaunchTable(compiled_.code[id], kBlock, rows));
    WEFT_ASSERT_OK(RunChain(id, {3, 4}, table, 1));
    EXPECT_NE(expected[0], expected[2]);
    EXPECT_EQ(batched, expected);
    EXPECT_EQ(chained, expected);

    // One block goes through two stages, and the second reads what the first wrote.
    if (!compiled_.facts[id].may_loop) continue;
    ++looping;
    Array first(kElements), second(kElements);
    WEFT_ASSERT_OK(
        RunChain(id, {}, ChainRow(id, {}, first, start_) + ChainRow(id, {}, second, first), 2));
    EXPECT_EQ(second, Plain(id, {}, Plain(id, {}, start_)));
  }
  EXPECT_GT(looping, 0);
}

}  // namespace
}  // namespace weft::test
