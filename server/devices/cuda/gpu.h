// A GPU, and owners for what the driver makes on it.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "absl/status/statusor.h"
#include "server/devices/cuda/driver.h"

namespace weft::cuda {

// Holds the primary context, which CUDA's runtime and libraries use too.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  int ordinal() const { return ordinal_; }
  CUdevice device() const { return device_; }
  CUcontext context() const { return context_; }

  absl::Status MakeCurrent() const { return WEFT_CU(cuCtxSetCurrent, context_); }
  absl::StatusOr<int> Attribute(CUdevice_attribute attribute) const;

 private:
  Gpu(int ordinal, CUdevice device, CUcontext context)
      : ordinal_(ordinal), device_(device), context_(context) {}

  int ordinal_;
  CUdevice device_;
  CUcontext context_;
};

struct Destroy {
  void operator()(CUstream stream) const { LogIfFailed(WEFT_CU(cuStreamDestroy, stream)); }
  void operator()(CUevent event) const { LogIfFailed(WEFT_CU(cuEventDestroy, event)); }
  void operator()(CUgraph graph) const { LogIfFailed(WEFT_CU(cuGraphDestroy, graph)); }
  void operator()(CUgraphExec graph) const { LogIfFailed(WEFT_CU(cuGraphExecDestroy, graph)); }
  void operator()(CUmodule module) const { LogIfFailed(WEFT_CU(cuModuleUnload, module)); }
};
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

struct FreeOnDevice {
  void operator()(char* memory) const { LogIfFailed(WEFT_CU(cuMemFree, DevicePointer(memory))); }
};
struct FreePinned {
  void operator()(char* memory) const { LogIfFailed(WEFT_CU(cuMemFreeHost, memory)); }
};
using DeviceMemory = std::unique_ptr<char, FreeOnDevice>;
// Host memory that every GPU reaches at the same address.
using PinnedMemory = std::unique_ptr<char, FreePinned>;

// Each of these leaves the GPU current. Memory of 0 bytes is null, and pinned memory starts zeroed.
absl::StatusOr<DeviceMemory> AllocateOnDevice(const Gpu& gpu, uint64_t bytes);
absl::StatusOr<PinnedMemory> AllocatePinned(const Gpu& gpu, uint64_t bytes);
absl::StatusOr<Owned<CUstream>> MakeStream(const Gpu& gpu);
absl::StatusOr<Owned<CUevent>> MakeEvent(const Gpu& gpu);
absl::StatusOr<Owned<CUgraph>> MakeGraph(const Gpu& gpu);

// Instantiates the graph on the current GPU.
absl::StatusOr<Owned<CUgraphExec>> Instantiate(CUgraph graph, uint64_t flags = 0);

}  // namespace weft::cuda
