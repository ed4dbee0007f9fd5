// Copies of stored data's values outside memory. The engine knows nothing else of the disk.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "core/plan/request.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/host_array.h"

namespace weft {

// A copy of one value of an array. While the array has that value, the engine can drop it from host
// memory and read it back. The engine warns the backing before it lets anything change the array.
class Backing {
 public:
  virtual ~Backing() = default;

  // True once the copy is complete, so that Read works.
  virtual bool readable() const = 0;
  // True if another snapshot of the same value can use this copy.
  virtual bool reusable() const = 0;
  // Fills the pieces of `into` that have memory. It blocks, and runs on any thread. DATA_LOSS means
  // that the copy is damaged; any other error may pass.
  virtual absl::Status Read(HostArray& into) const = 0;

  // The array is about to change. Nothing happens to it until `go` is called.
  virtual void BeforeChange(EventLoop::Work go) = 0;
  // The array has this value again, or the change never came.
  virtual void NoChange() = 0;
};

// The whole state of stored data at one point in the order.
struct Snapshot {
  std::shared_ptr<Backing> backing;
  // Absent if the backing has it already. A piece with no value has no memory.
  std::optional<HostArray> value;
  std::vector<EntryState::Value> pieces;  // Empty if every piece has a value.
  absl::Status failure;                   // The reason why the failed pieces failed.
  bool frozen = false;
};

}  // namespace weft
