#include "server/daemon/machine/machine.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/memory_limit.h"
#include "core/graph/error.h"
#include "server/daemon/machine/heap.h"
#include "server/daemon/machine/ledger.h"
#include "server/daemon/machine/spare_workers.h"
#include "server/daemon/machine/turns.h"
#include "server/protocol/survey.h"

namespace weft {
namespace {

constexpr absl::Duration kQuietPeriod = absl::Seconds(5);
// This is also the wait before a taken spare is replaced, since making a new context would hold up
// the taken worker's first job.
constexpr absl::Duration kAlertPeriod = absl::Milliseconds(500);
constexpr absl::Duration kAnswerTime = absl::Milliseconds(20);

std::vector<Ledger::Space> Spaces(const std::vector<DeviceFacts>& devices,
                                  std::optional<uint64_t> limit) {
  const HostMemory& host = HostMemory::Get();
  std::vector<Ledger::Space> spaces = {
      {.pool = -1, .capacity = devices.front().cuda ? host.data : host.cpu_data}};
  for (const DeviceFacts& device : devices) {
    spaces.push_back(device.cuda ? Ledger::Space{device.ordinal, device.free_bytes, limit}
                                 : Ledger::Space{0, host.cpu_data, limit});
  }
  return spaces;
}

}  // namespace

// The machine's thread keeps spares ready, follows how much memory is free, and watches the
// devices' health.
struct Machine::State {
  State(MachineOptions given, std::unique_ptr<DeviceManager> started,
        std::shared_ptr<Arbiter> turns)
      : options(std::move(given)),
        device_manager(std::move(started)),
        arbiter(std::move(turns)),
        ledger(std::make_shared<Ledger>(Spaces(device_manager->devices(), options.device_memory))),
        faults(device_manager->devices().size()),
        spares({options.worker_program, "--gpus", KnownGpuList(device_manager->devices())},
               options.spare_workers, [this] {
                 const absl::MutexLock lock(mutex);
                 alerted = true;
               }) {
    spares.Tend();
    thread = std::thread([this] { Watch(); });
  }

  ~State() {
    {
      const absl::MutexLock lock(mutex);
      stopping = true;
    }
    thread.join();
  }

  void Watch() {
    for (bool alert = true, suspicious = false;;) {
      {
        const absl::MutexLock lock(mutex);
        const auto woken = [this]()
                               ABSL_SHARED_LOCKS_REQUIRED(mutex) { return stopping || alerted; };
        if (!alert) mutex.AwaitWithTimeout(absl::Condition(&woken), kQuietPeriod);
        if (mutex.AwaitWithTimeout(absl::Condition(&stopping), kAlertPeriod)) return;
        // A worker is taken after each fault.
        suspicious |= std::exchange(alerted, false);
      }
      TrimHeapIfDue();
      alert = spares.Tend();
      suspicious = !CheckHealth(/*exercise=*/suspicious);
      alert |= suspicious;
      for (size_t index = 0; index < device_manager->devices().size(); ++index) {
        if (!ledger->Relieve(Device(index))) continue;
        // The first call may only have asked the tenants what they have.
        absl::SleepFor(kAnswerTime);
        ledger->Relieve(Device(index));
        alert = true;
      }
    }
  }

  // The allocator would keep for good what each burst of work has taken.
  void TrimHeapIfDue() {
    if (absl::Now() - trimmed < kQuietPeriod) return;
    TrimHeap();
    trimmed = absl::Now();
  }

  absl::StatusOr<std::vector<DeviceSurvey>> Survey(const SurveyRequest& request) const {
    std::vector<uint64_t> slabs(device_manager->devices().size());
    for (size_t index = 0; index < slabs.size(); ++index)
      slabs[index] = ledger->TotalsAt(Device(index)).pool_slabs;
    WEFT_ASSIGN_OR_RETURN(std::vector<DeviceSurvey> surveys, device_manager->Survey(request));
    for (size_t index = 0; index < slabs.size(); ++index) {
      if (!device_manager->devices()[index].cuda || !surveys[index].fault.empty()) continue;
      // If slabs came or went during the survey, it doesn't show the total.
      if (ledger->TotalsAt(Device(index)).pool_slabs != slabs[index]) continue;
      ledger->SetCapacity(Device(index), std::min(surveys[index].free_bytes + slabs[index],
                                                  surveys[index].total_bytes));
    }
    return surveys;
  }

  // Returns true if every device is well.
  bool CheckHealth(bool exercise) {
    const absl::StatusOr<std::vector<DeviceSurvey>> surveys = Survey({.exercise = exercise});
    std::vector<std::string> found(device_manager->devices().size(), spares.fault());
    for (size_t index = 0; index < found.size(); ++index) {
      const std::string fault(surveys.ok() ? (*surveys)[index].fault : surveys.status().message());
      if (!fault.empty()) found[index] = fault;
    }
    std::vector<std::string> before;
    {
      const absl::MutexLock lock(mutex);
      before = std::exchange(faults, found);
    }
    for (size_t index = 0; index < found.size(); ++index) {
      if (found[index].empty() == before[index].empty()) continue;
      if (found[index].empty()) {
        spdlog::info("{} is well again", PlaceName(Device(index)));
      } else {
        spdlog::error("{} is unusable: {}", PlaceName(Device(index)), found[index]);
      }
    }
    const bool serves = std::ranges::any_of(found, &std::string::empty);
    const absl::MutexLock lock(health_mutex);
    if (std::exchange(well, serves) != serves && on_health) on_health(serves);
    return std::ranges::all_of(found, &std::string::empty);
  }

  const MachineOptions options;
  const std::unique_ptr<DeviceManager> device_manager;
  const std::shared_ptr<Arbiter> arbiter;
  const std::shared_ptr<Ledger> ledger;

  absl::Mutex mutex;
  bool alerted ABSL_GUARDED_BY(mutex) = false;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
  std::vector<std::string> faults ABSL_GUARDED_BY(mutex);

  absl::Mutex health_mutex;
  bool well ABSL_GUARDED_BY(health_mutex) = true;
  absl::AnyInvocable<void(bool)> on_health ABSL_GUARDED_BY(health_mutex);

  absl::Time trimmed = absl::Now();
  SpareWorkers spares;
  std::thread thread;
};

absl::StatusOr<std::unique_ptr<Machine>> Machine::Start(MachineOptions options) {
  WEFT_ASSIGN_OR_RETURN(auto device_manager,
                        DeviceManager::Start(options.device_manager_program, options.devices));
  return Start(std::move(options), std::move(device_manager));
}

absl::StatusOr<std::unique_ptr<Machine>> Machine::Start(
    MachineOptions options, std::unique_ptr<DeviceManager> device_manager) {
  WEFT_ASSIGN_OR_RETURN(auto arbiter, StartArbiter(device_manager->devices().size()));
  return std::unique_ptr<Machine>(new Machine(
      std::make_unique<State>(std::move(options), std::move(device_manager), std::move(arbiter))));
}

Machine::Machine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Machine::~Machine() = default;

const MachineOptions& Machine::options() const { return state_->options; }
DeviceManager& Machine::device_manager() const { return *state_->device_manager; }
Ledger& Machine::ledger() const { return *state_->ledger; }
SpareWorkers& Machine::spares() const { return state_->spares; }
std::shared_ptr<Arbiter> Machine::arbiter() const { return state_->arbiter; }

MachineStatus Machine::Status() const {
  const auto surveys = state_->Survey({.workers = spares().Pids()});
  MachineStatus status;
  for (size_t index = 0; index < devices().size(); ++index) {
    const Ledger::Totals totals = ledger().TotalsAt(Device(index));
    MachineStatus::Device& device = status.devices.emplace_back();
    device.budget_bytes = totals.budget;
    device.tenant_bytes = totals.used;
    if (!surveys.ok()) continue;
    const DeviceSurvey& survey = (*surveys)[index];
    device.total_bytes = survey.total_bytes;
    uint64_t known = survey.free_bytes + totals.pool_slabs + survey.context_bytes;
    for (const std::optional<uint64_t> bytes : survey.worker_bytes)
      known += survey.context_bytes + bytes.value_or(0);
    device.outside_bytes = survey.total_bytes - std::min(known, survey.total_bytes);
  }
  const absl::MutexLock lock(state_->mutex);
  for (size_t index = 0; index < devices().size(); ++index)
    status.devices[index].fault = state_->faults[index];
  return status;
}

PlaceSet Machine::WellDevices() const {
  PlaceSet well;
  const absl::MutexLock lock(state_->mutex);
  for (size_t index = 0; index < state_->faults.size(); ++index) {
    if (state_->faults[index].empty()) well.Add(Device(index));
  }
  return well;
}

void Machine::WatchHealth(absl::AnyInvocable<void(bool)> changed) {
  const absl::MutexLock lock(state_->health_mutex);
  state_->on_health = std::move(changed);
  if (!state_->well && state_->on_health) state_->on_health(false);
}

}  // namespace weft
