#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// What an in-flight job that is at a stop has made so far, on its way out of the in-flight job's
// own memory.
class StoppedValues {
 public:
  // Takes all the memory that is needed, whatever the quota, and changes nothing. `reached` is as
  // from_worker::Finished has it.
  static absl::StatusOr<StoppedValues> Find(const EngineParts& parts, const InFlightJob& sent,
                                            const Stop& stop, uint32_t reached);

  // Changes the stored data, and sets the progress's `carried` and `half_written`. Call Copy next.
  void Commit(JobProgress& progress);
  // The data that is being filled is held until `done`.
  void Copy(Engine::Done<absl::Status> done) &&;

 private:
  // The new state of a piece of stored or carried data.
  struct Change {
    DataRef data;
    uint32_t piece = 0;
    std::optional<Place> valid_at;
    std::shared_ptr<Allocation> at_host;  // Its new instance, if it gets one.
    bool carried = false;
  };

  explicit StoppedValues(const EngineParts& parts) : parts_(&parts) {}

  absl::Status AddStored(const InFlightJob& sent, const PieceAtStop& piece);
  absl::Status AddCarried(const InFlightJob& sent, const PieceAtStop& piece);
  absl::StatusOr<std::shared_ptr<Allocation>> AddCopy(const InFlightJob& sent,
                                                      const PieceAtStop& piece, BufferId buffer);
  absl::StatusOr<std::shared_ptr<Allocation>> AddCopy(std::shared_ptr<Allocation> source,
                                                      uint64_t bytes);

  const EngineParts* parts_;
  std::vector<Change> changes_;
  std::map<VariableId, DataRef> carried_;
  std::vector<DeviceManager::Transfer> copies_;
  std::vector<std::shared_ptr<Allocation>> memory_;  // That the copies use.
};

}  // namespace weft
