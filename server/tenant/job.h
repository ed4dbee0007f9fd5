#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/schedule/claims.h"
#include "core/schedule/events.h"
#include "server/tenant/catalogue.h"
#include "server/tenant/engine.h"
#include "server/tenant/plan_cache.h"

namespace weft {

struct DataUse {
  DataRef data;
  bool exclusive = false;
};

struct PreparedRun {
  struct Piece {
    StoredPiece* stored = nullptr;
    uint32_t array = 0;
  };

  std::shared_ptr<PlanFamily> family;
  std::vector<DataUse> uses;  // By the shape's array numbers.
  IdVector<PieceId, Piece> pieces;

  // While this is intact, the last run has left the data just as the plan wants it.
  std::shared_ptr<Claim> steady_claim;
  std::weak_ptr<CachedPlan> steady_plan;
  uint64_t waited_in_scan = 0;

  IdVector<PieceId, PieceState> PlannedStates() const {
    IdVector<PieceId, PieceState> states;
    states.reserve(pieces.size());
    for (const Piece& piece : pieces) states.push_back(piece.stored->planned);
    return states;
  }
};

struct Job {
  JobId id{};
  uint64_t sequence = 0;  // Its place among jobs and operations on data.
  JobRequest request;
  JobStats stats;
  std::optional<Ticket> ticket;  // While it is with the worker.
  absl::Status cancellation;
  int lost_fetches = 0;
  std::optional<std::pair<WaitId, std::string>> awaiting;
  std::vector<std::pair<std::string, bool>> signals;  // As PlanFamily has them, less those given.
  EventLoop::Handle timer;  // For its deadline, and then for its cancellation.

  PreparedRun& run() const { return *request.run; }
};

}  // namespace weft
