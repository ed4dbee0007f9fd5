#pragma once

#include <optional>
#include <vector>

#include "server/daemon/engine/evictor.h"

namespace weft {

// True if the job would write a host instance that a download is still reading.
bool WritesDownloadedInstance(const PreparedRun& run, const StoredInstance& instance);

// Reserves a plan instance and memory for a job that is about to be sent to the worker. It takes
// all or nothing, so that a job that waits for room holds none that others need.
class Reservation {
 public:
  Reservation(Memory& memory, DataStore& data_store, PlanCache& plans, InFlightJob& sent)
      : memory_(memory), data_store_(data_store), plans_(plans), sent_(sent) {}

  // Takes only scratch memory and room for inputs and outputs, for a job whose data is in place.
  absl::Status TakeOwnMemory();
  // Also takes instances for its stored data. An atomic job's old ones go to its `set_aside`.
  absl::Status TakeAll();

  // True if the job is atomic and gets new instances of the piece.
  bool Replaces(PieceId piece) const { return !replaced_.empty() && replaced_[piece] != 0; }

  // The next three explain a RESOURCE_EXHAUSTED.
  const std::optional<Shortfall>& shortfall() const { return shortfall_; }
  // True if the ledger had room but the driver refused the memory, as when another program took it.
  bool refused_by_driver() const { return refused_by_driver_; }
  Evictor::Spared Needs() const;

 private:
  void ChoosePlanInstance();
  bool NeedsMemory(const StoredInstance& instance) const;
  absl::Status CheckDevices();
  absl::StatusOr<std::shared_ptr<Allocation>> Allocate(Place place, uint64_t bytes);
  absl::Status TakeRest();
  void Install(std::vector<std::shared_ptr<Allocation>> instances);

  Memory& memory_;
  DataStore& data_store_;
  PlanCache& plans_;
  InFlightJob& sent_;
  // If true, the job would rather have a new plan instance than queue on the one that it has.
  bool wants_new_plan_instance_ = false;
  IdVector<PieceId, char> replaced_;
  std::vector<uint64_t> missing_;  // The bytes that are still to be found, by Number(place).
  std::optional<Shortfall> shortfall_;
  bool refused_by_driver_ = false;
};

}  // namespace weft
