#include "server/devices/cuda/slabs.h"

#include "absl/cleanup/cleanup.h"
#include "core/graph/error.h"

namespace weft::cuda {
namespace {

constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation LocationOf(const Gpu& gpu) { return {CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal()}; }

CUmemAllocationProp SlabProperties(const Gpu& gpu) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .requestedHandleTypes = kHandleType,
          .location = LocationOf(gpu)};
}

}  // namespace

absl::StatusOr<uint64_t> SlabGranularity(const Gpu& gpu) {
  const CUmemAllocationProp properties = SlabProperties(gpu);
  size_t bytes = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemGetAllocationGranularity, &bytes, &properties,
                               CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return bytes;
}

absl::StatusOr<UniqueFd> CreateSlab(const Gpu& gpu, uint64_t bytes) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  const CUmemAllocationProp properties = SlabProperties(gpu);
  CUmemGenericAllocationHandle handle = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemCreate, &handle, bytes, &properties, 0));
  const absl::Cleanup release = [&] { LogIfFailed(WEFT_CU(cuMemRelease, handle)); };
  int fd = -1;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemExportToShareableHandle, &fd, handle, kHandleType, 0));
  return UniqueFd(fd);
}

absl::StatusOr<std::unique_ptr<DeviceMapping>> DeviceMapping::Map(int slab, uint64_t bytes,
                                                                  const Gpu& owner) {
  WEFT_RETURN_IF_ERROR(owner.MakeCurrent());
  CUmemGenericAllocationHandle handle = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemImportFromShareableHandle, &handle,
                               reinterpret_cast<void*>(intptr_t{slab}), kHandleType));
  const absl::Cleanup release = [&] { LogIfFailed(WEFT_CU(cuMemRelease, handle)); };

  CUdeviceptr address = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemAddressReserve, &address, bytes, 0, 0, 0));
  std::unique_ptr<DeviceMapping> mapping(new DeviceMapping(address, bytes));
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemMap, address, bytes, 0, handle, 0));
  mapping->mapped_ = true;
  WEFT_RETURN_IF_ERROR(mapping->AllowAccess(owner));
  return mapping;
}

absl::Status DeviceMapping::AllowAccess(const Gpu& gpu) const {
  const CUmemAccessDesc access = {LocationOf(gpu), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return WEFT_CU(cuMemSetAccess, address_, bytes_, &access, 1);
}

DeviceMapping::~DeviceMapping() {
  if (mapped_) LogIfFailed(WEFT_CU(cuMemUnmap, address_, bytes_));
  LogIfFailed(WEFT_CU(cuMemAddressFree, address_, bytes_));
}

absl::StatusOr<Pin> PinMemory(const Gpu& gpu, char* memory, uint64_t bytes) {
  WEFT_RETURN_IF_ERROR(gpu.MakeCurrent());
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemHostRegister, memory, bytes,
                               CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  return Pin(memory);
}

}  // namespace weft::cuda
