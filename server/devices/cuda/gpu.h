// A GPU, and owners for what the driver makes on it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "server/devices/cuda/driver.h"
#include "server/protocol/device_facts.h"

namespace weft::cuda {

// Holds the primary context, which CUDA's runtime and libraries use too.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(int ordinal);
  // Opens the GPU with this UUID. If it is gone or has no room for a context, each use fails.
  static std::unique_ptr<Gpu> Reopen(std::string uuid);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const std::string& uuid() const { return uuid_; }
  int ordinal() const { return ordinal_; }
  CUdevice device() const { return device_; }
  // It is null until MakeCurrent has succeeded.
  CUcontext context() const { return context_; }

  absl::Status MakeCurrent() const {
    return context_ != nullptr ? WEFT_CU(cuCtxSetCurrent, context_) : MakeContext();
  }
  absl::StatusOr<int> Attribute(CUdevice_attribute attribute) const;

 private:
  static constexpr int kLost = -1;

  Gpu() = default;
  absl::Status Identify(int ordinal);
  absl::Status MakeContext() const;

  std::string uuid_;
  int ordinal_ = kLost;
  CUdevice device_ = 0;
  mutable CUcontext context_ = nullptr;
};

// Each device's GPU. Devices on the same GPU share the object. It fails only if no GPU can be used.
absl::StatusOr<std::vector<std::shared_ptr<Gpu>>> ReopenGpus(std::span<const KnownGpu> known);

struct Destroy {
  void operator()(CUstream stream) const { LogIfFailed(WEFT_CU(cuStreamDestroy, stream)); }
  void operator()(CUevent event) const { LogIfFailed(WEFT_CU(cuEventDestroy, event)); }
  void operator()(CUgraph graph) const { LogIfFailed(WEFT_CU(cuGraphDestroy, graph)); }
  void operator()(CUgraphExec graph) const { LogIfFailed(WEFT_CU(cuGraphExecDestroy, graph)); }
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
