// The fuse pass. It acts while tasks are lowered, and not on the finished plan, so that temporaries
// which vanish are never given memory. The graph lists what could be fused; this decides what is,
// from what only a job knows: its bindings, its outputs and its memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/plan/pieces.h"
#include "core/plan/request.h"

namespace weft {

struct Planning;

struct FusedLaunch {
  const Fusion* fusion = nullptr;
  Place place = Place::kHost;
  uint32_t blocks = 1;
  std::vector<PieceId> folded;     // The scalars that it folds its own partials into.
  std::optional<uint32_t> ticket;  // Its counter at the place, if it must detect its last block.
};

class Fuser {
 public:
  explicit Fuser(Planning& planning) : planning_(planning) {}

  // Chooses the fusions to use. Call it before any task is lowered.
  absl::Status Decide();

  // The launch that starts with this task, if any does.
  const FusedLaunch* LaunchAt(TaskId task) const;
  // Whether the piece is only ever in registers.
  bool Vanishes(PieceId piece) const { return !vanishes_.empty() && vanishes_[piece] != 0; }
  BufferId TicketsAt(Place place) const { return tickets_.at(place).buffer; }

 private:
  struct Tickets {
    uint32_t count = 0;
    BufferId buffer{};
  };
  // A use by one of a fusion's tasks.
  struct Use {
    PieceId piece{};
    PieceRef name;
    Access access = Access::kRead;
    bool reset = false;
    TaskId task{};
    bool in_tail = false;
  };

  void FindUses(const Fusion& fusion);
  std::optional<std::string> Objection(const Fusion& fusion) const;
  bool LeavesItsArrays(TaskId loop) const;
  std::optional<FusedLaunch> Shape(const Fusion& fusion, bool repeats);
  bool SharesItsFold(const Use& reduction) const;
  bool TailMeets(const Use& use) const;
  void KeepWhatNeedsMemory(const FusedLaunch& launch);
  void Note(std::string text);
  void Explain(const FusedLaunch& launch);

  Planning& planning_;
  absl::flat_hash_map<TaskId, FusedLaunch> launches_;
  absl::btree_map<Place, Tickets> tickets_;
  IdVector<PieceId, char> vanishes_;
  IdVector<PieceId, char> accumulating_;  // Its latest use so far was a reduction.
  std::vector<Use> uses_;                 // Of the current fusion.
};

// The operands of a for_each that its first names stand for, in their order.
std::vector<uint32_t> NamedOperands(const ForEachTask& task);

}  // namespace weft
