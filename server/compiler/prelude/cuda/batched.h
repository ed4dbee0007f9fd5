// Runs many launches of one kernel as one. core/graph/kernel.h has the table's layout.
#pragma once

#include "server/compiler/prelude/traits.h"

namespace weft {

// Not left to the optimiser, which would put off a row's arguments until its header has arrived.
__device__ __forceinline__ Word ReadTable(const Word* word) {
  Word value;
  asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(value) : "l"(word));
  return value;
}

// The row of this block, with the first `kWords` words of its arguments.
template <unsigned kWords>
struct Row {
  // The registers' names tell these reads from any that the kernel itself makes.
  __device__ __forceinline__ Row(const char* table, unsigned row_bytes) {
    unsigned row;
    asm("{ .reg .u32 weft_own; mov.u32 weft_own, %%ctaid.x; mov.u32 %0, weft_own; }" : "=r"(row));
    asm("{ .reg .u32 weft_own; mov.u32 weft_own, %%ctaid.y; mov.u32 %0, weft_own; }" : "=r"(block));
    start = reinterpret_cast<const Word*>(table + Word{row} * row_bytes);
    const Word first = ReadTable(start), second = ReadTable(start + 1);
    grid = {unsigned(first), unsigned(first >> 32), unsigned(second)};
    blocks = second >> 32;
#pragma unroll
    for (unsigned at = 0; at != kWords; ++at) words[at] = ReadTable(start + 2 + at);
  }

  const Word* start;
  unsigned block;
  unsigned blocks;
  uint3 grid;
  Word words[kWords + 1];
};

// A kernel and its helpers find their blockIdx and gridDim in PTX registers that the entry
// declares. That costs nothing, and a helper that isn't inlined fails to assemble.
__device__ __forceinline__ uint3 RowBlockIndex() {
  uint3 index;
  asm("mov.u32 %0, weft_block_x;" : "=r"(index.x));
  asm("mov.u32 %0, weft_block_y;" : "=r"(index.y));
  asm("mov.u32 %0, weft_block_z;" : "=r"(index.z));
  return index;
}

__device__ __forceinline__ dim3 RowGrid() {
  dim3 grid;
  asm("mov.u32 %0, weft_grid_x;" : "=r"(grid.x));
  asm("mov.u32 %0, weft_grid_y;" : "=r"(grid.y));
  asm("mov.u32 %0, weft_grid_z;" : "=r"(grid.z));
  return grid;
}

template <typename T>
struct Argument {
  __device__ __forceinline__ static T From(const Word* words) { return Load<T>(words); }
};
template <typename T>
struct Argument<T*> {
  __device__ __forceinline__ static T* From(const Word* words) { return Address<T>(words[0]); }
};

template <auto kKernel, typename... Parameters, unsigned... kPositions>
__device__ __forceinline__ void RunRow(const char* table, unsigned row_bytes,
                                       Sequence<kPositions...>) {
  const Row<kFirstWord<sizeof...(Parameters), Parameters...>> row(table, row_bytes);
  uint3 index = {row.block, 0, 0};
  // Only the blocks of a grid with several dimensions pay for dividing.
  if (row.block >= min(row.grid.x, row.blocks)) {
    if (row.block >= row.blocks) return;
    const unsigned line = row.block / row.grid.x;
    index = {row.block % row.grid.x, line % row.grid.y, line / row.grid.y};
  }
  asm volatile(
      ".reg .u32 weft_block_x, weft_block_y, weft_block_z, weft_grid_x, weft_grid_y, weft_grid_z;\n"
      "mov.u32 weft_block_x, %0; mov.u32 weft_block_y, %1; mov.u32 weft_block_z, %2;\n"
      "mov.u32 weft_grid_x, %3; mov.u32 weft_grid_y, %4; mov.u32 weft_grid_z, %5;"
      :
      : "r"(index.x), "r"(index.y), "r"(index.z), "r"(row.grid.x), "r"(row.grid.y),
        "r"(row.grid.z));
  kKernel(Argument<Parameters>::From(row.words + kFirstWord<kPositions, Parameters...>)...);
}

template <auto kKernel, typename... Parameters>
__device__ __forceinline__ void RunRow(const char* table, unsigned row_bytes,
                                       void (*)(Parameters...)) {
  RunRow<kKernel, Parameters...>(table, row_bytes,
                                 typename MakeSequence<sizeof...(Parameters)>::Type{});
}

}  // namespace weft
