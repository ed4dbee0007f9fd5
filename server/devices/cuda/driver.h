// The CUDA driver, loaded at run time so that every program starts on a machine without one.
#pragma once

#include <cuda.h>

#include "absl/status/status.h"

// clang-format off
#define WEFT_DRIVER_FUNCTIONS(X)                                                                 \
  X(cuCtxSetCurrent) X(cuDeviceCanAccessPeer) X(cuDeviceGet) X(cuDeviceGetAttribute)             \
  X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDevicePrimaryCtxRelease)                            \
  X(cuDevicePrimaryCtxRetain) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord)                \
  X(cuFuncGetAttribute) X(cuFuncGetParamInfo) X(cuFuncSetAttribute) X(cuGetErrorName)            \
  X(cuGetErrorString) X(cuGraphAddNode) X(cuGraphConditionalHandleCreate) X(cuGraphCreate)       \
  X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuGraphExecNodeSetParams) X(cuGraphGetNodes)         \
  X(cuGraphInstantiateWithParams) X(cuGraphKernelNodeSetAttribute) X(cuGraphLaunch)              \
  X(cuGraphNodeGetType) X(cuGraphUpload) X(cuInit) X(cuLaunchKernel) X(cuMemAddressFree)         \
  X(cuMemAddressReserve) X(cuMemAlloc) X(cuMemCreate) X(cuMemExportToShareableHandle)            \
  X(cuMemFree) X(cuMemFreeHost) X(cuMemGetAllocationGranularity) X(cuMemGetInfo)                 \
  X(cuMemHostAlloc) X(cuMemHostRegister) X(cuMemHostUnregister)                                  \
  X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemRelease) X(cuMemSetAccess) X(cuMemUnmap)  \
  X(cuMemcpyAsync) X(cuMemcpyHtoDAsync) X(cuMemsetD8Async) X(cuModuleGetFunction)                \
  X(cuModuleGetGlobal) X(cuModuleLoadData) X(cuModuleLoadDataEx) X(cuModuleUnload)               \
  X(cuOccupancyMaxPotentialClusterSize) X(cuMemsetD32Async)                                      \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuStreamBeginCapture) X(cuStreamCreate)       \
  X(cuStreamGetCaptureInfo) X(cuStreamUpdateCaptureDependencies)                                 \
  X(cuThreadExchangeStreamCaptureMode) X(cuEventElapsedTime) X(cuEventQuery)                     \
  X(cuStreamDestroy) X(cuStreamEndCapture) X(cuStreamQuery) X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent) X(cuStreamWriteValue32) X(cuCtxGetStreamPriorityRange)                    \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuDeviceGetUuid)
// clang-format on

namespace weft::cuda {

struct Driver {
#define WEFT_DECLARE(name) decltype(&::name) name = nullptr;
  WEFT_DRIVER_FUNCTIONS(WEFT_DECLARE)
#undef WEFT_DECLARE
};

// Loads and initialises the driver, once. NOT_FOUND means that there is no driver or no GPU.
absl::Status LoadDriver();
// Call this only after LoadDriver has succeeded.
const Driver& driver();

// ABORTED for a fault that poisons the process, RESOURCE_EXHAUSTED for a lack of memory.
absl::Status ToStatus(CUresult result, const char* call);

// Whether a GPU that couldn't be opened with this error may well be usable a little later.
bool IsTransient(const absl::Status& status);

// For destructors, which can't return an error.
void LogIfFailed(const absl::Status& status);

inline CUdeviceptr DevicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace weft::cuda

// WEFT_CU(cuStreamQuery, stream) is the call's absl::Status.
#define WEFT_CU(name, ...) ::weft::cuda::ToStatus(::weft::cuda::driver().name(__VA_ARGS__), #name)
