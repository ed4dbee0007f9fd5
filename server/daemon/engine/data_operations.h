#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/loader.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Makes the queue's entries for what Engine does to data outside of jobs.
class DataOperations : private EngineParts {
 public:
  template <typename T>
  using Done = Engine::Done<T>;

  DataOperations(const EngineParts& parts, Evictor& evictor, Loader& loader)
      : EngineParts(parts), evictor_(evictor), loader_(loader) {}

  DataOperation Change(DataRef data, bool changes_value, Done<absl::Status> done,
                       absl::AnyInvocable<void(StoredData&)> change);
  DataOperation Download(DataRef data, Done<absl::StatusOr<HostArray>> done,
                         Engine::OnArrival on_arrival = nullptr);
  // These two go by way of the data's host instance.
  DataOperation UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done);
  DataOperation DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done);

  // Does it, unless it has to wait.
  bool Start(DataOperation& operation);

 private:
  // Holds the data while `copy` runs on another thread.
  void Copy(const DataRef& data, absl::AnyInvocable<absl::Status() &&> copy,
            Done<absl::Status> then);
  // For data of one piece, whose first `arrived` bytes are at the host.
  void CopyInParts(const DataRef& data, const DeviceManager::Transfer& whole, uint64_t arrived,
                   Engine::OnArrival on_arrival, Done<absl::Status> then);

  Evictor& evictor_;
  Loader& loader_;
};

}  // namespace weft
