#include "server/devices/cuda/gpu.h"

#include <algorithm>
#include <cstring>

#include "core/graph/error.h"

namespace weft::cuda {
namespace {

absl::Status Lost() { return absl::FailedPreconditionError("the driver no longer finds the GPU"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(int ordinal) {
  WEFT_RETURN_IF_ERROR(LoadDriver());
  std::unique_ptr<Gpu> gpu(new Gpu);
  WEFT_RETURN_IF_ERROR(gpu->Identify(ordinal));
  WEFT_RETURN_IF_ERROR(gpu->MakeCurrent());
  return gpu;
}

std::unique_ptr<Gpu> Gpu::Reopen(std::string uuid) {
  std::unique_ptr<Gpu> gpu(new Gpu);
  int count = 0;
  LogIfFailed(WEFT_CU(cuDeviceGetCount, &count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (gpu->Identify(ordinal).ok() && gpu->uuid_ == uuid) return gpu;
  }
  gpu->uuid_ = std::move(uuid);
  gpu->ordinal_ = kLost;
  return gpu;
}

Gpu::~Gpu() {
  if (context_ != nullptr) LogIfFailed(WEFT_CU(cuDevicePrimaryCtxRelease, device_));
}

absl::Status Gpu::Identify(int ordinal) {
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGet, &device_, ordinal));
  CUuuid uuid = {};
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetUuid, &uuid, device_));
  uuid_.assign(uuid.bytes, sizeof uuid.bytes);
  ordinal_ = ordinal;
  return absl::OkStatus();
}

absl::Status Gpu::MakeContext() const {
  if (ordinal_ == kLost) return Lost();
  CUcontext context = nullptr;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDevicePrimaryCtxRetain, &context, device_));
  context_ = context;
  return WEFT_CU(cuCtxSetCurrent, context_);
}

absl::StatusOr<int> Gpu::Attribute(CUdevice_attribute attribute) const {
  if (ordinal_ == kLost) return Lost();
  int value = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetAttribute, &value, attribute, device_));
  return value;
}

absl::StatusOr<std::vector<std::shared_ptr<Gpu>>> ReopenGpus(std::span<const KnownGpu> known) {
  WEFT_RETURN_IF_ERROR(LoadDriver());
  std::vector<std::shared_ptr<Gpu>> gpus;
  absl::Status first_failure;
  for (const KnownGpu& one : known) {
    const auto same = std::ranges::find(gpus, one.uuid, &Gpu::uuid);
    gpus.push_back(same != gpus.end() ? *same : Gpu::Reopen(one.uuid));
    first_failure.Update(gpus.back()->MakeCurrent());
  }
  if (std::ranges::none_of(gpus, &Gpu::context)) return first_failure;
  return gpus;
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
