#include "server/devices/nvml.h"

#include <dlfcn.h>

#include <limits>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"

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

// CUDA and NVML number the GPUs differently, and the instances of a GPU under MIG share its bus.
void* DeviceOf(const cuda::Gpu& gpu) {
  std::string text = absl::BytesToHexString(gpu.uuid());
  for (const size_t at : {20, 16, 12, 8, 0}) text.insert(at, "-");
  void* device = nullptr;
  for (const char* kind : {"GPU", "MIG"}) {
    if (Call("nvmlDeviceGetHandleByUUID", (kind + text).c_str(), &device)) return device;
  }
  return nullptr;
}

}  // namespace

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
