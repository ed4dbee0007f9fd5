#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/coherence/piece_state.h"
#include "core/schedule/claims.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/engine/requests.h"
#include "server/devices/device_manager.h"

namespace weft {

struct StoredPiece {
  // The states' `allocated` flags are unused: an instance is allocated if `instances` has it.
  PieceState planned;                                  // Once every dispatched job has succeeded.
  PieceState committed;                                // After what has finished.
  std::vector<std::shared_ptr<Allocation>> instances;  // By Number(place).
  uint64_t bytes = 0;

  // Sets both states. No job may be using the piece.
  void Settle(const PieceState& state) { planned = committed = state; }
};

// What has stored data to itself outside of jobs. All other users wait.
enum class Holder : uint8_t { kNobody, kCopy, kEviction, kLoan };

struct StoredData {
  std::string label;
  Layout layout;
  std::vector<StoredPiece> pieces;
  bool frozen = false;
  bool freed = false;
  Holder holder = Holder::kNobody;
  int pending = 0;  // Unanswered warnings and unfinished copies. They hold the data too.
  std::weak_ptr<void> read_loan;  // While it is lent only for reading.
  absl::Status failure;           // The reason why its failed pieces failed.
  ClaimHistory claims;
  absl::Time last_used;
  Charge charge;

  std::shared_ptr<Backing> backing;
  bool warned = false;    // The backing has been told of a coming change.
  bool outdated = false;  // The committed value differs from the backing's.
  // This backing has the pieces that are valid at the host but have no instance there, if any do.
  std::shared_ptr<Backing> unloaded;
  absl::Status load_failure;   // The last error in reading those, until a caller is told.
  std::weak_ptr<void> wanted;  // While this lives, its host instances stay in memory.

  bool held() const { return holder != Holder::kNobody || pending > 0; }
  // True if the backing has the committed value.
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
  // Returns the reason why the data can't be used, or changed, if there is one.
  absl::Status Admit(bool change) const;
  // Returns the reason why its committed value can't be read, if there is one.
  absl::Status AdmitReader() const;
};

// A tenant's stored data, and the changes that are made to it outside of jobs. The data must be
// idle for each of them.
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

  // A download shares the host instance, which must then be replaced before it is written.
  static bool IsDownloading(const StoredPiece& piece) { return piece.instances[0].use_count() > 1; }
  absl::Status EnsurePrivateHostInstance(StoredPiece& piece,
                                         Memory::Terms terms = Memory::Terms::kPlain);
  absl::StatusOr<DeviceManager::Transfer> WriteBack(StoredPiece& piece, Place from,
                                                    Memory::Terms terms = Memory::Terms::kPlain);

  // A download has two halves. The caller makes the copies that the first returns, and then calls
  // the second.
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
