#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/place.h"
#include "core/schedule/slice_cache.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

// A worker's GPUs, and what its execution queues share on them.
class Machine {
 public:
  using Module = std::shared_ptr<CUmod_st>;

  // `known` has the GPU of each device.
  static absl::StatusOr<std::unique_ptr<Machine>> Open(std::span<const KnownGpu> known);

  // The place's GPU. For the host, it is the first GPU that opened.
  const Gpu& At(Place place) const;
  // The other GPUs that are given access to a device's memory.
  const std::vector<const Gpu*>& PeersOf(Place device) const { return peers_[DeviceIndex(device)]; }
  bool CopiesDirectly(Place from, Place to) const;

  // Modules are shared, except that `own_variables` loads a private copy.
  absl::StatusOr<Module> Load(const Gpu& gpu, const std::string& path, bool own_variables);
  // A kernel of device/MODULE.cu.
  absl::StatusOr<CUfunction> BuiltIn(const Gpu& gpu, std::string_view module, const char* name);
  absl::StatusOr<CUstream> CaptureStream(const Gpu& gpu);
  SliceCache& slice_cache() { return slice_cache_; }

  // Counts submissions, by all execution queues, of work that the worker will wait for.
  uint64_t CountSubmission() { return ++submissions_; }
  uint64_t submissions() const { return submissions_; }

 private:
  std::vector<std::shared_ptr<Gpu>> devices_;
  const Gpu* for_host_ = nullptr;
  std::vector<std::vector<const Gpu*>> peers_;
  std::map<std::pair<const Gpu*, std::string>, std::weak_ptr<CUmod_st>> modules_;
  std::map<std::pair<const Gpu*, std::string>, Module> built_in_;
  std::map<const Gpu*, Owned<CUstream>> capture_streams_;
  SliceCache slice_cache_;
  uint64_t submissions_ = 0;
};

// Turns an INTERNAL error of the driver into INVALID_ARGUMENT, for calls where a tenant is at
// fault.
absl::Status AsRefusal(const absl::Status& status, std::string_view what);

}  // namespace weft::cuda
