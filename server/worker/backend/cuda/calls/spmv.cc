// spmv, by cuSPARSE.

#include <algorithm>
#include <cstdint>
#include <memory>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/library.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

enum class IndexType : int { kI32 = 2, kI64 = 3 };
constexpr int kIndicesFromZero = 0;
constexpr int kDefaultAlgorithm = 0;

struct Cusparse {
  template <typename Last>
  using Product = Function<void*, Operation, const void*, void*, void*, const void*, void*,
                           cudaDataType, int, Last>;

  Library library{"cuSPARSE", "libcusparse.so.12"};
  Function<void**> create{library, "cusparseCreate"};
  Function<void*, CUstream> set_stream{library, "cusparseSetStream"};
  Function<void*, PointerMode> set_pointer_mode{library, "cusparseSetPointerMode"};
  Function<void**, int64_t, int64_t, int64_t, void*, void*, void*, IndexType, IndexType, int,
           cudaDataType>
      create_matrix{library, "cusparseCreateCsr"};
  Function<void**, int64_t, void*, cudaDataType> create_vector{library, "cusparseCreateDnVec"};
  Function<void*> destroy_matrix{library, "cusparseDestroySpMat"};
  Function<void*> destroy_vector{library, "cusparseDestroyDnVec"};
  Product<size_t*> workspace_bytes{library, "cusparseSpMV_bufferSize"};
  Product<void*> spmv{library, "cusparseSpMV"};
};

class Spmv final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cusparse>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*api_, gpu_));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    WEFT_RETURN_IF_ERROR(api_->set_stream(handle_, stream));
    WEFT_RETURN_IF_ERROR(api_->set_pointer_mode(
        handle_, factors_on_device() ? PointerMode::kDevice : PointerMode::kHost));
    const std::vector<void*>& at = operands.call.operands;
    WEFT_ASSIGN_OR_RETURN(const Descriptor a, Matrix(at[0], at[1], at[2]));
    WEFT_ASSIGN_OR_RETURN(const Descriptor x, Vector(at[3], ExtentOfX(spec_)));
    WEFT_ASSIGN_OR_RETURN(const Descriptor y, Vector(at[4], ExtentOfY(spec_)));
    const auto call = [&](const auto& function, auto last) {
      return function(handle_, spec_.trans_a ? Operation::kTransposed : Operation::kPlain,
                      Factor(operands, 0), a.get(), x.get(), Factor(operands, 1), y.get(), type_,
                      kDefaultAlgorithm, last);
    };
    size_t bytes = 0;
    WEFT_RETURN_IF_ERROR(call(api_->workspace_bytes, &bytes));
    // The size follows from the extents, but only a matrix with addresses can be asked for it.
    if (!workspace_) {
      WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, bytes));
    }
    return call(api_->spmv, workspace_.get());
  }

 private:
  absl::StatusOr<Descriptor> Matrix(void* row_start, void* column, void* value) const {
    const IndexType index = spec_.index_dtype == DType::kI32 ? IndexType::kI32 : IndexType::kI64;
    return Create(api_->create_matrix, api_->destroy_matrix, spec_.m, spec_.n, spec_.k, row_start,
                  column, value, index, index, kIndicesFromZero, type_);
  }

  absl::StatusOr<Descriptor> Vector(void* values, int64_t count) const {
    return Create(api_->create_vector, api_->destroy_vector, count, values, type_);
  }

  const cudaDataType type_ = DataTypeOf(spec_.dtype);
  const Cusparse* api_ = nullptr;
  void* handle_ = nullptr;
  DeviceMemory workspace_;
};

// cuSPARSE trusts its matrix, and would follow a bad index into other data. A graph can't skip a
// step once the check has failed, so cuSPARSE gets a copy of the indices that is always sound.
class CheckedSpmv final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(check_, FindKernel(gpu_, "matrices", "check_csr", spec_.index_dtype));
    WEFT_ASSIGN_OR_RETURN(mend_, FindKernel(gpu_, "matrices", "mend_csr", spec_.index_dtype));
    const int64_t index_bytes = DTypeBytes(spec_.index_dtype);
    WEFT_ASSIGN_OR_RETURN(row_start_, AllocateOnDevice(gpu_, (spec_.m + 1) * index_bytes));
    WEFT_ASSIGN_OR_RETURN(column_, AllocateOnDevice(gpu_, spec_.k * index_bytes));
    product_ = spec_.k == 0 || ExtentOfX(spec_) == 0 ? EmptyProductRecorder(gpu_, step_)
                                                     : std::make_unique<Spmv>(gpu_, step_);
    return product_->Prepare();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuMemsetD8Async, DevicePointer(operands.failure), 0, sizeof(int32_t), stream));
    const CsrArguments csr{.row_start = operands.call.operands[0],
                           .column = operands.call.operands[1],
                           .rows = spec_.m,
                           .columns = spec_.n,
                           .entries = spec_.k,
                           .sound_row_start = row_start_.get(),
                           .sound_column = column_.get(),
                           .failure = operands.failure};
    WEFT_RETURN_IF_ERROR(
        Launch(check_, stream, BlocksToCover(std::max(spec_.m + 1, spec_.k)), csr));
    WEFT_RETURN_IF_ERROR(Launch(mend_, stream, 1, csr));
    Operands sound = operands;
    sound.call.operands[0] = row_start_.get();
    sound.call.operands[1] = column_.get();
    return product_->Record(stream, sound);
  }

  std::string Explain(int32_t failure) const override {
    return failure == kBadColumn ? BadColumn(spec_) : BadRowStart(spec_);
  }

 private:
  CUfunction check_ = nullptr;
  CUfunction mend_ = nullptr;
  DeviceMemory row_start_;
  DeviceMemory column_;
  std::unique_ptr<CallRecorder> product_;
};

const Routine kSpmv("spmv", Make<CheckedSpmv>);

}  // namespace
}  // namespace weft::cuda
