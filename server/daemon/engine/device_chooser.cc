#include "server/daemon/engine/device_chooser.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/plan/cost.h"

namespace weft {
namespace {

// A stream of like jobs is placed afresh this often, which also renews its announcement.
constexpr absl::Duration kChoiceLife = absl::Milliseconds(100);

std::string NamesOf(PlaceSet devices) {
  std::vector<std::string> names;
  devices.ForEach([&](Place device) { names.push_back(PlaceName(device)); });
  return names.empty() ? "none of this daemon's devices" : absl::StrJoin(names, ", ");
}

absl::Status RefuseNamedDevice(const Graph& graph, PlaceSet allowed) {
  const auto task = std::ranges::find_if(graph.tasks, [&](const Task& one) {
    return one.place && *one.place != Place::kHost && !allowed.Has(*one.place);
  });
  const TaskId id{static_cast<uint32_t>(task - graph.tasks.begin())};
  return MakeError(
      absl::StatusCode::kPermissionDenied, graph.DetailsAt(id),
      absl::StrCat(graph.TaskLabel(id), " is placed on ", PlaceName(task->place.value()),
                   ", but the job may use only ", NamesOf(allowed)),
      "name one of those, or leave out the place");
}

// The bytes of the run's stored data that are valid on each device.
std::vector<uint64_t> BytesAt(const PreparedRun& run, size_t devices) {
  std::vector<uint64_t> bytes(devices);
  for (const PreparedRun::Piece& piece : run.pieces) {
    const Layout& layout = run.uses[piece.array].data->layout;
    (piece.stored->planned.valid & PlaceSet::OfDevices(devices)).ForEach([&](Place device) {
      bytes[DeviceIndex(device)] += layout.bytes() / layout.PieceCount();
    });
  }
  return bytes;
}

}  // namespace

PlaceSet DeviceChooser::Allowed(PlaceSet wants) const {
  PlaceSet allowed = PlaceSet::OfDevices(machine_.devices().size());
  if (!policy_.devices.empty()) allowed = allowed & policy_.devices;
  return wants.empty() ? allowed : allowed & wants;
}

absl::StatusOr<PlaceSet> DeviceChooser::Choose(const PreparedRun& run, PlaceSet wants,
                                               bool comes_after) const {
  const PlanSet& plan_set = *run.plan_set;
  const PlaceSet allowed = Allowed(wants);
  if (allowed.empty()) {
    return MakeError(
        absl::StatusCode::kPermissionDenied, {},
        absl::StrCat("the job has no device to run on: its tenant may use ", NamesOf(Allowed())),
        "ask for one of those, or ask an admin to change the tenant's `devices`");
  }
  if (!allowed.HasAll(plan_set.named_devices)) return RefuseNamedDevice(run.graph(), allowed);
  // Each device has its own copy of a module's variables, so load must not move their users.
  if (allowed.size() == 1 || plan_set.has_module_variables) return allowed;
  const PlaceSet well = allowed & machine_.WellDevices();
  const PlaceSet candidates = well.empty() ? allowed : well;

  const std::vector<double> waits = WaitMicroseconds(comes_after);
  const std::vector<uint64_t> bytes = BytesAt(run, waits.size());
  double least = std::numeric_limits<double>::infinity();
  candidates.ForEach([&](Place device) { least = std::min(least, waits[DeviceIndex(device)]); });
  PlaceSet open;
  candidates.ForEach([&](Place device) {
    const uint64_t there = bytes[DeviceIndex(device)];
    if (waits[DeviceIndex(device)] <= least + (there == 0 ? 0 : TransferMicroseconds(there)))
      open.Add(device);
  });
  return open;
}

std::vector<double> DeviceChooser::WaitMicroseconds(bool comes_after) const {
  constexpr std::chrono::duration<double, std::micro> kTurn = FairShareTimes().quantum;
  std::vector<double> waits;
  for (const int rivals : scheduler_.Rivals()) waits.push_back(rivals * kTurn.count());
  if (comes_after) return waits;
  const absl::Time now = absl::Now();
  std::vector<double> oldest(waits.size());
  in_flight_.ForEach([&](const InFlightJob& sent) {
    if (sent.idle_at || !sent.fetches.empty()) return;
    sent.plan->devices.ForEach([&](Place device) {
      const int index = DeviceIndex(device);
      waits[index] += kLaunchMicroseconds * static_cast<double>(1 + sent.plan->launches);
      oldest[index] = std::max(oldest[index], absl::ToDoubleMicroseconds(now - sent.sent_at));
    });
  });
  // Work that has gone on for long is likely to go on for as long again.
  for (size_t index = 0; index < waits.size(); ++index) waits[index] += oldest[index];
  return waits;
}

void DeviceChooser::Announce(PlaceSet devices) {
  if (HasChoice()) scheduler_.Announce(devices);
}

bool DeviceChooser::MayRepeat(const Job& job, const CachedPlan& plan) const {
  if (!Allowed(job.request.devices).HasAll(plan.devices)) return false;
  if (!HasChoice()) return true;
  const PreparedRun& run = job.run();
  // A job that changes nothing stored needn't follow the last one like it.
  const bool is_free = run.plan_set->placement_is_open && !in_flight_.empty() &&
                       !std::ranges::contains(run.plan_set->written_arrays, true);
  return !is_free && absl::Now() - run.placed_at < kChoiceLife;
}

Place LikeliestOf(PlaceSet devices, const PreparedRun& run) {
  for (const PreparedRun::Piece& piece : run.pieces) {
    if (const PlaceSet there = piece.stored->planned.valid & devices; !there.empty())
      return there.First();
  }
  return devices.First();
}

}  // namespace weft
