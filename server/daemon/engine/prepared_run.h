#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "core/schedule/claims.h"
#include "server/daemon/engine/data_store.h"
#include "server/daemon/engine/plan_cache.h"

namespace weft {

struct DataUse {
  DataRef data;
  bool exclusive = false;
};

// A program with stored data bound to it. Making one takes time in proportion to the data's pieces,
// but running it again takes constant time, so callers keep it. They use only program() and
// shape(); the rest is the engine's.
struct PreparedRun {
  struct Piece {
    StoredPiece* stored = nullptr;
    uint32_t array = 0;
  };

  PreparedRun() = default;
  PreparedRun(const PreparedRun&) = delete;
  PreparedRun& operator=(const PreparedRun&) = delete;
  ~PreparedRun() { AgeData(); }

  const std::shared_ptr<const Program>& program() const { return plan_set->program; }
  const Graph& graph() const { return program()->graph; }
  const JobShape& shape() const { return plan_set->shape; }

  // Tells the data of its use by the reruns, which had no time to do so themselves.
  void AgeData() {
    const std::optional<absl::Time> used = std::exchange(rerun_at, std::nullopt);
    if (!used) return;
    for (const DataUse& use : uses) use.data->last_used = std::max(use.data->last_used, *used);
  }

  IdVector<PieceId, PieceState> PlannedStates() const {
    IdVector<PieceId, PieceState> states;
    states.reserve(pieces.size());
    for (const Piece& piece : pieces) states.push_back(piece.stored->planned);
    return states;
  }

  std::shared_ptr<PlanSet> plan_set;
  std::vector<DataUse> uses;  // By JobShape::Binding::array.
  IdVector<PieceId, Piece> pieces;
  Charge charge;

  // While this claim is intact and the evictor's epoch is the same, the last run has left the data
  // just as this plan expects it. The next run then skips all the checks that take time.
  std::shared_ptr<Claim> steady_claim;
  std::weak_ptr<CachedPlan> steady_plan;
  absl::Time placed_at;
  uint64_t steady_epoch = 0;
  std::optional<absl::Time> rerun_at;  // The time of the last such run since AgeData.
};

}  // namespace weft
