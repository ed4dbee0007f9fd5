#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/mapping.h"
#include "server/devices/cuda/slabs.h"
#include "server/devices/gpu_choice.h"
#include "server/devices/memory.h"
#include "server/devices/nvml.h"
#include "server/devices/peers.h"

namespace weft {
namespace {

// A range larger than this is worth pinning; smaller ones pass through a buffer of this size.
constexpr uint64_t kStagingBytes = 16 << 20;

// A context's size on an H100, which is assumed when the driver reports none.
constexpr uint64_t kUsualContextBytes = 526 << 20;

struct Move {
  char* from;
  char* to;
  uint64_t bytes;
};

class GpuMemory {
 public:
  explicit GpuMemory(std::shared_ptr<cuda::Gpu> gpu) : gpu_(std::move(gpu)) {}

  // If this fails, the GPU is reported as unusable.
  absl::Status Open() { return opened_ = ReadFacts(); }

  DeviceSurvey Survey(const SurveyRequest& request) {
    DeviceSurvey survey{.context_bytes = context_bytes_};
    absl::Status status = opened_.ok() ? gpu_->MakeCurrent() : Open();
    if (status.ok()) status = WEFT_CU(cuMemGetInfo, &survey.free_bytes, &survey.total_bytes);
    if (status.ok() && request.exercise) status = Exercise();
    if (!absl::IsResourceExhausted(status)) survey.fault = status.message();
    if (request.workers.empty()) return survey;
    const std::map<int, uint64_t> processes = MemoryByProcess(*gpu_);
    for (const int pid : request.workers) {
      std::optional<uint64_t>& bytes = survey.worker_bytes.emplace_back();
      if (const auto found = processes.find(pid); found != processes.end())
        bytes = found->second - std::min(found->second, context_bytes_);
    }
    return survey;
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

  // Copies to this GPU, from the host or from itself.
  absl::Status CopyIn(const Move& move, bool from_host) {
    cuda::Pin pin;
    if (from_host && move.bytes > kStagingBytes) {
      WEFT_ASSIGN_OR_RETURN(pin, cuda::PinMemory(*gpu_, move.from, move.bytes));
    }
    return CopyNow(move);
  }

  // Goes through the host, which works for every pair of GPUs.
  absl::Status CopyFrom(GpuMemory& source, const Move& move) {
    WEFT_RETURN_IF_ERROR(PrepareStaging());
    for (uint64_t done = 0; done < move.bytes; done += kStagingBytes) {
      const uint64_t bytes = std::min(kStagingBytes, move.bytes - done);
      WEFT_RETURN_IF_ERROR(source.CopyNow({move.from + done, staging_.get(), bytes}));
      WEFT_RETURN_IF_ERROR(CopyNow({staging_.get(), move.to + done, bytes}));
    }
    return absl::OkStatus();
  }

  absl::Status CopyOut(std::span<const Move> downloads) {
    WEFT_RETURN_IF_ERROR(PrepareStaging());
    std::vector<Move> staged;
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
  absl::Status ReadFacts() {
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
              .ordinal = gpu_->ordinal(),
              .gpu = {gpu_->uuid()},
              .name = name,
              .architecture = major * 10 + minor,
              .free_bytes = free,
              .granularity = granularity};
    WEFT_ASSIGN_OR_RETURN(facts_.multiprocessors,
                          gpu_->Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    WEFT_ASSIGN_OR_RETURN(facts_.shared_bytes,
                          gpu_->Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    const std::map<int, uint64_t> processes = MemoryByProcess(*gpu_);
    if (processes.contains(getpid())) context_bytes_ = processes.at(getpid());
    return absl::OkStatus();
  }

  absl::Status Queue(const Move& move) {
    return WEFT_CU(cuMemcpyAsync, cuda::DevicePointer(move.to), cuda::DevicePointer(move.from),
                   move.bytes, stream_.get());
  }

  absl::Status CopyNow(const Move& move) {
    WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
    WEFT_RETURN_IF_ERROR(Queue(move));
    return WEFT_CU(cuStreamSynchronize, stream_.get());
  }

  absl::Status PrepareStaging() {
    if (staging_ == nullptr) {
      WEFT_ASSIGN_OR_RETURN(staging_, cuda::AllocatePinned(*gpu_, kStagingBytes));
    }
    return gpu_->MakeCurrent();
  }

  // Has the device write a byte of its memory, and reads it back.
  absl::Status Exercise() {
    WEFT_RETURN_IF_ERROR(PrepareStaging());
    if (probe_ == nullptr) {
      WEFT_ASSIGN_OR_RETURN(probe_, cuda::AllocateOnDevice(*gpu_, 1));
    }
    const auto wanted = static_cast<unsigned char>(~*staging_.get());
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuMemsetD8Async, cuda::DevicePointer(probe_.get()), wanted, 1, stream_.get()));
    WEFT_RETURN_IF_ERROR(CopyNow({probe_.get(), staging_.get(), 1}));
    if (static_cast<unsigned char>(*staging_.get()) == wanted) return absl::OkStatus();
    return absl::DataLossError("its memory doesn't hold what was written to it");
  }

  std::shared_ptr<cuda::Gpu> gpu_;
  absl::Status opened_;
  cuda::Owned<CUstream> stream_;
  cuda::PinnedMemory staging_;
  cuda::DeviceMemory probe_;
  DeviceFacts facts_;
  uint64_t context_bytes_ = kUsualContextBytes;
};

class GpuMemories final : public DeviceMemories {
 public:
  absl::Status AddDevice(const std::shared_ptr<cuda::Gpu>& gpu, uint32_t peers) {
    const auto [entry, added] = gpus_.try_emplace(gpu.get(), gpu);
    devices_.push_back(&entry->second);
    peers_.push_back(peers);
    return added ? entry->second.Open() : absl::OkStatus();
  }

  std::vector<DeviceFacts> Facts() const override {
    std::vector<DeviceFacts> facts;
    for (size_t index = 0; index < devices_.size(); ++index)
      facts.emplace_back(devices_[index]->facts()).gpu.peers = peers_[index];
    return facts;
  }

  absl::StatusOr<UniqueFd> MakeSlab(Place device, uint64_t bytes) override {
    return At(device).MakeSlab(bytes);
  }

  absl::Status Copy(std::span<const LentSlab> slabs,
                    std::span<const to_device_manager::Copy::Range> ranges) override {
    std::vector<Mapping> on_host(slabs.size());
    std::vector<std::unique_ptr<cuda::DeviceMapping>> on_device(slabs.size());
    for (size_t i = 0; i < slabs.size(); ++i) {
      const auto& [place, bytes, fd] = slabs[i];
      if (place == Place::kHost) {
        WEFT_ASSIGN_OR_RETURN(on_host[i], Mapping::Map(fd.get(), bytes));
      } else {
        WEFT_ASSIGN_OR_RETURN(on_device[i],
                              cuda::DeviceMapping::Map(fd.get(), bytes, At(place).gpu()));
      }
    }
    const auto start = [&](uint32_t slab) {
      return on_device[slab] ? on_device[slab]->data() : on_host[slab].data();
    };
    std::map<GpuMemory*, std::vector<Move>> downloads;
    for (const auto& range : ranges) {
      const Place from = slabs[range.from_slab].place;
      const Place to = slabs[range.to_slab].place;
      const Move move = {start(range.from_slab) + range.from_offset,
                         start(range.to_slab) + range.to_offset, range.bytes};
      if (to != Place::kHost && from != Place::kHost && &At(to) != &At(from)) {
        WEFT_RETURN_IF_ERROR(At(to).CopyFrom(At(from), move));
      } else if (to != Place::kHost) {
        WEFT_RETURN_IF_ERROR(At(to).CopyIn(move, /*from_host=*/from == Place::kHost));
      } else if (from != Place::kHost) {
        downloads[&At(from)].push_back(move);
      } else {
        std::memcpy(move.to, move.from, move.bytes);
      }
    }
    for (const auto& [gpu, list] : downloads) WEFT_RETURN_IF_ERROR(gpu->CopyOut(list));
    return absl::OkStatus();
  }

  std::vector<DeviceSurvey> Survey(const SurveyRequest& request) override {
    std::vector<DeviceSurvey> surveys;
    for (GpuMemory* device : devices_) surveys.push_back(device->Survey(request));
    return surveys;
  }

 private:
  GpuMemory& At(Place device) { return *devices_.at(DeviceIndex(device)); }

  std::map<const cuda::Gpu*, GpuMemory> gpus_;
  std::vector<GpuMemory*> devices_;
  std::vector<uint32_t> peers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceMemories>> OpenGpuMemories(std::vector<int> ordinals) {
  WEFT_ASSIGN_OR_RETURN(ordinals, ChooseGpus(ordinals));
  std::vector<std::shared_ptr<cuda::Gpu>> gpus;
  for (const int ordinal : ordinals) {
    const auto same = std::ranges::find(gpus, ordinal, &cuda::Gpu::ordinal);
    std::shared_ptr<cuda::Gpu> gpu = same == gpus.end() ? nullptr : *same;
    if (gpu == nullptr) {
      WEFT_ASSIGN_OR_RETURN(gpu, cuda::Gpu::Open(ordinal));
    }
    gpus.push_back(std::move(gpu));
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> peers, FindPeers(gpus));
  auto memories = std::make_unique<GpuMemories>();
  for (size_t index = 0; index < gpus.size(); ++index)
    WEFT_RETURN_IF_ERROR(memories->AddDevice(gpus[index], peers[index]));
  return memories;
}

absl::StatusOr<std::unique_ptr<DeviceMemories>> ReopenGpuMemories(std::span<const KnownGpu> known) {
  WEFT_ASSIGN_OR_RETURN(const auto gpus, cuda::ReopenGpus(known));
  auto memories = std::make_unique<GpuMemories>();
  // The surveys tell of a GPU that doesn't open, and the others go on serving.
  for (size_t index = 0; index < gpus.size(); ++index)
    memories->AddDevice(gpus[index], known[index].peers).IgnoreError();
  return memories;
}

}  // namespace weft
