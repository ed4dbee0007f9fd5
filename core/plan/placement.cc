#include "core/plan/placement.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/plan/cost.h"

namespace weft {
namespace {

bool DoesWork(const Task& task) {
  return !IsControl(task) &&
         !HoldsAny<JoinTask, RestartTask, EmitTask, SaveTask, SignalTask, AwaitTask>(task.work);
}

class Placer {
 public:
  Placer(const PlanRequest& request, const PieceTable& pieces)
      : request_(request),
        graph_(request.graph),
        pieces_(pieces),
        places_(graph_.tasks.size(), request.open_devices.First()),
        whereabouts_(pieces.size()),
        busy_until_(request.device_budgets.size() + 1, 0) {
    for (uint32_t piece = 0; piece < request.entry.size(); ++piece) {
      whereabouts_[PieceId{piece}].places = request.entry[PieceId{piece}].devices;
    }
    if (!graph_.device_launch) return;
    const auto placed =
        std::ranges::find_if(graph_.tasks, [](const Task& task) { return task.place.has_value(); });
    if (placed != graph_.tasks.end()) launching_device_ = *placed->place;
  }

  IdVector<TaskId, Place> Run() && {
    for (const TaskId id : graph_.body) {
      members_.clear();
      Collect(id);
      const Place shared = SharedPlace();
      for (const TaskId member : members_)
        Assign(member, graph_.tasks[member].place.value_or(shared));
    }
    return std::move(places_);
  }

 private:
  struct Whereabouts {
    PlaceSet places;
    double ready = 0;
  };

  void Collect(TaskId id) {
    members_.push_back(id);
    ForEachBody(graph_.tasks[id], [&](const std::vector<TaskId>& body) {
      for (const TaskId inner : body) Collect(inner);
    });
  }

  Place SharedPlace() const {
    std::optional<Place> named;
    bool all_on_host = true;
    for (const TaskId id : members_) {
      const Task& task = graph_.tasks[id];
      if (!DoesWork(task)) continue;
      if (!named || named == Place::kHost) named = task.place;
      all_on_host = all_on_host && task.place == Place::kHost;
    }
    if (named && (named != Place::kHost || all_on_host)) return *named;
    if (graph_.device_launch) return launching_device_;

    Place best = request_.open_devices.First();
    if (request_.open_devices.size() == 1) return best;
    double best_start = std::numeric_limits<double>::infinity();
    request_.open_devices.ForEach([&](Place device) {
      double start = 0;
      for (const TaskId id : members_) start = std::max(start, Start(graph_.tasks[id], device));
      if (start < best_start) {
        best = device;
        best_start = start;
      }
    });
    return best;
  }

  double Start(const Task& task, Place place) const {
    double ready = busy_until_[Number(place)];
    double copying = 0;
    pieces_.ForEachUse(task, [&](const PieceUse& use) {
      const Whereabouts& piece = whereabouts_[use.piece];
      if (use.NeedsValue()) ready = std::max(ready, piece.ready);
      // Moving data that is only written counts too, or each run of a graph would move it.
      if (!piece.places.empty() && !piece.places.Has(place) && use.access != Access::kReduce) {
        copying += TransferMicroseconds(pieces_[use.piece].bytes);
      }
    });
    return ready + copying;
  }

  void Assign(TaskId id, Place place) {
    const Task& task = graph_.tasks[id];
    // Each device has its own copy of a module's variables.
    if (const uint32_t group = VariableGroup(task, request_.facts);
        group != 0 && place != Place::kHost) {
      const Place first = group_places_.try_emplace(group, place).first->second;
      if (!task.place) place = first;
    }
    places_[id] = place;
    if (busy_until_.size() == 2) return;

    double finish = Start(task, place) + kLaunchMicroseconds + ArithmeticMicroseconds(task);
    pieces_.ForEachUse(
        task, [&](const PieceUse& use) { finish += AccessMicroseconds(pieces_[use.piece].bytes); });
    if (DoesWork(task)) busy_until_[Number(place)] = finish;
    pieces_.ForEachUse(task, [&](const PieceUse& use) {
      Whereabouts& piece = whereabouts_[use.piece];
      if (use.access != Access::kRead) piece = {.ready = std::max(piece.ready, finish)};
      if (!use.restart) piece.places.Add(place);
    });
  }

  const PlanRequest& request_;
  const Graph& graph_;
  const PieceTable& pieces_;
  IdVector<TaskId, Place> places_;
  IdVector<PieceId, Whereabouts> whereabouts_;
  std::vector<double> busy_until_;  // By Number(place).
  std::vector<TaskId> members_;     // A top-level task and all inside it.
  absl::flat_hash_map<uint32_t, Place> group_places_;
  Place launching_device_ = request_.open_devices.First();
};

}  // namespace

bool PlacementIsOpen(const Graph& graph, size_t device_count) {
  // Data with its own copy is fetched by the plan, and not in front of it.
  if (std::ranges::any_of(graph.variables,
                          [](const Variable& one) { return one.copy.has_value(); }))
    return true;
  return device_count > 1 && std::ranges::any_of(graph.tasks, [](const Task& task) {
           return DoesWork(task) && !task.place;
         });
}

IdVector<TaskId, Place> PlaceTasks(const PlanRequest& request, const PieceTable& pieces) {
  return Placer(request, pieces).Run();
}

}  // namespace weft
