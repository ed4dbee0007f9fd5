// The mock driver's GPUs: their identities, their memory, and which of them reach each other.
//
//   CUDA_MOCK_PEERS    how many peers a GPU can have; without it there is no peer access
//   CUDA_MOCK_CORRUPT  a GPU whose copies from a peer change a byte
//   CUDA_MOCK_LOST     a file; while it exists, the GPU whose number is in it is lost
//   CUDA_MOCK_MIG      if set, the GPUs are instances of one GPU
//   CUDA_MOCK_TWINS    if set, a real driver's first GPU appears as two
#pragma once

#include <cuda.h>

const char* Setting(const char* name, const char* otherwise = "");
// Null without a real driver.
void* Real(const char* name, int version = CUDA_VERSION);
// 0 past the last GPU.
int CapabilityOf(int gpu);

CUdevice RealDevice(CUdevice device);
// Null for a function that is not about several GPUs.
void* FindForGpus(const char* name);

template <typename Function>
void* Erased(Function* function) {
  return reinterpret_cast<void*>(function);
}
