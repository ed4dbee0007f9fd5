#include "server/devices/nvml.h"

#include <dlfcn.h>

#include <limits>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace weft {
namespace {

constexpr unsigned kMaxProcesses = 1024;

// NVML's nvmlProcessInfo_v2_t. Its functions return 0 for success.
struct ProcessInfo {
  unsigned pid;
  uint64_t used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

// Null unless the library is there and has started.
void* Find(const char* name) {
  static void* const library = []() -> void* {
    void* loaded = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (loaded == nullptr) return nullptr;
    const auto init = reinterpret_cast<int (*)()>(dlsym(loaded, "nvmlInit_v2"));
    return init != nullptr && init() == 0 ? loaded : nullptr;
  }();
  return library == nullptr ? nullptr : dlsym(library, name);
}

template <typename... Arguments>
bool Call(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(Find(name));
  return function != nullptr && function(arguments...) == 0;
}

// CUDA and NVML number the GPUs differently.
void* DeviceOf(const cuda::Gpu& gpu) {
  const std::string bus = absl::StrFormat(
      "%08x:%02x:%02x.0", gpu.Attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID).value_or(0),
      gpu.Attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID).value_or(0),
      gpu.Attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID).value_or(0));
  void* device = nullptr;
  return Call("nvmlDeviceGetHandleByPciBusId_v2", bus.c_str(), &device) ? device : nullptr;
}

}  // namespace

std::string UuidOf(const cuda::Gpu& gpu) {
  char text[96] = {};
  std::string bytes;
  const bool known =
      Call("nvmlDeviceGetUUID", DeviceOf(gpu), &text[0], unsigned{sizeof text}) &&
      absl::HexStringToBytes(absl::StrReplaceAll(text, {{"GPU", ""}, {"-", ""}}), &bytes);
  return known ? bytes : "";
}

std::map<int, uint64_t> MemoryByProcess(const cuda::Gpu& gpu) {
  std::vector<ProcessInfo> infos(kMaxProcesses);
  unsigned count = kMaxProcesses;
  if (!Call("nvmlDeviceGetComputeRunningProcesses_v3", DeviceOf(gpu), &count, infos.data()))
    return {};
  infos.resize(count);
  std::map<int, uint64_t> memory;
  for (const ProcessInfo& info : infos) {
    const bool known = info.used_bytes != std::numeric_limits<uint64_t>::max();
    if (known) memory[static_cast<int>(info.pid)] = info.used_bytes;
  }
  return memory;
}

}  // namespace weft
