// Runs a chain: rows of launches of a kernel group's kernels, stage after stage.
// core/plan/chain_table.h has the table's layout, and server/compiler/rewrite/stage.h says how a
// kernel's code gets here.
#pragma once

#include "server/compiler/prelude/cuda/overlap.h"

namespace weft {

// One block's view of a row.
struct Stage {
  static constexpr unsigned kUnits = 5;  // The header, and the arguments that are in registers.

  __device__ unsigned member() const { return static_cast<unsigned>(units[0].x) >> 16; }

  ulonglong2 units[kUnits];
  unsigned arguments;  // The address of them all, in shared memory.
  uint3 block;
  uint3 grid;
};

// Rows are fetched this many 16-byte units at a time, so a stage doesn't wait for its own.
constexpr unsigned kStagedUnits = 256;

// Several blocks with several stages are one cluster, so they all run at once.
__device__ __forceinline__ void WaitForEarlierStage(bool alone) {
  if (alone) return __syncthreads();
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;" ::
                   : "memory");
#else
  __trap();
#endif
}

// The assembler drops the loads of what no piece uses.
__device__ __forceinline__ Stage ReadStage(const ulonglong2* row) {
  Stage stage = {
      {}, static_cast<unsigned>(__cvta_generic_to_shared(row + 1)), {0, 0, 0}, {1, 1, 1}};
#pragma unroll
  for (unsigned unit = 0; unit < Stage::kUnits; ++unit) stage.units[unit] = row[unit];
  return stage;
}

// Returns whether the row has work for this block.
__device__ __forceinline__ bool FindBlock(Stage& stage) {
  const unsigned long long header = stage.units[0].x;
  const unsigned blocks = header & 0xFFFF;
  const unsigned width = header >> 32 & 0xFFFF;
  stage.block.x = blockIdx.y;
  stage.grid.x = width;
  // Only a grid with several dimensions pays for dividing.
  if (__builtin_expect(blockIdx.y < blocks && width == blocks, 1)) return true;
  if (blockIdx.y >= blocks) return false;
  const unsigned height = header >> 48;
  const unsigned line = blockIdx.y / width;
  stage.block = {blockIdx.y % width, line % height, line / height};
  stage.grid = {width, height, blocks / (width * height)};
  return true;
}

// With `kUnrolled` the pieces' code is there twice more, for a launch of one block. Its stages take
// tens of nanoseconds, so every test and jump between them counts.
//
// With `kQuick`, any number of launches may be getting ready behind this one. They take whichever
// multiprocessors have room, so a launch's blocks pile up on a few, which would slow pieces that
// run for longer. Otherwise only the next one does.
template <bool kUnrolled, bool kQuick, typename Run>
__device__ __forceinline__ void RunChain(const ulonglong2* table, unsigned row_units,
                                         unsigned stages, const unsigned long long* predicate_words,
                                         const Run& run) {
  // A row is read while the one before it runs, so the last read is of no row.
  __shared__ ulonglong2 staged[kStagedUnits + Stage::kUnits];
  if (kQuick) LetNextLaunchStart();
  const Predicate predicate(predicate_words);
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const bool alone = gridDim.x * gridDim.y == 1;
  const unsigned most_stages = stages == 1 ? 1 : kStagedUnits / row_units;
  table += blockIdx.x * row_units;
  for (bool first = true; stages != 0; first = false) {
    const unsigned count = min(stages, most_stages);
    const unsigned units = count * row_units;
    const auto fetch = [&](unsigned unit) {
      const unsigned stage = count == 1 || gridDim.x == 1 ? 0 : unit / row_units;
      return __ldg(table + unit + stage * (gridDim.x - 1) * row_units);
    };
#pragma unroll 1
    for (unsigned unit = thread; unit < units; unit += 2 * threads) {
      const unsigned second = unit + threads < units ? unit + threads : unit;
      const ulonglong2 both[] = {fetch(unit), fetch(second)};
      staged[unit] = both[0];
      staged[second] = both[1];
    }
    table += units * gridDim.x;
    __syncthreads();
    unsigned row = 0;
    Stage next = ReadStage(staged);
    if (first) {
      WaitForEarlierLaunches();
      if (!kQuick) LetNextLaunchStart();
      if (!predicate.IsOpen(thread)) return;
    }
    if (kUnrolled && alone) {
      // The next rows are on their way while these run.
      const unsigned later_units = min(stages - count, most_stages) * row_units;
#pragma unroll 1
      for (unsigned unit = 2 * thread; unit < later_units; unit += 2 * threads) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(table + unit));
      }
      const auto run_and_read = [&](const Stage& stage, Stage& following) {
        following = ReadStage(staged + (row += row_units));
        run(stage);
        __syncthreads();
        return row != units;
      };
      // Two stages take turns in the registers, so none is ever copied.
      Stage other;
#pragma unroll 1
      while (run_and_read(next, other) && run_and_read(other, next)) {
      }
      stages -= count;
      continue;
    }
#pragma unroll 1
    do {
      Stage stage = next;
      next = ReadStage(staged + (row += row_units));
      if (FindBlock(stage)) run(stage);
      if (--stages == 0) return;
      WaitForEarlierStage(alone);
    } while (row != units);
  }
}

}  // namespace weft

// Runs a piece of PTX, in the registers that rewrite/relocate.h promises it.
// clang-format off
#define WEFT_RUN_PIECE(stage, ptx)                                                                 \
  asm volatile(                                                                                    \
      "{ .reg .u64 weft_arguments; cvt.u64.u32 weft_arguments, %0;\n"                              \
      ".reg .u32 weft_block_x, weft_block_y, weft_block_z;\n"                                      \
      "mov.u32 weft_block_x, %1; mov.u32 weft_block_y, %2; mov.u32 weft_block_z, %3;\n"            \
      ".reg .u32 weft_grid_x, weft_grid_y, weft_grid_z;\n"                                         \
      "mov.u32 weft_grid_x, %4; mov.u32 weft_grid_y, %5; mov.u32 weft_grid_z, %6;\n"               \
      ".reg .b64 weft_word<8>;\n"                                                                  \
      "mov.b64 weft_word0, %7; mov.b64 weft_word1, %8; mov.b64 weft_word2, %9;\n"                  \
      "mov.b64 weft_word3, %10; mov.b64 weft_word4, %11; mov.b64 weft_word5, %12;\n"               \
      "mov.b64 weft_word6, %13; mov.b64 weft_word7, %14;\n" ptx "}"                                \
      :                                                                                            \
      : "r"(stage.arguments), "r"(stage.block.x), "r"(stage.block.y), "r"(stage.block.z),          \
        "r"(stage.grid.x), "r"(stage.grid.y), "r"(stage.grid.z), "l"(stage.units[1].x),            \
        "l"(stage.units[1].y), "l"(stage.units[2].x), "l"(stage.units[2].y), "l"(stage.units[3].x),\
        "l"(stage.units[3].y), "l"(stage.units[4].x), "l"(stage.units[4].y)                        \
      : "memory")
// clang-format on
