#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "server/daemon/engine/evictor.h"

namespace weft {

// Finds an in-flight job its plan instance and its memory. It takes all or nothing, so that jobs
// that wait for room hold none that others need.
class Reservation {
 public:
  Reservation(const EngineParts& parts, InFlightJob& sent) : parts_(parts), sent_(sent) {}

  // For an in-flight job whose data is in place.
  absl::Status TakeOwnMemory();
  // With instances for its stored data too. An atomic job's old ones are then in its `set_aside`.
  absl::Status TakeAll();
  // Whether an atomic job gets new instances of the piece.
  bool Replaces(PieceId piece) const { return !replaced_.empty() && replaced_[piece] != 0; }

  // After RESOURCE_EXHAUSTED.
  const std::optional<Lack>& lack() const { return lack_; }
  // Whether the ledger saw room, and yet there was none.
  bool was_surprised() const { return surprised_; }
  Evictor::Spared Needs() const;

 private:
  void ChoosePlanInstance();
  bool NeedsMemory(const StoredInstance& instance) const;
  absl::Status CheckDevices();
  absl::StatusOr<std::shared_ptr<Allocation>> Allocate(Place place, uint64_t bytes);
  absl::Status TakeRest();
  void Install(std::vector<std::shared_ptr<Allocation>> instances);

  const EngineParts& parts_;
  InFlightJob& sent_;
  bool wants_new_plan_instance_ =
      false;  // The in-flight job's plan instance, if it has one, is then only second best.
  IdVector<PieceId, char> replaced_;
  std::vector<uint64_t> missing_;  // By Number(place): the bytes that it has yet to find.
  std::optional<Lack> lack_;
  bool surprised_ = false;
};

// Whether the job would write a host instance that a download still reads.
bool WritesDownloadedInstance(const PreparedRun& run, const StoredInstance& instance);

}  // namespace weft
