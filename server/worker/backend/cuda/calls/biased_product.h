// A matrix product that adds a bias as it stores its result, by cuBLASLt.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/graph/call.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

// Its matrices are row-major, as a gemm's are.
struct BiasedProduct {
  const CallSpec& spec;
  int64_t rows = 0;  // In place of the spec's m.
  const void* a = nullptr;
  const void* b = nullptr;
  const void* bias = nullptr;
  void* c = nullptr;
  int64_t row_strides[3] = {};
  const void* factors[2] = {};
  bool factors_on_device = false;
  void* workspace = nullptr;
  uint64_t workspace_bytes = 0;
};

// Returns false, having done nothing, if cuBLASLt has no kernel for it. `handle` is cuBLAS's.
absl::StatusOr<bool> TryToRecord(void* handle, CUstream stream, const BiasedProduct& product);

}  // namespace weft::cuda
