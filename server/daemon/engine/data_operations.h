#pragma once

#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/loader.h"

namespace weft {

// Makes the queue's entries for uploads, downloads and other changes to data outside of jobs, and
// starts them when their time comes.
class DataOperations {
 public:
  DataOperations(DeferredWork& deferred_work, Memory& memory, DataStore& data_store,
                 const InFlightJobs& in_flight, Evictor& evictor, Loader& loader)
      : deferred_work_(deferred_work),
        memory_(memory),
        data_store_(data_store),
        in_flight_(in_flight),
        evictor_(evictor),
        loader_(loader) {}

  DataOperation Change(DataRef data, bool changes_value, Done<absl::Status> done,
                       absl::AnyInvocable<void(StoredData&)> change);
  DataOperation Download(DataRef data, Done<absl::StatusOr<HostArray>> done,
                         OnArrival on_arrival = nullptr);
  // These two copy by way of the data's host instance.
  DataOperation UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done);
  DataOperation DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done);

  // Applies the operation, or returns false if it has to wait.
  bool Start(DataOperation& operation);

 private:
  // Holds the data while `copy` runs on another thread.
  void Copy(const DataRef& data, absl::AnyInvocable<absl::Status() &&> copy,
            Done<absl::Status> then);
  // Copies the rest of untiled data whose first `arrived` bytes are at the host.
  void CopyInParts(const DataRef& data, const DeviceManager::Transfer& whole, uint64_t arrived,
                   OnArrival on_arrival, Done<absl::Status> then);

  DeferredWork& deferred_work_;
  Memory& memory_;
  DataStore& data_store_;
  const InFlightJobs& in_flight_;
  Evictor& evictor_;
  Loader& loader_;
};

}  // namespace weft
