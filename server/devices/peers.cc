#include "server/devices/peers.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <random>

#include "core/graph/error.h"
#include "server/devices/cuda/slabs.h"

namespace weft {
namespace {

constexpr uint64_t kTestBytes = 256 << 10;

// A slab on one GPU, with pinned memory through which the host fills and reads it.
class Sample {
 public:
  absl::Status Open(const cuda::Gpu& gpu) {
    gpu_ = &gpu;
    WEFT_ASSIGN_OR_RETURN(const uint64_t unit, cuda::SlabGranularity(gpu));
    const uint64_t bytes = (kTestBytes + unit - 1) / unit * unit;
    WEFT_ASSIGN_OR_RETURN(const UniqueFd slab, cuda::CreateSlab(gpu, bytes));
    WEFT_ASSIGN_OR_RETURN(slab_, cuda::DeviceMapping::Map(slab.get(), bytes, gpu));
    WEFT_ASSIGN_OR_RETURN(host_, cuda::AllocatePinned(gpu, kTestBytes));
    WEFT_ASSIGN_OR_RETURN(stream_, cuda::MakeStream(gpu));
    return absl::OkStatus();
  }

  // Connects this GPU to the other's slab, and copies random bytes from there.
  absl::Status ReadFrom(Sample& other, std::minstd_rand& random) {
    int reaches = 0;
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(cuDeviceCanAccessPeer, &reaches, gpu_->device(), other.gpu_->device()));
    if (!reaches) return absl::UnimplementedError("they have no peer access");
    WEFT_RETURN_IF_ERROR(other.slab_->AllowAccess(*gpu_));
    std::ranges::generate(other.Host(), [&] { return static_cast<char>(random() >> 8); });
    WEFT_RETURN_IF_ERROR(other.Copy(other.host_.get(), other.slab_->data()));
    WEFT_RETURN_IF_ERROR(Copy(other.slab_->data(), slab_->data()));
    WEFT_RETURN_IF_ERROR(Copy(slab_->data(), host_.get()));
    if (std::ranges::equal(Host(), other.Host())) return absl::OkStatus();
    return absl::DataLossError("a direct copy changed the bytes; is an IOMMU on?");
  }

 private:
  std::span<char> Host() { return {host_.get(), kTestBytes}; }

  absl::Status Copy(const char* from, const char* to) {
    WEFT_RETURN_IF_ERROR(gpu_->MakeCurrent());
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemcpyAsync, cuda::DevicePointer(to), cuda::DevicePointer(from),
                                 kTestBytes, stream_.get()));
    return WEFT_CU(cuStreamSynchronize, stream_.get());
  }

  const cuda::Gpu* gpu_ = nullptr;
  std::unique_ptr<cuda::DeviceMapping> slab_;
  cuda::PinnedMemory host_;
  cuda::Owned<CUstream> stream_;
};

}  // namespace

absl::StatusOr<std::vector<uint32_t>> FindPeers(std::span<const std::shared_ptr<cuda::Gpu>> gpus) {
  std::vector<uint32_t> peers(gpus.size());
  std::map<const cuda::Gpu*, Sample> samples;
  std::minstd_rand random(std::random_device{}());
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (gpus[a] == gpus[b]) continue;
      for (const cuda::Gpu* gpu : {gpus[a].get(), gpus[b].get()}) {
        if (!samples.contains(gpu)) WEFT_RETURN_IF_ERROR(samples[gpu].Open(*gpu));
      }
      Sample& first = samples.at(gpus[a].get());
      Sample& second = samples.at(gpus[b].get());
      absl::Status status = first.ReadFrom(second, random);
      if (status.ok()) status = second.ReadFrom(first, random);
      if (status.ok()) {
        peers[a] |= 1U << b;
        peers[b] |= 1U << a;
        continue;
      }
      spdlog::log(absl::IsDataLoss(status) ? spdlog::level::warn : spdlog::level::info,
                  "cuda:{} and cuda:{} copy through the host: {}", gpus[b]->ordinal(),
                  gpus[a]->ordinal(), status.message());
    }
  }
  return peers;
}

}  // namespace weft
