#pragma once

#include <memory>
#include <vector>

#include "server/daemon/engine/evictor.h"

namespace weft {

// Reads data from its backing when it is first used, and again if it has been dropped from memory.
//
// Saved data must be readable under any quota. So one array at a time may exceed the tenant's host
// quota, until it can be dropped again. If a job wants it, it moves on to a device that has room.
class Loader {
 public:
  enum class Purpose : uint8_t {
    kCall,
    kJob,
    kKeepingWork,  // A job is being resumed, or data saved. Such a load never waits for room.
  };

  Loader(DeferredWork& deferred_work, Memory& memory, Evictor& evictor)
      : deferred_work_(deferred_work), memory_(memory), evictor_(evictor) {}

  // Returns true if the data is in memory, where it stays while `pin` lives. A null pin is set if
  // one is needed. On false, try again later. A damaged backing leaves the data failed.
  absl::StatusOr<bool> Load(const DataRef& data, std::shared_ptr<void>& pin, Purpose purpose);
  // Does the same for all of a job's data.
  absl::StatusOr<bool> Load(Job& job);

 private:
  using Pieces = std::vector<std::shared_ptr<Allocation>>;

  // Allocates memory for each piece that is only in the backing.
  absl::StatusOr<Pieces> Allocate(const StoredData& data, Place place, Memory::Terms terms);
  void Read(const DataRef& data, Pieces at_host, Place place, Pieces at_place);

  DeferredWork& deferred_work_;
  Memory& memory_;
  Evictor& evictor_;
  // The array that was last loaded past the quota, and one piece of its memory.
  std::weak_ptr<StoredData> overdrawn_;
  std::weak_ptr<Allocation> overdraft_;
};

}  // namespace weft
