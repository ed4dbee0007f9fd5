#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "server/backend/cuda/slabs.h"
#include "server/base/mapping.h"
#include "server/keeper/memory.h"

namespace weft {
namespace {

// A range larger than this is worth pinning; smaller ones pass through a buffer of this size.
constexpr uint64_t kStagingBytes = 16 << 20;

struct Download {
  const char* from;
  char* to;
  uint64_t bytes;
};

class GpuMemory {
 public:
  absl::Status Open(int ordinal) {
    WEFT_ASSIGN_OR_RETURN(gpu_, cuda::Gpu::Open(ordinal));
    WEFT_ASSIGN_OR_RETURN(stream_, cuda::MakeStream(*gpu_));
    char name[256] = {};
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetName, name, sizeof name - 1, gpu_->device()));
    WEFT_ASSIGN_OR_RETURN(const int major,
                          gpu_->Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    WEFT_ASSIGN_OR_RETURN(const int minor,
                          gpu_->Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    WEFT_ASSIGN_OR_RETURN(const uint64_t granularity, cuda::SlabGranularity(*gpu_));
    size_t free = 0;
    size_t total = 0;
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemGetInfo, &free, &total));
    facts_ = {.cuda = true,
              .ordinal = ordinal,
              .name = name,
              .architecture = major * 10 + minor,
              .free_bytes = free,
              .granularity = granularity};
    return absl::OkStatus();
  }

  const cuda::Gpu& gpu() const { return *gpu_; }
  const DeviceFacts& facts() const { return facts_; }

  absl::StatusOr<UniqueFd> MakeSlab(uint64_t bytes) {
    WEFT_ASSIGN_OR_RETURN(UniqueFd slab, cuda::CreateSlab(*gpu_, bytes));
    WEFT_ASSIGN_OR_RETURN(const auto mapping, cuda::DeviceMapping::Map(slab.get(), bytes, *gpu_));
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuMemsetD8Async, cuda::DevicePointer(mapping->data()), 0, bytes, stream_.get()));
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamSynchronize, stream_.get()));
    return slab;
  }

  absl::Status Copy(std::span<const Download> downloads) {
    WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
    if (staging_ == nullptr) {
      WEFT_ASSIGN_OR_RETURN(staging_, cuda::AllocatePinned(*gpu_, kStagingBytes));
    }
    std::vector<Download> staged;
    uint64_t used = 0;
    const auto deliver = [&]() -> absl::Status {
      WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamSynchronize, stream_.get()));
      for (const auto& [from, to, bytes] : std::exchange(staged, {})) std::memcpy(to, from, bytes);
      used = 0;
      return absl::OkStatus();
    };
    for (const auto& [from, to, bytes] : downloads) {
      if (bytes > kStagingBytes) {
        WEFT_ASSIGN_OR_RETURN(const cuda::Pin pin, cuda::PinMemory(*gpu_, to, bytes));
        WEFT_RETURN_IF_ERROR(Queue({from, to, bytes}));
        WEFT_RETURN_IF_ERROR(deliver());
        continue;
      }
      if (used + bytes > kStagingBytes) WEFT_RETURN_IF_ERROR(deliver());
      WEFT_RETURN_IF_ERROR(Queue({from, staging_.get() + used, bytes}));
      staged.push_back({staging_.get() + used, to, bytes});
      used += bytes;
    }
    return deliver();
  }

 private:
  absl::Status Queue(const Download& download) {
    return WEFT_CU(cuMemcpyAsync, cuda::DevicePointer(download.to),
                   cuda::DevicePointer(download.from), download.bytes, stream_.get());
  }

  std::unique_ptr<cuda::Gpu> gpu_;
  cuda::Owned<CUstream> stream_;
  cuda::PinnedMemory staging_;
  DeviceFacts facts_;
};

class GpuMemories final : public DeviceMemories {
 public:
  absl::Status AddDevice(int ordinal) {
    const auto [entry, added] = gpus_.try_emplace(ordinal);
    devices_.push_back(&entry->second);
    return added ? entry->second.Open(ordinal) : absl::OkStatus();
  }

  std::vector<DeviceFacts> Facts() const override {
    std::vector<DeviceFacts> facts;
    for (const GpuMemory* device : devices_) facts.push_back(device->facts());
    return facts;
  }

  absl::StatusOr<UniqueFd> MakeSlab(Place device, uint64_t bytes) override {
    return At(device).MakeSlab(bytes);
  }

  absl::Status Copy(std::span<const LentSlab> slabs,
                    std::span<const to_keeper::Copy::Range> ranges) override {
    std::vector<Mapping> targets(slabs.size());
    std::vector<std::unique_ptr<cuda::DeviceMapping>> sources(slabs.size());
    for (size_t i = 0; i < slabs.size(); ++i) {
      const auto& [place, bytes, fd] = slabs[i];
      if (place == Place::kHost) {
        WEFT_ASSIGN_OR_RETURN(targets[i], Mapping::Map(fd.get(), bytes));
      } else {
        WEFT_ASSIGN_OR_RETURN(sources[i],
                              cuda::DeviceMapping::Map(fd.get(), bytes, At(place).gpu()));
      }
    }
    std::map<GpuMemory*, std::vector<Download>> downloads;
    for (const auto& range : ranges) {
      downloads[&At(slabs[range.from_slab].place)].push_back(
          {sources[range.from_slab]->data() + range.from_offset,
           targets[range.to_slab].data() + range.to_offset, range.bytes});
    }
    for (const auto& [gpu, list] : downloads) WEFT_RETURN_IF_ERROR(gpu->Copy(list));
    return absl::OkStatus();
  }

 private:
  GpuMemory& At(Place device) { return *devices_.at(DeviceIndex(device)); }

  std::map<int, GpuMemory> gpus_;
  std::vector<GpuMemory*> devices_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceMemories>> OpenGpuMemories(std::vector<int> ordinals) {
  WEFT_RETURN_IF_ERROR(cuda::LoadDriver());
  int count = 0;
  WEFT_RETURN_IF_ERROR(WEFT_CU(cuDeviceGetCount, &count));
  if (count == 0) return absl::NotFoundError("the driver finds no GPU");
  if (ordinals.empty()) {
    ordinals.resize(std::min(count, kMaxDevices));
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  auto memories = std::make_unique<GpuMemories>();
  for (const int ordinal : ordinals) {
    if (ordinal >= count) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--devices names cuda:", ordinal, ", but this machine's last GPU is cuda:", count - 1));
    }
    WEFT_RETURN_IF_ERROR(memories->AddDevice(ordinal));
  }
  return memories;
}

}  // namespace weft
