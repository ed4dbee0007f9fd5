#include "server/devices/cuda/gpu.h"

#include <cstring>

#include "core/graph/error.h"

namespace weft::cuda {

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(int ordinal) {
  WEFT_RETURN_IF_ERROR(LoadDriver());
  CUdevice device = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGet, &device, ordinal));
  CUcontext context = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDevicePrimaryCtxRetain, &context, device));
  return std::unique_ptr<Gpu>(new Gpu(ordinal, device, context));
}

Gpu::~Gpu() { LogIfFailed(WEFT_CU(cuDevicePrimaryCtxRelease, device_)); }

absl::StatusOr<int> Gpu::Attribute(CUdevice_attribute attribute) const {
  int value = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetAttribute, &value, attribute, device_));
  return value;
}

absl::StatusOr<DeviceMemory> AllocateOnDevice(const Gpu& gpu, uint64_t bytes) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  CUdeviceptr memory = 0;
  if (bytes > 0) WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemAlloc, &memory, bytes));
  return DeviceMemory(reinterpret_cast<char*>(memory));
}

absl::StatusOr<PinnedMemory> AllocatePinned(const Gpu& gpu, uint64_t bytes) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  if (bytes == 0) return PinnedMemory();
  void* memory = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemHostAlloc, &memory, bytes,
                               CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  return PinnedMemory(static_cast<char*>(std::memset(memory, 0, bytes)));
}

absl::StatusOr<Owned<CUstream>> MakeStream(const Gpu& gpu) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  CUstream stream = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return Owned<CUstream>(stream);
}

absl::StatusOr<Owned<CUevent>> MakeEvent(const Gpu& gpu) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  CUevent event = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  return Owned<CUevent>(event);
}

absl::StatusOr<Owned<CUgraph>> MakeGraph(const Gpu& gpu) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  CUgraph graph = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphCreate, &graph, 0));
  return Owned<CUgraph>(graph);
}

absl::StatusOr<Owned<CUgraphExec>> Instantiate(CUgraph graph, uint64_t flags) {
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {.flags = flags};
  CUgraphExec executable = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuGraphInstantiateWithParams, &executable, graph, &parameters));
  return Owned<CUgraphExec>(executable);
}

}  // namespace weft::cuda
