// A libcuda.so.1 that its environment describes. Alone it lets a daemon start, and runs nothing.
//
//   CUDA_MOCK_REAL        a real driver's path, which then does all that isn't named below
//   CUDA_MOCK_VERSION     such as 12040
//   CUDA_MOCK_GPUS        their compute capabilities, such as "90 86"
//   CUDA_MOCK_ATTRIBUTE   the number of an attribute and its value, such as "102 0"
//   CUDA_MOCK_FAILING     a function and its result, such as "cuInit 100"
//   CUDA_MOCK_UNTIL       a file; once it exists, that function no longer fails
//   CUDA_MOCK_MISSING     a function
//
// mock_gpus.h adds what sets several GPUs apart.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock_gpus.h"

const char* Setting(const char* name, const char* otherwise) {
  const char* value = getenv(name);
  return value == nullptr ? otherwise : value;
}

void* Real(const char* name, int version) {
  const char* path = getenv("CUDA_MOCK_REAL");
  if (path == nullptr) return nullptr;
  static const auto find = reinterpret_cast<decltype(&cuGetProcAddress)>(
      dlsym(dlopen(path, RTLD_NOW), "cuGetProcAddress_v2"));
  void* function = nullptr;
  find(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return function;
}

int CapabilityOf(int ordinal) {
  char* rest = const_cast<char*>(Setting("CUDA_MOCK_GPUS", "90"));
  for (; ordinal > 0; --ordinal) strtol(rest, &rest, 10);
  return static_cast<int>(strtol(rest, nullptr, 10));
}

namespace {

CUresult GetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  int changed = 0;
  if (sscanf(Setting("CUDA_MOCK_ATTRIBUTE"), "%d %d", &changed, value) == 2 &&
      changed == attribute) {
    return CUDA_SUCCESS;
  }
  if (void* real = Real("cuDeviceGetAttribute")) {
    return reinterpret_cast<decltype(&GetAttribute)>(real)(value, attribute, RealDevice(device));
  }
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? CapabilityOf(device) / 10
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CapabilityOf(device) % 10
                                                                       : 1;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) *value = CU_COMPUTEMODE_DEFAULT;
  return CUDA_SUCCESS;
}

int Fail() {
  fputs("the mock driver fails a call\n", stderr);
  return atoi(strchr(Setting("CUDA_MOCK_FAILING"), ' '));
}

int Succeed() { return CUDA_SUCCESS; }
int KnowNoError() { return CUDA_ERROR_INVALID_VALUE; }

int GetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "mock %d", CapabilityOf(device));
  return CUDA_SUCCESS;
}

int GetGranularity(size_t* bytes) {
  *bytes = 2 << 20;
  return CUDA_SUCCESS;
}

void* Find(const char* name, int version) {
  const auto is = [&](const char* other) { return strcmp(name, other) == 0; };
  char failing[64] = {};
  sscanf(Setting("CUDA_MOCK_FAILING"), "%63s", failing);
  if (is(Setting("CUDA_MOCK_MISSING"))) return nullptr;
  if (is(failing) && access(Setting("CUDA_MOCK_UNTIL"), F_OK) != 0) return Erased(Fail);
  if (is("cuDeviceGetAttribute")) return Erased(GetAttribute);
  if (void* own = FindForGpus(name)) return own;
  if (void* real = Real(name, version)) return real;
  if (is("cuDeviceGetName")) return Erased(GetName);
  if (is("cuMemGetAllocationGranularity")) return Erased(GetGranularity);
  return is("cuGetErrorName") ? Erased(KnowNoError) : Erased(Succeed);
}

}  // namespace

// The header gives these C linkage, and the second its _v2.
CUresult cuDriverGetVersion(int* version) {
  *version = atoi(Setting("CUDA_MOCK_VERSION", "13000"));
  return *version == 0 ? CUDA_ERROR_STUB_LIBRARY : CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
  *function = Find(name, version);
  return CUDA_SUCCESS;
}
