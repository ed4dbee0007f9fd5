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
#include "server/devices/device_list.h"

namespace weft {

struct DeviceSurvey;
struct SurveyRequest;

// weftd's handle on the device manager, the process that finds the devices and makes and copies
// slabs outside of jobs. It is thread-safe, and its calls block. If the process dies, it is
// restarted.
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

  // Starts `program`. `devices` is the user's --devices; empty means every GPU, or one cpu device
  // if there is no GPU. UNAVAILABLE means that a later try may succeed.
  static absl::StatusOr<std::unique_ptr<DeviceManager>> Start(const std::filesystem::path& program,
                                                              const std::string& devices);
  virtual ~DeviceManager() = default;

  virtual const std::vector<DeviceFacts>& devices() const = 0;
  virtual int pid() const = 0;

  // A zeroed slab: a sealed memfd for the host or a cpu device, which costs nothing until touched,
  // or a GPU allocation. RESOURCE_EXHAUSTED when the device is full.
  virtual absl::StatusOr<UniqueFd> MakeSlab(Place place, uint64_t bytes) = 0;

  // Copies between any places, and keeps no slab afterwards. A long copy is done in pieces, so
  // other threads' calls need not wait for all of it.
  virtual absl::Status Copy(std::span<const Transfer> transfers) = 0;

  // Returns one survey for each device.
  virtual absl::StatusOr<std::vector<DeviceSurvey>> Survey(const SurveyRequest& request) = 0;
};

}  // namespace weft
