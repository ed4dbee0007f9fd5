#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/loader.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Takes snapshots of stored data, for whoever fills the backings, and puts snapshots back.
class Snapshots : private EngineParts {
 public:
  template <typename T>
  using Done = Engine::Done<T>;
  using Arrays = std::vector<std::pair<DataRef, Snapshot>>;

  Snapshots(const EngineParts& parts, Evictor& evictor, Loader& loader)
      : EngineParts(parts), evictor_(evictor), loader_(loader) {}

  // These four are as Engine's.
  void UseBackings(absl::AnyInvocable<std::shared_ptr<Backing>(const Layout&)> make) {
    make_backing_ = std::move(make);
  }
  DataOperation Replace(DataRef data, Engine::Source source, Done<absl::Status> done);
  DataOperation Save(DataRef data, Done<absl::StatusOr<Snapshot>> done);
  void SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done, std::shared_ptr<void> pin = {});

  // For an in-flight job that is idle at a Save instruction, and stays so until `done` is called.
  void SaveFrom(const InFlightJob& sent, const std::vector<SavedArray>& arrays,
                Done<absl::StatusOr<Arrays>> done);

  bool has_backings() const { return make_backing_ != nullptr; }

 private:
  // Copies to new host memory. They keep their sources and their targets alive.
  struct Copies {
    std::vector<DeviceManager::Transfer> transfers;
    std::vector<std::shared_ptr<Allocation>> memory;
  };

  absl::StatusOr<std::shared_ptr<Allocation>> AddCopy(const StoredPiece& piece, Place from,
                                                      Memory::Terms terms, Copies& copies);
  void Run(Copies copies, Done<absl::Status> done);
  void Take(const DataRef& data, Memory::Terms terms, Done<absl::StatusOr<Snapshot>> done);
  void Attach(const DataRef& data, Snapshot& snapshot);

  Evictor& evictor_;
  Loader& loader_;
  absl::AnyInvocable<std::shared_ptr<Backing>(const Layout&)> make_backing_;
  std::vector<EventLoop::Work> retries_;  // They wait for their data to be loaded.
  EventLoop::Handle retry_timer_;
};

}  // namespace weft
