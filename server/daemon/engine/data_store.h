#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/coherence/piece_state.h"
#include "core/schedule/claims.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/engine/memory.h"
#include "server/devices/device_manager.h"

namespace weft {

struct StoredPiece {
  // Neither keeps the allocated flags: an instance is allocated when it has memory here.
  PieceState planned;                                  // Once every dispatched job has succeeded.
  PieceState committed;                                // After what has finished.
  std::vector<std::shared_ptr<Allocation>> instances;  // By Number(place).
  uint64_t bytes = 0;

  // For an idle piece.
  void Settle(const PieceState& state) { planned = committed = state; }
};

// What has stored data to itself outside of jobs. All else that would use it waits.
enum class Holder : uint8_t { kNobody, kCopy, kEviction, kLoan };

struct StoredData {
  std::string label;
  Layout layout;
  std::vector<StoredPiece> pieces;
  bool frozen = false;
  bool freed = false;
  Holder holder = Holder::kNobody;
  int pending = 0;  // Backings that have yet to say go, and copies. They hold it as a holder does.
  std::weak_ptr<void> read_loan;  // While it is lent only for reading.
  absl::Status failure;           // Why its failed pieces are.
  ClaimHistory claims;
  absl::Time last_used;
  Charge charge;

  std::shared_ptr<Backing> backing;
  bool warned = false;    // The backing has been told of a change,
  bool outdated = false;  // and whether or not, the committed value has changed.
  // It has the pieces that are valid at the host and have no instance there, if any are.
  std::shared_ptr<Backing> unloaded;
  absl::Status load_failure;   // Of the last try to read those, until somebody has heard of it.
  std::weak_ptr<void> wanted;  // While this lives, its host instances stay in memory.

  bool held() const { return holder != Holder::kNobody || pending > 0; }
  // Whether the backing has the committed value.
  bool IsBacked() const { return backing && !outdated; }
  void SetBacking(std::shared_ptr<Backing> copy) {
    backing = std::move(copy);
    warned = outdated = false;
  }
  // Call it whenever the committed value changes or fails.
  void NoteChange() {
    outdated = true;
    if (warned) backing = nullptr;
  }
  // Why it can't be used, or changed; OK if it can.
  absl::Status Admit(bool change) const;
  // Why its committed value can't be read.
  absl::Status AdmitReader() const;
};

// A tenant's stored data, and what happens to it outside of jobs. All of that needs the data idle.
class DataStore {
 public:
  explicit DataStore(Memory& memory) : memory_(memory) {}

  DataRef Declare(std::string label, Layout layout);
  absl::StatusOr<HostArray> Allocate(const Layout& layout);

  static void Overwrite(StoredData& data, const HostArray& value);
  static void Free(StoredData& data);
  static void Adopt(StoredData& data, const Snapshot& snapshot);
  static void MarkFailed(StoredData& data, const std::set<uint32_t>& pieces, absl::Status why);
  static DataStatus Inspect(const StoredData& data);

  // A download shares the host instance, so it needs replacing before it is written.
  static bool IsDownloading(const StoredPiece& piece) { return piece.instances[0].use_count() > 1; }
  absl::Status EnsurePrivateHostInstance(StoredPiece& piece,
                                         Memory::Terms terms = Memory::Terms::kPlain);
  absl::StatusOr<DeviceManager::Transfer> WriteBack(StoredPiece& piece, Place from,
                                                    Memory::Terms terms = Memory::Terms::kPlain);

  // A read at the host, in two halves with the device manager's copies between them.
  absl::StatusOr<std::vector<DeviceManager::Transfer>> BeginDownload(StoredData& data);
  static HostArray EndDownload(StoredData& data);

  // The data that has an instance at the place, least recently used first.
  std::vector<DataRef> Residents(Place place);
  bool AnyHeld(Place place);
  bool AnyHeld() const;

 private:
  Memory& memory_;
  std::vector<std::weak_ptr<StoredData>> all_;
};

}  // namespace weft
