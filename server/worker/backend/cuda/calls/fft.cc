// Fourier transforms, by cuFFT.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/library.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// These are for single precision. Those for double precision have kDouble added.
enum class Type : int { kComplex = 0x29, kFromReal = 0x2a, kToReal = 0x2c };
constexpr int kDouble = 0x40;
enum class Direction : int { kForward = -1, kInverse = 1 };
constexpr size_t kMaxRankOfAPlan = 3;

struct Cufft {
  Library library{"cuFFT", "libcufft.so.12"};
  Function<int*> create{library, "cufftCreate"};
  Function<int> destroy{library, "cufftDestroy"};
  Function<int, int> set_auto_allocation{library, "cufftSetAutoAllocation"};
  Function<int, int, int64_t*, int64_t*, int64_t, int64_t, int64_t*, int64_t, int64_t, int, int64_t,
           size_t*>
      make_plan{library, "cufftMakePlanMany64"};
  Function<int, void*> set_work_area{library, "cufftSetWorkArea"};
  Function<int, CUstream> set_stream{library, "cufftSetStream"};
  Function<int, const void*, void*, Direction> execute{library, "cufftXtExec"};
};

// Transforms of adjacent axes, whose elements are `stride` apart.
struct Batch {
  int type = 0;
  Extents lengths;
  int64_t count = 1;
  int64_t stride = 1;
  int64_t distance = 1;  // From one transform to the next. It counts only with a stride.

  auto Key() const { return std::tuple(type, lengths, count, stride, distance); }
};

// cuFFT's plan for one batch, without its workspace.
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
absl::StatusOr<std::shared_ptr<const Transform>> TransformFor(const Gpu& gpu, Batch batch) {
  using Key = std::pair<CUcontext, decltype(batch.Key())>;
  static auto& in_use = *new absl::flat_hash_map<Key, std::weak_ptr<const Transform>>;
  absl::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  const Key key(gpu.context(), batch.Key());
  if (const auto found = in_use.find(key); found != in_use.end()) return found->second.lock();

  WEFT_ASSIGN_OR_RETURN(const Cufft* api, Load<Cufft>());
  int handle = 0;
  WEFT_RETURN_IF_ERROR(api->create(&handle));
  auto transform = std::make_shared<Transform>(*api, handle);
  WEFT_RETURN_IF_ERROR(api->set_auto_allocation(handle, 0));
  int64_t* const embedding = batch.stride == 1 ? nullptr : batch.lengths.data();
  WEFT_RETURN_IF_ERROR(api->make_plan(handle, batch.lengths.size(), batch.lengths.data(), embedding,
                                      batch.stride, batch.distance, embedding, batch.stride,
                                      batch.distance, batch.type, batch.count,
                                      &transform->workspace_bytes));
  in_use[key] = transform;
  return transform;
}

class Fft final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    size_t workspace_bytes = 0;
    for (size_t end = shape_.size(); end > 0;) {
      size_t begin = end;
      while (begin > 0 && end - begin < kMaxRankOfAPlan && (spec_.axes >> (begin - 1) & 1) != 0)
        --begin;
      if (begin < end) {
        WEFT_RETURN_IF_ERROR(AddStage(begin, end));
        workspace_bytes = std::max(workspace_bytes, stages_.back().transform->workspace_bytes);
      }
      end = std::min(begin, end - 1);
    }
    // The real stage must come last. It overwrites its input, so all work on a copy.
    if (to_real_) std::ranges::reverse(stages_);
    WEFT_ASSIGN_OR_RETURN(
        copy_,
        AllocateOnDevice(gpu_, to_real_ ? ElementCount(shape_) * DTypeBytes(spec_.dtype) : 0));
    WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, workspace_bytes));
    WEFT_ASSIGN_OR_RETURN(scale_, FindKernel(gpu_, "matrices", "scale_spectrum", spec_.dtype));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    auto* from = static_cast<char*>(operands.call.operands[0]);
    auto* const y = static_cast<char*>(operands.call.operands[1]);
    SpectrumArguments scale = {y, y, ElementCount(shape_), 1.0 / size_};
    if (to_real_) {
      scale = {from,
               copy_.get(),
               scale.count,
               scale.factor,
               static_cast<int>(shape_.size()),
               lengths_.back(),
               {},
               spec_.axes};
      std::ranges::copy(shape_, scale.shape);
      WEFT_RETURN_IF_ERROR(Launch(scale_, stream, BlocksToScale(), scale));
      from = copy_.get();
    }
    for (const Stage& stage : stages_) {
      char* const to = to_real_ && &stage != &stages_.back() ? from : y;
      const Cufft& api = stage.transform->api;
      const int handle = stage.transform->handle;
      WEFT_RETURN_IF_ERROR(api.set_stream(handle, stream));
      if (workspace_) WEFT_RETURN_IF_ERROR(api.set_work_area(handle, workspace_.get()));
      for (int64_t launch = 0; launch < stage.launches; ++launch) {
        const int64_t offset = launch * stage.elements_apart * DTypeBytes(spec_.dtype);
        WEFT_RETURN_IF_ERROR(api.execute(handle, from + offset, to + offset,
                                         is_inverse_ ? Direction::kInverse : Direction::kForward));
      }
      from = to;
    }
    return is_inverse_ && !to_real_ ? Launch(scale_, stream, BlocksToScale(), scale)
                                    : absl::OkStatus();
  }

 private:
  struct Stage {
    std::shared_ptr<const Transform> transform;
    int64_t launches = 1;
    int64_t elements_apart = 0;
  };

  int64_t BlocksToScale() const {
    constexpr int64_t kFillsAGpu = 2048;
    return std::min(BlocksToCover(ElementCount(shape_)), kFillsAGpu);
  }

  // A batch steps in only one direction, so each position in the other takes a launch.
  absl::Status AddStage(size_t begin, size_t end) {
    const bool is_real = end == shape_.size() && (from_real_ || to_real_);
    const Type type = !is_real ? Type::kComplex : from_real_ ? Type::kFromReal : Type::kToReal;
    const int64_t outer = ElementCount({shape_.begin(), shape_.begin() + begin});
    const int64_t inner = ElementCount({shape_.begin() + end, shape_.end()});
    Batch batch = {Number(type) + (spec_.dtype == DType::kC128 ? kDouble : 0),
                   {lengths_.begin() + begin, lengths_.begin() + end},
                   outer,
                   inner};
    const int64_t whole = ElementCount(batch.lengths) * inner;
    size_ *= ElementCount(batch.lengths);
    Stage stage = {.launches = inner, .elements_apart = 1};
    batch.distance = whole;
    if (inner > outer) {
      std::tie(batch.count, batch.distance) = std::pair(inner, 1);
      stage = {.launches = outer, .elements_apart = whole};
    }
    WEFT_ASSIGN_OR_RETURN(stage.transform, TransformFor(gpu_, std::move(batch)));
    stages_.push_back(std::move(stage));
    return absl::OkStatus();
  }

  const bool from_real_ = spec_.name == "rfft";
  const bool to_real_ = spec_.name == "irfft";
  const bool is_inverse_ = spec_.name[0] == 'i';
  const Extents shape_ = step_.operands[from_real_ ? 1 : 0].shape;    // Of the complex side.
  const Extents lengths_ = step_.operands[from_real_ ? 0 : 1].shape;  // Of the other.
  double size_ = 1;
  std::vector<Stage> stages_;
  DeviceMemory copy_;
  DeviceMemory workspace_;
  CUfunction scale_ = nullptr;
};

const Routine kRoutines[] = {
    {"fft", Make<Fft>}, {"ifft", Make<Fft>}, {"rfft", Make<Fft>}, {"irfft", Make<Fft>}};

}  // namespace
}  // namespace weft::cuda
