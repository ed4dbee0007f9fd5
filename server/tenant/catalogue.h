#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/coherence/piece_state.h"
#include "core/schedule/claims.h"
#include "server/keeper/keeper.h"
#include "server/tenant/engine.h"
#include "server/tenant/memory.h"

namespace weft {

struct StoredPiece {
  // Neither keeps the allocated flags: an instance is allocated when it has memory here.
  PieceState planned;                                  // Once every dispatched job has succeeded.
  PieceState committed;                                // After what has finished.
  std::vector<std::shared_ptr<Allocation>> instances;  // By Number(place).
  uint64_t bytes = 0;
};

struct StoredData {
  std::string label;
  Layout layout;
  std::vector<StoredPiece> pieces;
  bool frozen = false;
  bool freed = false;
  bool copying = false;  // The keeper is at it, and everything else waits.
  absl::Status failure;  // Why its failed pieces are.
  ClaimHistory claims;
  uint64_t last_used = 0;
  // In which scan of the queue something that uses it, or that changes it, was last left waiting.
  uint64_t wanted_in_scan = 0;
  uint64_t wanted_exclusively_in_scan = 0;

  // Why it can't be used, or changed; OK if it can.
  absl::Status Admit(bool change) const;
};

// A tenant's stored data, and what happens to it outside of jobs. All of that needs the data idle.
class Catalogue {
 public:
  Catalogue(Memory& memory, Keeper& keeper) : memory_(memory), keeper_(keeper) {}

  DataRef Declare(std::string label, Layout layout);
  absl::StatusOr<HostArray> Allocate(const Layout& layout);

  static void Overwrite(StoredData& data, const HostArray& value);
  static void Free(StoredData& data);
  static DataStatus Inspect(const StoredData& data);

  // A download shares the host instance, so it needs replacing before it is written.
  static bool IsLent(const StoredPiece& piece) { return piece.instances[0].use_count() > 1; }
  absl::Status EnsurePrivateHostInstance(StoredPiece& piece);

  // A read at the host, in two halves with the keeper's copies between them.
  absl::StatusOr<std::vector<Keeper::Transfer>> BeginDownload(StoredData& data);
  static HostArray EndDownload(StoredData& data);

  // The data that has an instance at the place, least recently used last.
  std::vector<DataRef> Residents(Place place);
  // Gives up its instances at the place, but for those to keep, after writing back what is only
  // there.
  absl::Status Evict(StoredData& data, Place place,
                     absl::FunctionRef<bool(const StoredPiece&)> keep);

 private:
  absl::StatusOr<Keeper::Transfer> WriteBack(StoredPiece& piece, Place from);

  Memory& memory_;
  Keeper& keeper_;
  std::vector<std::weak_ptr<StoredData>> all_;
};

}  // namespace weft
