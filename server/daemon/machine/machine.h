// What all tenants share: the devices, the ledger of their memory, the turns on them, and spare
// workers. A daemon has one Machine, which outlives its engines. Any thread may use it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/graph/place_set.h"
#include "server/devices/device_manager.h"

namespace weft {

class Arbiter;
class Ledger;
class SpareWorkers;

// When plans get kernels of their own. kAuto does that on GPUs, for jobs that run again, and keeps
// what is fastest. kAlways does it before a plan's first job, on any device, and times nothing.
enum class Specialising : uint8_t { kAuto, kAlways, kNever };

struct MachineOptions {
  std::filesystem::path device_manager_program;
  std::filesystem::path worker_program;
  std::string devices;  // As DeviceManager::Start takes them.
  // What all tenants together may have on each device; by default whatever is free.
  std::optional<uint64_t> device_memory;
  int spare_workers = 1;
  absl::Duration idle_worker_life = absl::Minutes(5);
  Specialising specialising = Specialising::kAuto;
};

struct MachineStatus {
  struct Device {
    uint64_t total_bytes = 0;
    uint64_t budget_bytes = 0;   // What all tenants' data may take just now.
    uint64_t tenant_bytes = 0;   // Their slabs, and what their modules take by themselves.
    uint64_t outside_bytes = 0;  // Taken by programs outside Weft.
    std::string fault;           // Why it is unusable; empty if it is well.
  };

  std::vector<Device> devices;
};

class Machine {
 public:
  static absl::StatusOr<std::unique_ptr<Machine>> Start(MachineOptions options);
  // Uses this device manager in place of the process that the options name.
  static absl::StatusOr<std::unique_ptr<Machine>> Start(
      MachineOptions options, std::unique_ptr<DeviceManager> device_manager);
  ~Machine();

  const MachineOptions& options() const;
  const std::vector<DeviceFacts>& devices() const { return device_manager().devices(); }
  DeviceManager& device_manager() const;
  Ledger& ledger() const;
  SpareWorkers& spares() const;
  std::shared_ptr<Arbiter> arbiter() const;

  // This asks the device manager what is free, so it may block for a moment.
  MachineStatus Status() const;
  PlaceSet WellDevices() const;
  // Calls `changed`, on some other thread, whenever the last device becomes unusable or one is well
  // again. It replaces any earlier watcher, whose last call has then returned.
  void WatchHealth(absl::AnyInvocable<void(bool well)> changed);

 private:
  struct State;
  explicit Machine(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace weft
