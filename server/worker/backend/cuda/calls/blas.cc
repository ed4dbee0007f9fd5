// gemm, gemv, syrk and trsm, by cuBLAS. It is column-major, so it sees each matrix transposed.

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/calls/nest.h"
#include "server/worker/backend/cuda/calls/biased_product.h"
#include "server/worker/backend/cuda/calls/cublas.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// cuBLAS works with 16 KiB. More lets it split a long sum among blocks, which pays only when the
// result is too small to fill the GPU; that takes a few copies of the result.
uint64_t WorkspaceBytes(const CallSpec& spec) {
  constexpr int64_t kLeast = 16 << 10;
  constexpr int64_t kMost = 32 << 20;
  constexpr int64_t kMostSplits = 128;
  if (spec.name == "trsm") return kLeast;
  const bool vector = spec.name == "gemv";
  const int64_t rows = vector ? ExtentOfY(spec) : spec.name == "syrk" ? spec.n : spec.m;
  const int64_t columns = vector ? 1 : spec.n;
  const int64_t depth = vector ? ExtentOfX(spec) : spec.k;
  const int64_t splits = std::min(depth / std::max(rows, columns), kMostSplits);
  if (splits < 2) return kLeast;
  return std::min(kLeast + splits * rows * columns * DTypeBytes(FactorType(spec.dtype)), kMost);
}

// Multiplies a matrix, or a triangle of it, by a factor and adds a bias to each row.
class Finisher {
 public:
  absl::Status Prepare(const Gpu& gpu, DType dtype) {
    WEFT_ASSIGN_OR_RETURN(kernel_, FindKernel(gpu, "matrices", "finish", dtype));
    return absl::OkStatus();
  }
  absl::Status Record(CUstream stream, const FinishArguments& arguments) const {
    return Launch(kernel_, stream,
                  BlocksToCover(arguments.matrices * arguments.rows * arguments.columns),
                  arguments);
  }

 private:
  CUfunction kernel_ = nullptr;
};

class Blas : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cublas>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*api_, gpu_));
    WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, WorkspaceBytes(spec_)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) final {
    WEFT_RETURN_IF_ERROR(api_->Ready(
        handle_, stream, factors_on_device() ? PointerMode::kDevice : PointerMode::kHost,
        workspace_.get(), WorkspaceBytes(spec_)));
    return Call(stream, operands);
  }

 protected:
  virtual absl::Status Call(CUstream stream, const Operands& operands) = 0;

  int count() const { return static_cast<int>(step_.count); }
  void* const* All(const Operands& operands, int operand) const {
    return operands.batch + int64_t{operand} * count();
  }
  int64_t RowsApart(size_t operand) const { return RowStride(step_.operands[operand]); }
  Fill fill() const { return spec_.upper ? Fill::kLower : Fill::kUpper; }

  const Cublas* api_ = nullptr;
  void* handle_ = nullptr;
  DeviceMemory workspace_;
};

class Gemm final : public Blas {
 public:
  using Blas::Blas;

  absl::Status Prepare() override {
    if (has_bias_) WEFT_RETURN_IF_ERROR(finisher_.Prepare(gpu_, spec_.dtype));
    return Blas::Prepare();
  }

 private:
  absl::Status Call(CUstream stream, const Operands& operands) override {
    if (count() > 1)
      return Multiply(api_->gemm_batch, operands, spec_.m, All(operands, 0), All(operands, 1),
                      All(operands, 2), count());
    Nest stack = StacksOf(step_.operands[0], step_.operands[1], step_.operands[result_]);
    Nest::Loop inner = stack.TakeLast();
    // Matrices that follow each other, and share b, are one tall matrix.
    int64_t rows = spec_.m;
    if (!spec_.trans_a &&
        inner.strides == std::array{rows * RowsApart(0), int64_t{0}, rows * RowsApart(result_)})
      rows *= std::exchange(inner, stack.TakeLast()).count;
    for (int64_t number = 0; number < stack.Count(); ++number) {
      const auto offsets = stack.OffsetsAt(number);
      const auto at = [&](size_t operand, int64_t offset) {
        return static_cast<char*>(operands.call.operands[operand]) +
               offset * DTypeBytes(spec_.dtype);
      };
      WEFT_RETURN_IF_ERROR(MultiplyStack(stream, operands, rows, inner, at(0, offsets[0]),
                                         at(1, offsets[1]), at(result_, offsets[2])));
    }
    return absl::OkStatus();
  }

  absl::Status Multiply(const auto& function, const Operands& operands, int64_t rows, auto a,
                        auto b, auto c, auto... batch_size) const {
    return function(handle_, TransposedIf(spec_.trans_b), TransposedIf(spec_.trans_a), spec_.n,
                    rows, spec_.k, Factor(operands, 0), b, type_, RowsApart(1), a, type_,
                    RowsApart(0), Factor(operands, 1), c, type_, RowsApart(result_), batch_size...,
                    ComputeFor(spec_.dtype), kDefaultGemm);
  }

  absl::Status MultiplyStack(CUstream stream, const Operands& operands, int64_t rows,
                             const Nest::Loop& stack, char* a, char* b, char* c) const {
    const void* bias = has_bias_ ? operands.call.operands[2] : nullptr;
    if (has_bias_ && stack.count == 1) {
      WEFT_ASSIGN_OR_RETURN(const bool is_done,
                            TryToRecord(handle_, stream,
                                        {spec_,
                                         rows,
                                         a,
                                         b,
                                         bias,
                                         c,
                                         {RowsApart(0), RowsApart(1), RowsApart(result_)},
                                         {Factor(operands, 0), Factor(operands, 1)},
                                         factors_on_device(),
                                         workspace_.get(),
                                         WorkspaceBytes(spec_)}));
      if (is_done) return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(
        stack.count == 1
            ? Multiply(api_->gemm, operands, rows, a, b, c)
            : api_->gemm_stack(handle_, TransposedIf(spec_.trans_b), TransposedIf(spec_.trans_a),
                               spec_.n, rows, spec_.k, Factor(operands, 0), b, type_, RowsApart(1),
                               stack.strides[1], a, type_, RowsApart(0), stack.strides[0],
                               Factor(operands, 1), c, type_, RowsApart(result_), stack.strides[2],
                               stack.count, ComputeFor(spec_.dtype), kDefaultGemm));
    if (!has_bias_) return absl::OkStatus();
    return finisher_.Record(
        stream, {c, stack.count, rows, spec_.n, stack.strides[2], RowsApart(result_), bias});
  }

  const size_t result_ = step_.operands.size() / step_.count - 1;
  const bool has_bias_ = result_ == 3;
  const cudaDataType type_ = DataTypeOf(spec_.dtype);
  Finisher finisher_;
};

class Gemv final : public Blas {
 public:
  using Blas::Blas;

 private:
  absl::Status Call(CUstream /*stream*/, const Operands& operands) override {
    const auto gemv = [&](const auto& function, auto a, auto x, auto y, auto... batch_size) {
      return function(handle_, TransposedIf(!spec_.trans_a), spec_.n, spec_.m, Factor(operands, 0),
                      a, RowsApart(0), x, 1, Factor(operands, 1), y, 1, batch_size...);
    };
    const std::vector<void*>& at = operands.call.operands;
    return count() > 1 ? gemv(api_->gemv_batch[spec_.dtype], All(operands, 0), All(operands, 1),
                              All(operands, 2), count())
                       : gemv(api_->gemv[spec_.dtype], at[0], at[1], at[2]);
  }
};

class Syrk final : public Blas {
 public:
  using Blas::Blas;

 private:
  absl::Status Call(CUstream /*stream*/, const Operands& operands) override {
    const std::vector<void*>& at = operands.call.operands;
    return api_->syrk[spec_.dtype](handle_, fill(), TransposedIf(!spec_.trans_a), spec_.n, spec_.k,
                                   Factor(operands, 0), at[0], RowsApart(0), Factor(operands, 1),
                                   at[1], RowsApart(1));
  }
};

class Trsm final : public Blas {
 public:
  using Blas::Blas;

 private:
  absl::Status Call(CUstream /*stream*/, const Operands& operands) override {
    const auto trsm = [&](const auto& function, auto a, auto b, auto... batch_size) {
      return function(handle_, spec_.right ? Side::kLeft : Side::kRight, fill(),
                      TransposedIf(spec_.trans_a), spec_.unit ? Diagonal::kUnit : Diagonal::kStored,
                      spec_.n, spec_.m, Factor(operands, 0), a, RowsApart(0), b, RowsApart(1),
                      batch_size...);
    };
    const std::vector<void*>& at = operands.call.operands;
    return count() > 1
               ? trsm(api_->trsm_batch[spec_.dtype], All(operands, 0), All(operands, 1), count())
               : trsm(api_->trsm[spec_.dtype], at[0], at[1]);
  }
};

// The libraries differ in whether they scale the result of a product of no terms.
class EmptyProduct final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override { return finisher_.Prepare(gpu_, spec_.dtype); }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    const CallOperand& result = step_.operands.back();
    const bool is_vector = result.shape.size() == 1;
    FinishArguments finish = {.rows = is_vector ? 1 : result.shape.end()[-2],
                              .columns = result.shape.back(),
                              .row_stride = is_vector ? 0 : RowStride(result),
                              .bias = spec_.name == "gemm" && step_.operands.size() == 4
                                          ? operands.call.operands[2]
                                          : nullptr,
                              .triangle = spec_.name != "syrk" ? Triangle::kBoth
                                          : spec_.upper        ? Triangle::kUpper
                                                               : Triangle::kLower};
    if (factors_on_device()) {
      finish.factor_at = Factor(operands, 1);
    } else {
      const std::complex<double> beta = FactorValue(spec_.dtype, Factor(operands, 1));
      std::tie(finish.factor[0], finish.factor[1]) = std::pair(beta.real(), beta.imag());
    }
    const Nest stack = StacksOf(result, result, result);
    for (int64_t number = 0; number < stack.Count(); ++number) {
      finish.values = static_cast<char*>(operands.call.operands.back()) +
                      stack.OffsetsAt(number)[2] * DTypeBytes(spec_.dtype);
      WEFT_RETURN_IF_ERROR(finisher_.Record(stream, finish));
    }
    return absl::OkStatus();
  }

 private:
  Finisher finisher_;
};

const Routine kGemm("gemm", [](const Gpu& gpu, const CallStep& step) {
  return (step.spec.k == 0 ? Make<EmptyProduct> : Make<Gemm>)(gpu, step);
});
const Routine kGemv("gemv", [](const Gpu& gpu, const CallStep& step) {
  return (ExtentOfX(step.spec) == 0 ? Make<EmptyProduct> : Make<Gemv>)(gpu, step);
});
const Routine kSyrk("syrk", [](const Gpu& gpu, const CallStep& step) {
  return (step.count > 1     ? SyrkBatchRecorder
          : step.spec.k == 0 ? Make<EmptyProduct>
                             : Make<Syrk>)(gpu, step);
});
const Routine kTrsm("trsm", Make<Trsm>);

}  // namespace

std::unique_ptr<CallRecorder> EmptyProductRecorder(const Gpu& gpu, const CallStep& step) {
  return Make<EmptyProduct>(gpu, step);
}

}  // namespace weft::cuda
