// The table of a chain: a LaunchStep with stages.
//
// Each row is one launch of a kernel of the step's kernel group, with the step's block and shared
// memory: a ChainHeader, and then that launch's arguments, padded to the size that all rows have.
// The rows come stage by stage, and every stage has equally many. The rows of a stage are
// independent, and none starts until all of the stage before it is done.
//
// The chained entry takes (const void* table, unsigned row_units, unsigned stages), where a unit is
// kChainUnitBytes. Its grid is (the rows of a stage, the most blocks of any row, 1). If it has
// several stages and several blocks, those are one cluster.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/plan/plan.h"

namespace weft {

constexpr LabelId kUnknownTask{UINT32_MAX};

struct ChainHeader {
  uint16_t blocks = 0;  // 0 for a row that only pads its stage.
  uint16_t member = 0;  // KernelFacts::chain_member.
  uint16_t grid_x = 0;
  uint16_t grid_y = 0;
  KernelId kernel{};
  LabelId task{};  // If kUnknownTask, the task is one of Step::tasks.

  Dim3 grid() const { return {grid_x, grid_y, blocks / (uint32_t{grid_x} * grid_y)}; }
};

constexpr uint32_t kChainUnitBytes = 16;
static_assert(sizeof(ChainHeader) == kChainUnitBytes);

// The chained entry keeps rows in shared memory, beside what its kernels need.
constexpr uint32_t kMaxChainRowBytes = 512;
constexpr uint32_t kMaxChainDynamicSharedBytes = 16 << 10;

// A launch of more blocks fills a GPU by itself, and takes much longer than it takes to start.
constexpr uint64_t kMaxSmallLaunchBlocks = 256;

// Reads a chain's table, which must outlive it.
class ChainTable {
 public:
  ChainTable(const LaunchStep& launch, std::string_view bytes)
      : bytes_(bytes),
        row_bytes_(bytes.size() / launch.rows),
        width_(launch.rows / launch.stages) {}

  uint32_t row_bytes() const { return row_bytes_; }
  uint32_t width() const { return width_; }  // The rows of a stage.

  ChainHeader header(uint32_t row) const {
    ChainHeader header;
    std::memcpy(&header, bytes_.data() + size_t{row} * row_bytes_, sizeof header);
    return header;
  }
  std::string_view arguments(uint32_t row) const {
    return bytes_.substr(size_t{row} * row_bytes_, row_bytes_).substr(sizeof(ChainHeader));
  }

 private:
  std::string_view bytes_;
  uint32_t row_bytes_;
  uint32_t width_;
};

}  // namespace weft
