#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "core/graph/place.h"
#include "server/protocol/device_facts.h"

namespace weft {

struct DeviceSurvey;
struct SurveyRequest;

// "cuda:0,cuda:0" or "cpu,cpu": what a worker is given as --devices.
std::string DeviceList(std::span<const DeviceFacts> devices);

// weftd's side of the device manager process. It is thread-safe, its calls block, and a dead device
// manager is replaced.
class DeviceManager {
 public:
  // A range of a slab. The descriptor is borrowed for the call.
  struct Side {
    int slab = -1;
    Place place = Place::kHost;
    uint64_t slab_bytes = 0;
    uint64_t offset = 0;
  };
  struct Transfer {
    Side from;
    Side to;
    uint64_t bytes = 0;
  };

  // `devices` is the user's --devices; when empty, every GPU, or else one cpu device.
  // UNAVAILABLE means that a later try may succeed.
  static absl::StatusOr<std::unique_ptr<DeviceManager>> Start(const std::filesystem::path& program,
                                                              const std::string& devices);
  virtual ~DeviceManager() = default;

  virtual const std::vector<DeviceFacts>& devices() const = 0;
  virtual int pid() const = 0;

  // A zeroed slab: a sealed memfd for the host or a cpu device, which costs nothing until touched,
  // or a GPU allocation. RESOURCE_EXHAUSTED when the device is full.
  virtual absl::StatusOr<UniqueFd> MakeSlab(Place place, uint64_t bytes) = 0;

  // Any number of them, between any places. The device manager holds on to no slab afterwards.
  // Other calls get their turn in the middle of a long one.
  virtual absl::Status Copy(std::span<const Transfer> transfers) = 0;

  // One for each device.
  virtual absl::StatusOr<std::vector<DeviceSurvey>> Survey(const SurveyRequest& request) = 0;
};

}  // namespace weft
