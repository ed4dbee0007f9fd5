#pragma once

#include <vector>

#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/loader.h"

namespace weft {

// Takes snapshots of stored data, for the caller that fills the backings, and puts snapshots back.
class Snapshots {
 public:
  using Arrays = std::vector<std::pair<DataRef, Snapshot>>;

  Snapshots(DeferredWork& deferred_work, Memory& memory, const InFlightJobs& in_flight,
            Evictor& evictor, Loader& loader)
      : deferred_work_(deferred_work),
        memory_(memory),
        in_flight_(in_flight),
        evictor_(evictor),
        loader_(loader) {}

  // Engine's calls of the same names describe these four.
  void UseBackings(MakeBacking make) { make_backing_ = std::move(make); }
  DataOperation Replace(DataRef data, SnapshotSource source, Done<absl::Status> done);
  DataOperation Save(DataRef data, Done<absl::StatusOr<Snapshot>> done);
  void SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done, std::shared_ptr<void> pin = {});

  // Takes the snapshots of a save task. The job must stay idle there until `done` is called.
  void SaveFrom(const InFlightJob& sent, const std::vector<SavedArray>& arrays,
                Done<absl::StatusOr<Arrays>> done);

  bool has_backings() const { return make_backing_ != nullptr; }

 private:
  void Run(Copies copies, Done<absl::Status> done);
  void RunGroup();
  void Take(const DataRef& data, Memory::Terms terms, Done<absl::StatusOr<Snapshot>> done);
  void Attach(const DataRef& data, Snapshot& snapshot);

  DeferredWork& deferred_work_;
  Memory& memory_;
  const InFlightJobs& in_flight_;
  Evictor& evictor_;
  Loader& loader_;
  MakeBacking make_backing_;
  Copies group_{memory_};  // The small copies that began in this turn of the loop.
  std::vector<Done<absl::Status>> waiting_for_group_;
  std::vector<EventLoop::Work> retries_;  // The calls of SaveNow that wait for their data.
  EventLoop::Handle retry_timer_;
};

}  // namespace weft
