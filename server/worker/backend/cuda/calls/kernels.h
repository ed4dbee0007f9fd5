// Launches the kernels of the .cu files here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/graph/layout.h"
#include "server/devices/cuda/gpu.h"
#include "server/worker/backend/cuda/calls/kernel_arguments.h"

namespace weft::cuda {

// Loads FILE.cu at its first use. The GPU must be current.
absl::StatusOr<CUfunction> FindKernel(const Gpu& gpu, std::string_view file, std::string_view name,
                                      DType dtype);

// The dtype that stands for units of 1, 2, 4, 8 or 16 bytes.
constexpr DType UnitType(uint32_t bytes) {
  using enum DType;
  return bytes == 1 ? kU8 : bytes == 2 ? kU16 : bytes == 4 ? kU32 : bytes == 8 ? kU64 : kC128;
}

constexpr int64_t DivideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }

// For a kernel whose threads stride through the elements.
constexpr int64_t BlocksToCover(int64_t count) {
  return std::clamp<int64_t>(DivideUp(count, kCallThreads), 1, 1 << 14);
}

absl::Status Launch(CUfunction kernel, CUstream stream, int64_t blocks, auto arguments) {
  void* parameter = &arguments;
  return WEFT_CU(cuLaunchKernel, kernel, blocks, 1, 1, kCallThreads, 1, 1, 0, stream, &parameter,
                 nullptr);
}

}  // namespace weft::cuda
