#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Reads data from its backing when it is first used, and again if it has been dropped from memory.
//
// What was saved can be read under any quota. So one array at a time may go past the tenant's host
// quota, until it can be dropped again; a job's goes on to a device that has room.
class Loader : private EngineParts {
 public:
  enum class Purpose : uint8_t {
    kCall,
    kJob,
    kKeepingWork,  // To resume a job, or to save data; it never waits for room.
  };

  Loader(const EngineParts& parts, Evictor& evictor) : EngineParts(parts), evictor_(evictor) {}

  // True if the data is in memory, where it stays while `pin` lives; a null one is made if need be.
  // False if the caller has to try again later. A damaged backing leaves the data failed.
  absl::StatusOr<bool> Load(const DataRef& data, std::shared_ptr<void>& pin, Purpose purpose);
  // Likewise for all of a job's data.
  absl::StatusOr<bool> Load(Job& job);

 private:
  using Pieces = std::vector<std::shared_ptr<Allocation>>;

  // Memory for each piece that is only in the backing.
  absl::StatusOr<Pieces> Allocate(const StoredData& data, Place place, Memory::Terms terms);
  void Read(const DataRef& data, Pieces at_host, Place place, Pieces at_place);

  Evictor& evictor_;
  // What was last loaded past the quota, and a piece of its memory.
  std::weak_ptr<StoredData> overdrawn_;
  std::weak_ptr<Allocation> overdraft_;
};

}  // namespace weft
