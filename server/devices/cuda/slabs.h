// Device slabs, from the virtual-memory API, and pinned host memory.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

absl::StatusOr<uint64_t> SlabGranularity(const Gpu& gpu);
// The memory lives as long as the descriptor or a mapping does. It is not zeroed.
absl::StatusOr<UniqueFd> CreateSlab(const Gpu& gpu, uint64_t bytes);

// A device slab, mapped into this process for as long as this object lives.
class DeviceMapping {
 public:
  // Only `owner` can reach the mapping at first.
  static absl::StatusOr<std::unique_ptr<DeviceMapping>> Map(int slab, uint64_t bytes,
                                                            const Gpu& owner);
  DeviceMapping(const DeviceMapping&) = delete;
  DeviceMapping& operator=(const DeviceMapping&) = delete;
  ~DeviceMapping();

  char* data() const { return reinterpret_cast<char*>(address_); }
  absl::Status AllowAccess(const Gpu& gpu) const;

 private:
  DeviceMapping(CUdeviceptr address, uint64_t bytes) : address_(address), bytes_(bytes) {}

  CUdeviceptr address_;
  uint64_t bytes_;
  bool mapped_ = false;
};

struct Unpin {
  void operator()(char* memory) const { LogIfFailed(WEFT_CU(cuMemHostUnregister, memory)); }
};
using Pin = std::unique_ptr<char, Unpin>;

// Lets every GPU reach host memory, at its own address.
absl::StatusOr<Pin> PinMemory(const Gpu& gpu, char* memory, uint64_t bytes);

}  // namespace weft::cuda
