// gemm, gemv, syrk and trsm, by cuBLAS. It is column-major, so it sees each matrix transposed.

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/library.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

enum class Operation : int { kPlain, kTransposed };
enum class Fill : int { kLower, kUpper };
enum class Side : int { kLeft, kRight };
enum class Diagonal : int { kStored, kUnit };
enum class PointerMode : int { kHost, kDevice };
enum class Compute : int { kF32 = 68, kF64 = 70 };
constexpr int kDefaultAlgorithm = -1;
// cuBLAS's default math mode (no TF32), except that partial sums aren't rounded to half precision.
constexpr int kFullPrecisionMath = 16;

struct Cublas {
  using In = const void*;
  using Gemv = Function<void*, Operation, int64_t, int64_t, In, In, int64_t, In, int64_t, In, void*,
                        int64_t>;
  using Syrk =
      Function<void*, Fill, Operation, int64_t, int64_t, In, In, int64_t, In, void*, int64_t>;
  using Trsm = Function<void*, Side, Fill, Operation, Diagonal, int64_t, int64_t, In, In, int64_t,
                        void*, int64_t>;
  // Where a plain routine takes a matrix or a vector, these take an array of them.
  using GemvBatch = Function<void*, Operation, int, int, In, In, int, In, int, In, In, int, int>;
  using TrsmBatch =
      Function<void*, Side, Fill, Operation, Diagonal, int, int, In, In, int, In, int, int>;

  Library library{"cuBLAS", "libcublas.so.13"};
  Function<void**> create{library, "cublasCreate_v2"};
  Function<void*, CUstream> set_stream{library, "cublasSetStream_v2"};
  Function<void*, void*, size_t> set_workspace{library, "cublasSetWorkspace_v2"};
  Function<void*, PointerMode> set_pointer_mode{library, "cublasSetPointerMode_v2"};
  Function<void*, int> set_math_mode{library, "cublasSetMathMode"};
  Function<void*, Operation, Operation, int64_t, int64_t, int64_t, In, In, cudaDataType, int64_t,
           In, cudaDataType, int64_t, In, void*, cudaDataType, int64_t, Compute, int>
      gemm{library, "cublasGemmEx_64"};
  Gemv sgemv{library, "cublasSgemv_v2_64"};
  Gemv dgemv{library, "cublasDgemv_v2_64"};
  Syrk ssyrk{library, "cublasSsyrk_v2_64"};
  Syrk dsyrk{library, "cublasDsyrk_v2_64"};
  Trsm strsm{library, "cublasStrsm_v2_64"};
  Trsm dtrsm{library, "cublasDtrsm_v2_64"};
  Function<void*, Operation, Operation, int, int, int, In, In, cudaDataType, int, In, cudaDataType,
           int, In, In, cudaDataType, int, int, Compute, int>
      gemm_batch{library, "cublasGemmBatchedEx"};
  GemvBatch sgemv_batch{library, "cublasSgemvBatched"};
  GemvBatch dgemv_batch{library, "cublasDgemvBatched"};
  TrsmBatch strsm_batch{library, "cublasStrsmBatched"};
  TrsmBatch dtrsm_batch{library, "cublasDtrsmBatched"};
};

Operation TransposedIf(bool transposed) {
  return transposed ? Operation::kTransposed : Operation::kPlain;
}

// cuBLAS works with 16 KiB. More lets it split a long sum among blocks, which pays only when the
// result is too small to fill the GPU; that takes a few copies of the result.
uint64_t WorkspaceBytes(const CallSpec& spec) {
  constexpr int64_t kLeast = 16 << 10;
  constexpr int64_t kMost = 32 << 20;
  constexpr int64_t kMostSplits = 128;
  if (spec.routine == Routine::kTrsm) return kLeast;
  const bool vector = spec.routine == Routine::kGemv;
  const int64_t rows = vector ? ExtentOfY(spec) : spec.routine == Routine::kSyrk ? spec.n : spec.m;
  const int64_t columns = vector ? 1 : spec.n;
  const int64_t depth = vector ? ExtentOfX(spec) : spec.k;
  const int64_t splits = std::min(depth / std::max(rows, columns), kMostSplits);
  if (splits < 2) return kLeast;
  return std::min(kLeast + splits * rows * columns * DTypeBytes(FactorType(spec.dtype)), kMost);
}

class Blas final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cublas>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*api_, gpu_));
    WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, WorkspaceBytes(spec_)));
    return api_->set_math_mode(handle_, kFullPrecisionMath);
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    // In this order, since setting the stream resets the workspace.
    WEFT_RETURN_IF_ERROR(api_->set_stream(handle_, stream));
    WEFT_RETURN_IF_ERROR(api_->set_workspace(handle_, workspace_.get(), WorkspaceBytes(spec_)));
    WEFT_RETURN_IF_ERROR(api_->set_pointer_mode(
        handle_, factors_on_device() ? PointerMode::kDevice : PointerMode::kHost));

    const std::vector<void*>& at = operands.call.operands;
    const int count = static_cast<int>(step_.count);
    const auto all = [&](int operand) { return operands.batch + operand * count; };
    const void* alpha = Factor(operands, 0);
    const void* beta = spec_.routine == Routine::kTrsm ? nullptr : Factor(operands, 1);
    const bool f64 = spec_.dtype == DType::kF64;
    const Fill fill = spec_.upper ? Fill::kLower : Fill::kUpper;
    const auto [m, n, k] = std::tuple(spec_.m, spec_.n, spec_.k);
    switch (spec_.routine) {
      case Routine::kGemm: {
        const cudaDataType type = RealDataType(spec_.dtype);
        const Compute compute = f64 ? Compute::kF64 : Compute::kF32;
        const auto gemm = [&](const auto& function, auto a, auto b, auto c, auto... batch_size) {
          return function(handle_, TransposedIf(spec_.trans_b), TransposedIf(spec_.trans_a), n, m,
                          k, alpha, b, type, spec_.trans_b ? k : n, a, type, spec_.trans_a ? m : k,
                          beta, c, type, n, batch_size..., compute, kDefaultAlgorithm);
        };
        return count > 1 ? gemm(api_->gemm_batch, all(0), all(1), all(2), count)
                         : gemm(api_->gemm, at[0], at[1], at[2]);
      }
      case Routine::kGemv: {
        const auto gemv = [&](const auto& function, auto a, auto x, auto y, auto... batch_size) {
          return function(handle_, TransposedIf(!spec_.trans_a), n, m, alpha, a, n, x, 1, beta, y,
                          1, batch_size...);
        };
        return count > 1 ? gemv(f64 ? api_->dgemv_batch : api_->sgemv_batch, all(0), all(1), all(2),
                                count)
                         : gemv(f64 ? api_->dgemv : api_->sgemv, at[0], at[1], at[2]);
      }
      case Routine::kSyrk:
        return (f64 ? api_->dsyrk : api_->ssyrk)(handle_, fill, TransposedIf(!spec_.trans_a), n, k,
                                                 alpha, at[0], spec_.trans_a ? n : k, beta, at[1],
                                                 n);
      default: {
        const auto trsm = [&](const auto& function, auto a, auto b, auto... batch_size) {
          return function(handle_, spec_.right ? Side::kLeft : Side::kRight, fill,
                          TransposedIf(spec_.trans_a),
                          spec_.unit ? Diagonal::kUnit : Diagonal::kStored, n, m, alpha, a,
                          spec_.right ? n : m, b, n, batch_size...);
        };
        return count > 1 ? trsm(f64 ? api_->dtrsm_batch : api_->strsm_batch, all(0), all(1), count)
                         : trsm(f64 ? api_->dtrsm : api_->strsm, at[0], at[1]);
      }
    }
  }

 private:
  const Cublas* api_ = nullptr;
  void* handle_ = nullptr;
  DeviceMemory workspace_;
};

// The libraries differ in whether they scale the result of a product of no terms.
class EmptyProduct final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(scale_, FindKernel(gpu_, "matrices", "scale", spec_.dtype));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    ScaleArguments scale{.values = operands.call.operands.back(), .count = ExtentOfY(spec_)};
    if (spec_.routine == Routine::kGemm) scale.count = spec_.m * spec_.n;
    if (spec_.routine == Routine::kSyrk) {
      scale.count = spec_.n * spec_.n;
      scale.triangle_order = spec_.n;
      scale.upper = spec_.upper;
    }
    if (factors_on_device()) {
      scale.factor_at = Factor(operands, 1);
    } else {
      scale.factor = FactorValue(spec_.dtype, Factor(operands, 1));
    }
    return Launch(scale_, stream, BlocksToCover(scale.count), scale);
  }

 private:
  CUfunction scale_ = nullptr;
};

}  // namespace

std::unique_ptr<CallRecorder> BlasRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<Blas>(gpu, step);
}

std::unique_ptr<CallRecorder> EmptyProductRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<EmptyProduct>(gpu, step);
}

}  // namespace weft::cuda
