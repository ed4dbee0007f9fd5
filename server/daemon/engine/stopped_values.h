#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// The values that a stopped job has made so far, on their way out of its scratch memory.
class StoppedValues {
 public:
  // Takes all the memory that is needed, whatever the quota, and changes nothing. `reached` is as
  // from_worker::Finished has it.
  static absl::StatusOr<StoppedValues> Find(Memory& memory, DataStore& data_store,
                                            const InFlightJob& sent, const Stop& stop,
                                            uint32_t reached);

  // Changes the stored data, and sets the progress's `carried` and `half_written`. Call Copy next.
  void Commit(JobProgress& progress);
  // The data that is being filled is held until `done`.
  void Copy(DeferredWork& deferred_work, Done<absl::Status> done) &&;

 private:
  // The new state of a piece of stored or carried data.
  struct Change {
    DataRef data;
    uint32_t piece = 0;
    std::optional<Place> valid_at;
    std::shared_ptr<Allocation> at_host;  // Its new instance, if it gets one.
    bool carried = false;
  };

  StoppedValues(Memory& memory, DataStore& data_store)
      : data_store_(&data_store), copies_(memory) {}

  absl::Status AddStored(const InFlightJob& sent, const PieceAtStop& piece);
  absl::Status AddCarried(const InFlightJob& sent, const PieceAtStop& piece);
  absl::StatusOr<std::shared_ptr<Allocation>> AddCopy(const InFlightJob& sent,
                                                      const PieceAtStop& piece, BufferId buffer);

  DataStore* data_store_;
  std::vector<Change> changes_;
  std::map<VariableId, DataRef> carried_;
  Copies copies_;
};

}  // namespace weft
