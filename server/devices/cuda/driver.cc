#include "server/devices/cuda/driver.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft::cuda {
namespace {

Driver loaded;

constexpr std::string_view kTransientPayload = "weft/cuda-transient";

absl::Status CheckVersion(void* library) {
  const auto get =
      reinterpret_cast<decltype(&cuDriverGetVersion)>(dlsym(library, "cuDriverGetVersion"));
  int version = 0;
  if (get == nullptr || get(&version) == CUDA_ERROR_STUB_LIBRARY) {
    return absl::NotFoundError("there is no NVIDIA driver (libcuda.so.1 is only a stub)");
  }
  if (version >= CUDA_VERSION) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver is for CUDA ", version / 1000, ".", version % 1000 / 10,
                   ", which is too old\n  install one for CUDA ", CUDA_VERSION / 1000, ".",
                   CUDA_VERSION % 1000 / 10, " or later"));
}

absl::Status Lacks(const char* function) {
  return absl::FailedPreconditionError(absl::StrCat("the NVIDIA driver has no ", function));
}

absl::Status Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    return absl::NotFoundError(absl::StrCat("there is no NVIDIA driver (", dlerror(), ")"));
  }
  if (absl::Status status = CheckVersion(library); !status.ok()) return status;
  const auto find =
      reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(library, "cuGetProcAddress_v2"));
  if (find == nullptr) return Lacks("cuGetProcAddress");
#define WEFT_FIND(name)                                                 \
  if (find(#name, reinterpret_cast<void**>(&loaded.name), CUDA_VERSION, \
           CU_GET_PROC_ADDRESS_DEFAULT, nullptr) != CUDA_SUCCESS ||     \
      loaded.name == nullptr) {                                         \
    return Lacks(#name);                                                \
  }
  WEFT_DRIVER_FUNCTIONS(WEFT_FIND)
#undef WEFT_FIND
  const CUresult result = loaded.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) return absl::NotFoundError("the driver finds no GPU");
  return ToStatus(result, "cuInit");
}

// After a kernel fault or a device fault, only a new process can use the GPU.
constexpr CUresult kKernelFaults[] = {CUDA_ERROR_ASSERT,
                                      CUDA_ERROR_CONTAINED,
                                      CUDA_ERROR_HARDWARE_STACK_ERROR,
                                      CUDA_ERROR_ILLEGAL_ADDRESS,
                                      CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                      CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                      CUDA_ERROR_INVALID_PC,
                                      CUDA_ERROR_LAUNCH_FAILED,
                                      CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_MISALIGNED_ADDRESS,
                                      CUDA_ERROR_TENSOR_MEMORY_LEAK};
constexpr CUresult kDeviceFaults[] = {CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE,
                                      CUDA_ERROR_EXTERNAL_DEVICE, CUDA_ERROR_MPS_CLIENT_TERMINATED};

constexpr CUresult kTransientErrors[] = {
    CUDA_ERROR_SYSTEM_NOT_READY,  // Fabric Manager isn't up.
    CUDA_ERROR_NOT_INITIALIZED,   // This and the next two come while the kernel's modules load.
    CUDA_ERROR_OPERATING_SYSTEM,
    CUDA_ERROR_UNKNOWN,
    CUDA_ERROR_DEVICE_UNAVAILABLE,
    CUDA_ERROR_OUT_OF_MEMORY,  // An earlier daemon's processes may still be ending.
    CUDA_ERROR_MPS_CONNECTION_FAILED,
    CUDA_ERROR_MPS_SERVER_NOT_READY,
    CUDA_ERROR_TIMEOUT};

}  // namespace

absl::Status LoadDriver() {
  static const absl::Status& status = *new absl::Status(Load());
  return status;
}

const Driver& driver() { return loaded; }

absl::Status ToStatus(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* text = nullptr;
  const bool known = loaded.cuGetErrorName(result, &name) == CUDA_SUCCESS &&
                     loaded.cuGetErrorString(result, &text) == CUDA_SUCCESS;
  const std::string error =
      known ? absl::StrCat(text, " (", name, ")") : absl::StrCat("CUDA error ", result);
  // A fault belongs to a kernel, and not to the call that happens to hear of it.
  if (std::ranges::contains(kKernelFaults, result))
    return absl::AbortedError(absl::StrCat("a kernel faulted: ", error));
  if (std::ranges::contains(kDeviceFaults, result))
    return absl::AbortedError(absl::StrCat("the GPU failed: ", error));
  absl::Status status(result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                                         : absl::StatusCode::kInternal,
                      absl::StrCat(call, " failed: ", error));
  if (std::ranges::contains(kTransientErrors, result)) status.SetPayload(kTransientPayload, {});
  return status;
}

bool IsTransient(const absl::Status& status) {
  return status.GetPayload(kTransientPayload).has_value();
}

void LogIfFailed(const absl::Status& status) {
  if (!status.ok()) spdlog::warn("{}", status.message());
}

}  // namespace weft::cuda
