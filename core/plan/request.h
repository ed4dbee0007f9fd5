// What the planner is asked, and what it answers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/coherence/piece_state.h"
#include "core/graph/graph.h"
#include "core/plan/plan.h"
#include "core/plan/specialised_kernel.h"
#include "core/plan/tuning.h"

namespace weft {

// The pieces of a job's data. Those of stored arrays come first, in the arrays' order.
enum class PieceId : uint32_t {};

// How a job uses its graph, without saying which stored arrays it has.
struct JobShape {
  struct Binding {
    VariableId variable{};
    uint32_t array = 0;  // Numbered in order of first mention; equal numbers are the same data.
    bool initial_value = false;  // The variable only starts as a copy of it.
    // The array holds what a suspended job had in the variable, which may be bound as well.
    bool carried = false;

    bool operator==(const Binding&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Binding& binding) {
      return H::combine(std::move(hash), binding.variable, binding.array, binding.initial_value,
                        binding.carried);
    }
  };

  std::vector<Binding> bindings;
  std::vector<VariableId> inputs;
  std::vector<VariableId> outputs;
  bool check = false;
  std::vector<std::string> disabled_passes;
  bool stops_often = false;  // Its straight-line work has stops too, at a small cost.
  std::optional<ResumePoint> start;
  std::vector<KernelId> proved;  // These run as their Kernel::unchecked. They are in order.

  bool operator==(const JobShape&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const JobShape& shape) {
    return H::combine(std::move(hash), shape.bindings, shape.inputs, shape.outputs, shape.check,
                      shape.disabled_passes, shape.stops_often, shape.start, shape.proved);
  }
};

// As much of a stored piece's state as a plan depends on. Where else it is valid only changes what
// has to be fetched in front of the plan.
struct EntryState {
  enum class Value : uint8_t { kNone, kSome, kFailed };

  Value value = Value::kNone;
  PlaceSet devices;  // Where it is valid, if that can sway placement.

  bool operator==(const EntryState&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const EntryState& state) {
    return H::combine(std::move(hash), state.value, state.devices);
  }
};

struct PlanRequest {
  const Graph& graph;
  const IdVector<KernelId, KernelFacts>& facts;
  const JobShape& shape;
  const IdVector<PieceId, EntryState>& entry;
  std::vector<uint64_t> device_budgets;                 // In bytes, one for each device.
  absl::flat_hash_map<PieceId, absl::Status> failures;  // Why each failed piece failed.
  bool trace = false;
  std::optional<Tuning> tuning;  // With this, the plan is specialised.
  // The devices that tasks with no place may go to.
  PlaceSet open_devices = PlaceSet::OfDevices(device_budgets.size());
};

// An instance of a stored piece that a plan uses.
struct StoredInstance {
  PieceId piece{};
  Place place = Place::kHost;
  RegionId region{};
  bool valid_at_entry = false;  // The plan counts on that.
};

// What a plan does to a stored piece between two Commits.
struct StateChange {
  PieceId piece{};
  bool written = false;
  PlaceSet valid;
  bool modified = false;
  // Until this instruction starts, the piece's instances hold what they did when the phase began.
  uint32_t first_write = 0;

  void ApplyTo(PieceState& state) const {
    state.valid = valid;
    state.modified = modified;
    state.failed = state.failed && valid.empty();
  }
};

// The states of a piece's instances after a task has used it.
struct TracedState {
  TaskId task{};
  std::string piece;
  std::vector<Msir> states;  // By Number(place).
};

// What a pass did, or why it did not: one sentence for a user, which names its tasks.
struct PassNote {
  std::string pass;
  std::string text;
};

// Where a Save instruction finds the value of one stored array.
struct SavedArray {
  VariableId variable{};
  std::vector<std::pair<PieceId, Place>> pieces;  // Those that have bytes.
};

// A piece that a job may have changed by the time that it stops.
struct PieceAtStop {
  PieceId piece{};
  PieceRef ref;
  bool stored = false;
  std::optional<BufferId> value;  // Where its value is, if it has one that the job made.
  bool carried = false;           // It still has the value that was carried from an earlier stop.
};

struct PlannedJob {
  Plan plan;
  std::vector<StoredInstance> instances;
  std::vector<RegionId> scratch;     // The job's own memory, at most one region at a place.
  std::optional<RegionId> transfer;  // Its inputs and then its outputs; see TransferOffsets.
  std::vector<std::vector<StateChange>> phases;  // One for each Commit.
  std::vector<uint32_t> awaiting_phases;         // Those that begin with an Await, ascending.
  std::vector<std::vector<SavedArray>> saves;    // One for each Save.
  std::vector<uint64_t> device_budgets;          // As its request had them.
  PlaceSet open_devices;                         // Likewise.
  bool staged = false;                           // See Instances.
  double kept_share = 0;                         // See PiecesToKeep.
  // The stored pieces for which it matters whether they have a value at entry.
  std::vector<PieceId> consulted;
  std::vector<TracedState> trace;  // Only with PlanRequest::trace.
  std::vector<PassNote> notes;     // Only with PlanRequest::trace.
  std::optional<Tuning> tuning;    // As its request had it.
  std::vector<SpecialisedKernel> specialised;
};

}  // namespace weft
