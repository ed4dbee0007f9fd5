// fft and ifft, by cuFFT.

#include <cstdint>
#include <memory>
#include <tuple>

#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/library.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

enum class Type : int { kC64 = 0x29, kC128 = 0x69 };
enum class Direction : int { kForward = -1, kInverse = 1 };

struct Cufft {
  using Execute = Function<int, void*, void*, Direction>;

  Library library{"cuFFT", "libcufft.so.12"};
  Function<int*> create{library, "cufftCreate"};
  Function<int> destroy{library, "cufftDestroy"};
  Function<int, int> set_auto_allocation{library, "cufftSetAutoAllocation"};
  Function<int, int, int64_t*, int64_t*, int64_t, int64_t, int64_t*, int64_t, int64_t, Type,
           int64_t, size_t*>
      make_plan{library, "cufftMakePlanMany64"};
  Function<int, void*> set_work_area{library, "cufftSetWorkArea"};
  Function<int, CUstream> set_stream{library, "cufftSetStream"};
  Execute execute_c64{library, "cufftExecC2C"};
  Execute execute_c128{library, "cufftExecZ2Z"};
};

// cuFFT's plan for one size, without its workspace.
struct Transform {
  Transform(const Cufft& api, int handle) : api(api), handle(handle) {}
  Transform(const Transform&) = delete;
  Transform& operator=(const Transform&) = delete;
  ~Transform() { LogIfFailed(api.destroy(handle)); }

  const Cufft& api;
  const int handle;
  size_t workspace_bytes = 0;
};

// A cuFFT plan takes milliseconds to make, so steps of the same size share one.
absl::StatusOr<std::shared_ptr<const Transform>> TransformFor(const Gpu& gpu,
                                                              const CallSpec& spec) {
  using Key = std::tuple<CUcontext, DType, int64_t, int64_t>;
  static auto& in_use = *new absl::flat_hash_map<Key, std::weak_ptr<const Transform>>;
  absl::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  const Key key(gpu.context(), spec.dtype, spec.m, spec.n);
  if (const auto found = in_use.find(key); found != in_use.end()) return found->second.lock();

  WEFT_ASSIGN_OR_RETURN(const Cufft* api, Load<Cufft>());
  int handle = 0;
  WEFT_RETURN_IF_ERROR(api->create(&handle));
  auto transform = std::make_shared<Transform>(*api, handle);
  WEFT_RETURN_IF_ERROR(api->set_auto_allocation(handle, 0));
  int64_t n = spec.n;
  WEFT_RETURN_IF_ERROR(api->make_plan(handle, 1, &n, nullptr, 1, n, nullptr, 1, n,
                                      spec.dtype == DType::kC64 ? Type::kC64 : Type::kC128, spec.m,
                                      &transform->workspace_bytes));
  in_use[key] = transform;
  return transform;
}

class Fft final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(transform_, TransformFor(gpu_, spec_));
    WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, transform_->workspace_bytes));
    WEFT_ASSIGN_OR_RETURN(scale_,
                          FindKernel(gpu_, "matrices", "scale", c64_ ? DType::kF32 : DType::kF64));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    const Cufft& api = transform_->api;
    const int handle = transform_->handle;
    const bool forward = spec_.routine == Routine::kFft;
    void* y = operands.call.operands[1];
    WEFT_RETURN_IF_ERROR(api.set_stream(handle, stream));
    if (workspace_) WEFT_RETURN_IF_ERROR(api.set_work_area(handle, workspace_.get()));
    WEFT_RETURN_IF_ERROR((c64_ ? api.execute_c64 : api.execute_c128)(
        handle, operands.call.operands[0], y, forward ? Direction::kForward : Direction::kInverse));
    if (forward) return absl::OkStatus();
    const ScaleArguments scale{
        .values = y, .count = 2 * spec_.m * spec_.n, .factor = 1.0 / spec_.n};
    return Launch(scale_, stream, BlocksToCover(scale.count), scale);
  }

 private:
  const bool c64_ = spec_.dtype == DType::kC64;
  std::shared_ptr<const Transform> transform_;
  DeviceMemory workspace_;
  CUfunction scale_ = nullptr;
};

}  // namespace

std::unique_ptr<CallRecorder> FftRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<Fft>(gpu, step);
}

}  // namespace weft::cuda
