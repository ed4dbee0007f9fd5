// scan, and a radix sort on top of it.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/graph/error.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// Totals each tile, scans the totals in the same way, and then scans each tile.
class Scanner {
 public:
  Scanner(DType dtype, int64_t count, ScanOperator op) : dtype_(dtype), count_(count), op_(op) {}

  absl::Status Prepare(const Gpu& gpu) {
    int64_t totals = 0;
    for (int64_t count = count_; count > kScanTile; totals += count) {
      count = DivideUp(count, kScanTile);
    }
    WEFT_ASSIGN_OR_RETURN(totals_, AllocateOnDevice(gpu, totals * DTypeBytes(dtype_)));
    WEFT_ASSIGN_OR_RETURN(kernel_, FindKernel(gpu, "scan", "scan", dtype_));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const void* x, void* y) const {
    return Record(stream, x, y, count_, totals_.get());
  }

 private:
  absl::Status Record(CUstream stream, const void* x, void* y, int64_t count, char* totals) const {
    const int64_t tiles = DivideUp(count, kScanTile);
    if (tiles > 1) {
      WEFT_RETURN_IF_ERROR(
          Launch(kernel_, stream, tiles, ScanArguments{x, count, op_, /*totals=*/totals}));
      WEFT_RETURN_IF_ERROR(
          Record(stream, totals, totals, tiles, totals + tiles * DTypeBytes(dtype_)));
    }
    return Launch(kernel_, stream, tiles,
                  ScanArguments{.x = x, .count = count, .op = op_, .carries = totals, .y = y});
  }

  DType dtype_;
  int64_t count_;
  ScanOperator op_;
  CUfunction kernel_ = nullptr;
  DeviceMemory totals_;
};

class Scan final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override { return scanner_.Prepare(gpu_); }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    return scanner_.Record(stream, operands.call.operands[0], operands.call.operands[1]);
  }

 private:
  Scanner scanner_{spec_.dtype, spec_.n, static_cast<ScanOperator>(spec_.op)};
};

class Sort final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(count_digits_, FindKernel(gpu_, "sort", "count_digits", spec_.dtype));
    WEFT_ASSIGN_OR_RETURN(move_by_digit_, FindKernel(gpu_, "sort", "move_by_digit", spec_.dtype));
    WEFT_ASSIGN_OR_RETURN(spare_keys_, AllocateOnDevice(gpu_, spec_.n * key_bytes_));
    WEFT_ASSIGN_OR_RETURN(spare_values_, AllocateOnDevice(gpu_, spec_.n * spec_.value_bytes));
    WEFT_ASSIGN_OR_RETURN(counts_,
                          AllocateOnDevice(gpu_, kSortDigits * chunks_ * sizeof(uint64_t)));
    return scanner_.Prepare(gpu_);
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    Arrays from{operands.call.operands[0],
                spec_.value_bytes > 0 ? operands.call.operands[1] : nullptr};
    Arrays to{spare_keys_.get(), spare_values_.get()};
    // The passes alternate between two buffers, and the last must write to the operands.
    if (key_bytes_ % 2 == 1) {
      WEFT_RETURN_IF_ERROR(Copy(stream, from.keys, to.keys, spec_.n * key_bytes_));
      WEFT_RETURN_IF_ERROR(Copy(stream, from.values, to.values, spec_.n * spec_.value_bytes));
      std::swap(from, to);
    }
    const int64_t blocks = DivideUp(chunks_, kSortWarps);
    for (int pass = 0; pass < key_bytes_; ++pass) {
      const SortArguments arguments{.keys = from.keys,
                                    .values = from.values,
                                    .sorted_keys = to.keys,
                                    .sorted_values = to.values,
                                    .counts = reinterpret_cast<uint64_t*>(counts_.get()),
                                    .count = spec_.n,
                                    .chunk_size = chunk_size_,
                                    .chunks = chunks_,
                                    .pass = pass,
                                    .value_bytes = static_cast<int>(spec_.value_bytes)};
      WEFT_RETURN_IF_ERROR(Launch(count_digits_, stream, blocks, arguments));
      WEFT_RETURN_IF_ERROR(scanner_.Record(stream, counts_.get(), counts_.get()));
      WEFT_RETURN_IF_ERROR(Launch(move_by_digit_, stream, blocks, arguments));
      std::swap(from, to);
    }
    return absl::OkStatus();
  }

 private:
  struct Arrays {
    void* keys;
    void* values;
  };

  const int key_bytes_ = DTypeBytes(spec_.dtype);
  // Chunks stay short until there are enough to fill a GPU. Longer chunks need fewer counts.
  const int64_t chunk_size_ = 32 * std::clamp<int64_t>(spec_.n >> 17, 8, 256);
  const int64_t chunks_ = DivideUp(spec_.n, chunk_size_);
  Scanner scanner_{DType::kU64, kSortDigits * chunks_, ScanOperator::kSum};
  CUfunction count_digits_ = nullptr;
  CUfunction move_by_digit_ = nullptr;
  DeviceMemory spare_keys_;
  DeviceMemory spare_values_;
  DeviceMemory counts_;
};

const Routine kRoutines[] = {{"scan", Make<Scan>}, {"sort", Make<Sort>}};

}  // namespace
}  // namespace weft::cuda
