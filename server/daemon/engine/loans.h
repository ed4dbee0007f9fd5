#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Lends data to clients. A mapping can't be taken back from a process, so each borrower gets a copy
// in a slab of its own, which nothing uses once the loan has ended.
class Loans : private EngineParts {
 public:
  Loans(const EngineParts& parts, Evictor& evictor) : EngineParts(parts), evictor_(evictor) {}

  DataOperation Lend(DataRef data, Place place, bool writable,
                     Engine::Done<absl::StatusOr<Loan>> done);

 private:
  struct Copy;

  // False if it has to wait for room.
  bool Reserve(Copy& copy);
  void Grant(const std::shared_ptr<Copy>& copy, Engine::Done<absl::StatusOr<Loan>> done);
  std::shared_ptr<void> Hold(const DataRef& data, bool writable);
  void GiveBack(const std::shared_ptr<Copy>& copy, Engine::Done<absl::Status> done);
  void Abandon(const std::shared_ptr<Copy>& copy);

  Evictor& evictor_;
};

}  // namespace weft
