#include "mock_gpus.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace {

bool IsSet(const char* name) { return *Setting(name) != 0; }
int NumberIn(const char* name, const char* otherwise) { return std::stoi(Setting(name, otherwise)); }

// Returns -1 if none is.
int LostGpu() {
  std::ifstream file(Setting("CUDA_MOCK_LOST"));
  int gpu = 0;
  return file >> gpu ? gpu : -1;
}

// The GPU of each ordinal. A process keeps the numbering that it began with.
const std::vector<int>& Visible() {
  static const std::vector<int> visible = [] {
    std::vector<int> gpus;
    for (int gpu = 0; CapabilityOf(gpu) != 0; ++gpu) {
      if (gpu != LostGpu()) gpus.push_back(gpu);
    }
    return gpus;
  }();
  return visible;
}

int GetCount(int* count) {
  *count = static_cast<int>(Visible().size());
  return CUDA_SUCCESS;
}

int GetDevice(CUdevice* device, int ordinal) {
  *device = Visible().at(ordinal);
  return CUDA_SUCCESS;
}

int GetUuid(CUuuid* uuid, CUdevice device) {
  memset(uuid->bytes, 0xa0 + device, sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

int CanAccessPeer(int* reaches, CUdevice, CUdevice) {
  *reaches = IsSet("CUDA_MOCK_PEERS");
  return CUDA_SUCCESS;
}

// Without a real driver, a context is its GPU's number plus one, and memory is the host's.
namespace alone {

struct Slab {
  size_t bytes = 0;
  std::vector<int> reached_by;  // The owner comes first.
};
thread_local intptr_t current = -1;
std::map<CUdeviceptr, Slab, std::greater<>> slabs;
std::map<int, std::set<int>> peers;

int Retain(intptr_t* context, CUdevice device) {
  *context = device + 1;
  return device == LostGpu() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

int SetCurrent(intptr_t context) {
  current = context - 1;
  return CUDA_SUCCESS;
}

int GetMemory(size_t* free, size_t* total) {
  *free = *total = (size_t{8} + current) << 30;
  return current == LostGpu() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

int Allocate(void** memory, size_t bytes) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return CUDA_SUCCESS;
}

int Export(int* fd) {
  *fd = memfd_create("slab", MFD_CLOEXEC);
  return CUDA_SUCCESS;
}

int Map(CUdeviceptr address, size_t bytes) {
  slabs[address] = {bytes};
  return CUDA_SUCCESS;
}

int SetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc* access) {
  std::vector<int>& reached_by = slabs.at(address).reached_by;
  const int gpu = Visible().at(access->location.id);
  if (!reached_by.empty() && !peers[gpu].contains(reached_by[0])) {
    const size_t limit = NumberIn("CUDA_MOCK_PEERS", "0");
    if (peers[gpu].size() >= limit || peers[reached_by[0]].size() >= limit)
      return CUDA_ERROR_TOO_MANY_PEERS;
    peers[gpu].insert(reached_by[0]);
    peers[reached_by[0]].insert(gpu);
  }
  reached_by.push_back(gpu);
  return CUDA_SUCCESS;
}

int Set(void* to, unsigned char value, size_t bytes) {
  memset(to, value, bytes);
  return CUDA_SUCCESS;
}

int Copy(char* to, char* from, size_t bytes) {
  bool between_peers = false;
  for (const char* side : {to, from}) {
    const auto address = reinterpret_cast<CUdeviceptr>(side);
    const auto slab = slabs.lower_bound(address);
    if (slab == slabs.end() || address >= slab->first + slab->second.bytes) continue;
    const std::vector<int>& reached_by = slab->second.reached_by;
    if (!std::set<intptr_t>(reached_by.begin(), reached_by.end()).contains(current))
      return CUDA_ERROR_INVALID_VALUE;
    between_peers |= reached_by[0] != current;
  }
  memcpy(to, from, bytes);
  if (between_peers && current == NumberIn("CUDA_MOCK_CORRUPT", "-1")) to[bytes / 2] ^= 1;
  return CUDA_SUCCESS;
}

}  // namespace alone

// Each of these hands the real driver its first GPU in place of a twin.
namespace twins {

#define REAL(name) reinterpret_cast<decltype(&(name))>(Real(#name))

int GetName(char* name, int size, CUdevice) { return REAL(cuDeviceGetName)(name, size, 0); }
int Retain(CUcontext* context, CUdevice) { return REAL(cuDevicePrimaryCtxRetain)(context, 0); }
int Release(CUdevice) { return REAL(cuDevicePrimaryCtxRelease)(0); }

int GetGranularity(size_t* bytes, const CUmemAllocationProp* asked,
                   CUmemAllocationGranularity_flags flags) {
  CUmemAllocationProp properties = *asked;
  properties.location.id = 0;
  return REAL(cuMemGetAllocationGranularity)(bytes, &properties, flags);
}

int Create(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* asked) {
  CUmemAllocationProp properties = *asked;
  properties.location.id = 0;
  return REAL(cuMemCreate)(handle, bytes, &properties, 0);
}

int SetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* asked) {
  const CUmemAccessDesc access = {{asked->location.type, 0}, asked->flags};
  return REAL(cuMemSetAccess)(address, bytes, &access, 1);
}

}  // namespace twins
}  // namespace

CUdevice RealDevice(CUdevice device) { return IsSet("CUDA_MOCK_TWINS") ? 0 : device; }

void* FindForGpus(const char* name) {
  std::map<std::string, void*> functions;
  if (IsSet("CUDA_MOCK_TWINS")) {
    functions = {{"cuDeviceGetName", Erased(twins::GetName)},
                 {"cuDevicePrimaryCtxRetain", Erased(twins::Retain)},
                 {"cuDevicePrimaryCtxRelease", Erased(twins::Release)},
                 {"cuMemGetAllocationGranularity", Erased(twins::GetGranularity)},
                 {"cuMemCreate", Erased(twins::Create)},
                 {"cuMemSetAccess", Erased(twins::SetAccess)}};
  } else if (IsSet("CUDA_MOCK_REAL")) {
    return nullptr;
  } else {
    functions = {{"cuDevicePrimaryCtxRetain", Erased(alone::Retain)},
                 {"cuCtxSetCurrent", Erased(alone::SetCurrent)},
                 {"cuMemGetInfo", Erased(alone::GetMemory)},
                 {"cuMemAlloc", Erased(alone::Allocate)},
                 {"cuMemHostAlloc", Erased(alone::Allocate)},
                 {"cuMemAddressReserve", Erased(alone::Allocate)},
                 {"cuMemExportToShareableHandle", Erased(alone::Export)},
                 {"cuMemMap", Erased(alone::Map)},
                 {"cuMemSetAccess", Erased(alone::SetAccess)},
                 {"cuMemsetD8Async", Erased(alone::Set)},
                 {"cuMemcpyAsync", Erased(alone::Copy)}};
  }
  functions.insert({{"cuDeviceGetCount", Erased(GetCount)},
                    {"cuDeviceGet", Erased(GetDevice)},
                    {"cuDeviceGetUuid", Erased(GetUuid)},
                    {"cuDeviceCanAccessPeer", Erased(CanAccessPeer)}});
  return functions[name];
}

// The library stands in for NVML too, which knows the instances of a GPU by names of their own.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int nvmlInit_v2() { return IsSet("CUDA_MOCK_MIG") ? 0 : 1; }

extern "C" int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  if (strncmp(uuid, "MIG-", 4) != 0) return 1;
  fprintf(stderr, "the mock NVML finds %s\n", uuid);
  *device = device;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
