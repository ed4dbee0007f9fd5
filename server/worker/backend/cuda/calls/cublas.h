// The functions of cuBLAS that Weft calls. It is column-major.
#pragma once

#include <cstdint>

#include "server/worker/backend/cuda/calls/library.h"

namespace weft::cuda {

enum class Diagonal : int { kStored, kUnit };
enum class Compute : int { kF32 = 68, kF64 = 70 };
constexpr int kDefaultGemm = -1;

constexpr Compute ComputeFor(DType dtype) {
  return RealPart(dtype) == DType::kF64 ? Compute::kF64 : Compute::kF32;
}
constexpr Operation TransposedIf(bool transposed) {
  return transposed ? Operation::kTransposed : Operation::kPlain;
}

struct Cublas {
  using In = const void*;
  using Size = int64_t;
  using Type = cudaDataType;
  static constexpr std::string_view kPrefix = "cublas";

  // Sets all that a call relies on. With no workspace, cuBLAS uses its own, which no graph can
  // have.
  absl::Status Ready(void* handle, CUstream stream, PointerMode mode, void* workspace = nullptr,
                     size_t bytes = 0) const {
    // This is the default (no TF32), except that partial sums aren't rounded to half precision.
    constexpr int kFullPrecisionMath = 16;
    WEFT_RETURN_IF_ERROR(set_math_mode(handle, kFullPrecisionMath));
    // In this order, since setting the stream resets the workspace.
    WEFT_RETURN_IF_ERROR(set_stream(handle, stream));
    if (workspace != nullptr) WEFT_RETURN_IF_ERROR(set_workspace(handle, workspace, bytes));
    return set_pointer_mode(handle, mode);
  }

  Library library{"cuBLAS", "libcublas.so.13"};
  Function<void**> create{library, "cublasCreate_v2"};
  Function<void*, CUstream> set_stream{library, "cublasSetStream_v2"};
  Function<void*, void*, size_t> set_workspace{library, "cublasSetWorkspace_v2"};
  Function<void*, PointerMode> set_pointer_mode{library, "cublasSetPointerMode_v2"};
  Function<void*, int> set_math_mode{library, "cublasSetMathMode"};
  Function<void*, Operation, Operation, Size, Size, Size, In, In, Type, Size, In, Type, Size, In,
           void*, Type, Size, Compute, int>
      gemm{library, "cublasGemmEx_64"};
  Function<void*, Operation, Operation, Size, Size, Size, In, In, Type, Size, Size, In, Type, Size,
           Size, In, void*, Type, Size, Size, Size, Compute, int>
      gemm_stack{library, "cublasGemmStridedBatchedEx_64"};
  Functions<void*, Operation, Size, Size, In, In, Size, In, Size, In, void*, Size> gemv{
      library, kPrefix, "gemv_v2_64"};
  Functions<void*, Fill, Operation, Size, Size, In, In, Size, In, void*, Size> syrk{
      library, kPrefix, "syrk_v2_64"};
  Functions<void*, Side, Fill, Operation, Diagonal, Size, Size, In, In, Size, void*, Size> trsm{
      library, kPrefix, "trsm_v2_64"};
  // Where a plain routine takes a matrix or a vector, these take an array of them.
  Function<void*, Operation, Operation, int, int, int, In, In, Type, int, In, Type, int, In, In,
           Type, int, int, Compute, int>
      gemm_batch{library, "cublasGemmBatchedEx"};
  Functions<void*, Operation, int, int, In, In, int, In, int, In, In, int, int> gemv_batch{
      library, kPrefix, "gemvBatched"};
  Functions<void*, Side, Fill, Operation, Diagonal, int, int, In, In, int, In, int, int> trsm_batch{
      library, kPrefix, "trsmBatched"};
  Functions<void*, int, In, int, int*, int*, int> getrf_batch{library, kPrefix, "getrfBatched"};
  Functions<void*, Operation, int, int, In, int, int*, In, int, int*, int> getrs_batch{
      library, kPrefix, "getrsBatched"};
};

}  // namespace weft::cuda
