#include "server/devices/gpu_choice.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "core/graph/place.h"
#include "server/devices/cuda/driver.h"

namespace weft {
namespace {

struct Capability {
  int major = 0;
  int minor = 0;
  auto operator<=>(const Capability&) const = default;
  std::string Name() const { return absl::StrCat("compute capability ", major, ".", minor); }
};

// The back end's own kernels are compiled to PTX for this compute capability.
constexpr Capability kOldest = {7, 5};

// Required features: data must outlive a worker, and jobs name host memory by its address.
constexpr std::pair<CUdevice_attribute, const char*> kNeeded[] = {
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, "has no unified addressing"},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, "has no virtual memory management"},
    {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
     "can't export its memory as file descriptors"},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, "can't pin host memory"},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
     "can't reach host memory by the host's addresses"},
};

absl::StatusOr<int> AttributeOf(int ordinal, CUdevice_attribute attribute) {
  CUdevice device = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGet, &device, ordinal));
  int value = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetAttribute, &value, attribute, device));
  return value;
}

template <typename... Words>
absl::Status Unfit(int ordinal, const Words&... words) {
  return absl::FailedPreconditionError(absl::StrCat("cuda:", ordinal, " ", words...));
}

// The GPUs that one daemon can use together.
class Choice {
 public:
  const std::vector<int>& ordinals() const { return ordinals_; }

  absl::Status Add(int ordinal) {
    Capability own;
    WEFT_ASSIGN_OR_RETURN(own.major,
                          AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    WEFT_ASSIGN_OR_RETURN(own.minor,
                          AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    if (own < kOldest)
      return Unfit(ordinal, "has ", own.Name(), ", and Weft needs ", kOldest.Name());
    for (const auto& [attribute, lack] : kNeeded) {
      WEFT_ASSIGN_OR_RETURN(const int present, AttributeOf(ordinal, attribute));
      if (!present) return Unfit(ordinal, lack);
    }
    WEFT_ASSIGN_OR_RETURN(const int mode, AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
    if (mode != CU_COMPUTEMODE_DEFAULT) {
      return Unfit(ordinal,
                   "is in a compute mode that admits at most one process, and Weft has several\n"
                   "  ask its administrator for nvidia-smi --compute-mode=DEFAULT");
    }
    if (ordinals_.empty()) first_ = own;
    // Kernels are compiled for the first GPU, so the others must be able to run its code.
    if (own.major != first_.major || own < first_) {
      return Unfit(ordinal, "has ", own.Name(), ", and can't run the code of cuda:", ordinals_[0],
                   ", which has ", first_.Name(), "\n  ",
                   own.major == first_.major ? "list the oldest GPU first in --devices"
                                             : "run a daemon for each kind of GPU, with --devices");
    }
    ordinals_.push_back(ordinal);
    return absl::OkStatus();
  }

 private:
  std::vector<int> ordinals_;
  Capability first_;
};

absl::StatusOr<std::vector<int>> AllThatServe(int count) {
  Choice choice;
  absl::Status first_refusal;
  for (int ordinal = 0; ordinal < count && choice.ordinals().size() < kMaxDevices; ++ordinal) {
    const absl::Status status = choice.Add(ordinal);
    // Fail on a transient error, or the GPU would be left out for as long as the daemon runs.
    if (cuda::IsTransient(status)) return status;
    if (!status.ok() && count > 1) spdlog::warn("left out: {}", status.message());
    first_refusal.Update(status);
  }
  if (choice.ordinals().empty()) return first_refusal;
  return choice.ordinals();
}

}  // namespace

absl::StatusOr<std::vector<int>> ChooseGpus(std::span<const int> asked) {
  WEFT_RETURN_IF_ERROR(cuda::LoadDriver());
  int count = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetCount, &count));
  if (count == 0) return absl::NotFoundError("the driver finds no GPU");
  if (asked.empty()) return AllThatServe(count);
  Choice choice;
  for (const int ordinal : asked) {
    if (ordinal >= count) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--devices names cuda:", ordinal, ", but this machine's last GPU is cuda:", count - 1));
    }
    WEFT_RETURN_IF_ERROR(choice.Add(ordinal));
  }
  return choice.ordinals();
}

}  // namespace weft
