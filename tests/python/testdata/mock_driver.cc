// A libcuda.so.1 that its environment describes. Alone it lets a daemon start, and runs nothing.
//
//   CUDA_MOCK_REAL        a real driver's path, which then does all that isn't named below
//   CUDA_MOCK_VERSION     such as 12040
//   CUDA_MOCK_GPUS        their compute capabilities, such as "90 86"
//   CUDA_MOCK_ATTRIBUTE   the number of an attribute and its value, such as "102 0"
//   CUDA_MOCK_FAILING     a function and its result, such as "cuInit 100"
//   CUDA_MOCK_UNTIL       a file; once it exists, that function no longer fails
//   CUDA_MOCK_MISSING     a function
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace {

const char* Setting(const char* name, const char* otherwise = "") {
  const char* value = getenv(name);
  return value == nullptr ? otherwise : value;
}

// Null without a real driver.
void* Real(const char* name, int version = CUDA_VERSION) {
  const char* path = getenv("CUDA_MOCK_REAL");
  if (path == nullptr) return nullptr;
  static const auto find = reinterpret_cast<decltype(&cuGetProcAddress)>(
      dlsym(dlopen(path, RTLD_NOW), "cuGetProcAddress_v2"));
  void* function = nullptr;
  find(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return function;
}

// 0 past the last GPU.
int CapabilityOf(int ordinal) {
  char* rest = const_cast<char*>(Setting("CUDA_MOCK_GPUS", "90"));
  for (; ordinal > 0; --ordinal) strtol(rest, &rest, 10);
  return static_cast<int>(strtol(rest, nullptr, 10));
}

CUresult GetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  int changed = 0;
  if (sscanf(Setting("CUDA_MOCK_ATTRIBUTE"), "%d %d", &changed, value) == 2 &&
      changed == attribute) {
    return CUDA_SUCCESS;
  }
  if (void* real = Real("cuDeviceGetAttribute")) {
    return reinterpret_cast<decltype(&GetAttribute)>(real)(value, attribute, device);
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

int GetCount(int* count) {
  for (*count = 0; CapabilityOf(*count) != 0;) ++*count;
  return CUDA_SUCCESS;
}

int GetDevice(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

int GetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "mock %d", CapabilityOf(device));
  return CUDA_SUCCESS;
}

int GetMemory(size_t* free, size_t* total) {
  *free = *total = size_t{8} << 30;
  return CUDA_SUCCESS;
}

int GetGranularity(size_t* bytes) {
  *bytes = 2 << 20;
  return CUDA_SUCCESS;
}

template <typename Function>
void* Erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

void* Find(const char* name, int version) {
  const auto is = [&](const char* other) { return strcmp(name, other) == 0; };
  char failing[64] = {};
  sscanf(Setting("CUDA_MOCK_FAILING"), "%63s", failing);
  if (is(Setting("CUDA_MOCK_MISSING"))) return nullptr;
  if (is(failing) && access(Setting("CUDA_MOCK_UNTIL"), F_OK) != 0) return Erased(Fail);
  if (is("cuDeviceGetAttribute")) return Erased(GetAttribute);
  if (void* real = Real(name, version)) return real;
  if (is("cuDeviceGetCount")) return Erased(GetCount);
  if (is("cuDeviceGet")) return Erased(GetDevice);
  if (is("cuDeviceGetName")) return Erased(GetName);
  if (is("cuMemGetInfo")) return Erased(GetMemory);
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
