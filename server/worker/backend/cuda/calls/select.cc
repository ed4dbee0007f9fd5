// select, by the kernels of select.cu.

#include <algorithm>
#include <bit>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// Each block adds up the counts of all those before it.
constexpr int64_t kMaxBlocks = 4096;
constexpr int64_t kRowsAtOnce = int64_t{32} * kSelectRounds;

class Select final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(count_, FindKernel(gpu_, "select", "count_kept", DType::kU8));
    WEFT_ASSIGN_OR_RETURN(counts_,
                          AllocateOnDevice(gpu_, blocks_ * (1 + kSelectWarps) * sizeof(int64_t)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    constexpr uintptr_t kWidestUnit = 16;
    const std::vector<void*>& at = operands.call.operands;
    const uint32_t unit = 1U << std::countr_zero(kWidestUnit | spec_.value_bytes |
                                                 reinterpret_cast<uintptr_t>(at[0]) |
                                                 reinterpret_cast<uintptr_t>(at[2]));
    auto* counts = reinterpret_cast<int64_t*>(counts_.get());
    const SelectArguments select = {.x = static_cast<char*>(at[0]),
                                    .keep = at[1],
                                    .y = static_cast<char*>(at[2]),
                                    .count = at[3],
                                    .rows = spec_.n,
                                    .room = spec_.m,
                                    .chunk_size = chunk_size_,
                                    .block_counts = counts,
                                    .warp_counts = counts + blocks_,
                                    .failure = operands.failure,
                                    .row_units = static_cast<int>(spec_.value_bytes / unit),
                                    .keep_bytes = static_cast<int>(DTypeBytes(spec_.dtype)),
                                    .count_bytes = static_cast<int>(DTypeBytes(spec_.index_dtype))};
    WEFT_ASSIGN_OR_RETURN(const CUfunction move,
                          FindKernel(gpu_, "select", "move_kept", UnitType(unit)));
    WEFT_RETURN_IF_ERROR(Launch(count_, stream, blocks_, select));
    return Launch(move, stream, blocks_, select);
  }

  std::string Explain(int32_t /*failure*/) const override { return OutputIsFull(spec_); }

 private:
  const int64_t chunk_size_ =
      kRowsAtOnce *
      std::max<int64_t>(DivideUp(spec_.n, kRowsAtOnce * kSelectWarps * kMaxBlocks), 1);
  const int64_t blocks_ = std::max<int64_t>(DivideUp(spec_.n, chunk_size_* kSelectWarps), 1);
  CUfunction count_ = nullptr;
  DeviceMemory counts_;
};

const Routine kSelect("select", Make<Select>);

}  // namespace
}  // namespace weft::cuda
