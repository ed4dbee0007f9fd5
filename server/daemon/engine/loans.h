#pragma once

#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/job_queue.h"

namespace weft {

// Lends data to clients. A mapping can't be taken back from a process, so each borrower gets a copy
// in a slab of its own, which nothing uses once the loan has ended.
class Loans {
 public:
  Loans(DeferredWork& deferred_work, Memory& memory, const InFlightJobs& in_flight,
        Evictor& evictor)
      : deferred_work_(deferred_work), memory_(memory), in_flight_(in_flight), evictor_(evictor) {}

  DataOperation Lend(DataRef data, Place place, bool writable, Done<absl::StatusOr<Loan>> done);

 private:
  struct Copy;

  // Allocates the copy's slab, or returns false if the loan has to wait for room.
  bool Reserve(Copy& copy);
  void Grant(const std::shared_ptr<Copy>& copy, Done<absl::StatusOr<Loan>> done);
  std::shared_ptr<void> Hold(const DataRef& data, bool writable);
  void GiveBack(const std::shared_ptr<Copy>& copy, Done<absl::Status> done);

  DeferredWork& deferred_work_;
  Memory& memory_;
  const InFlightJobs& in_flight_;
  Evictor& evictor_;
};

}  // namespace weft
