#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "server/daemon/engine/job.h"

namespace weft {

// An upload, a download, a loan or the like. It has its data to itself while `apply` runs.
struct DataOperation {
  DataRef data;
  absl::AnyInvocable<void(StoredData&) &&> apply;
  bool changes_value = false;
  bool reads_value = false;      // If so, the value is first loaded into memory.
  bool joins_read_loan = false;  // It can run while the data is lent only for reading.
  // Optional. It is called just before `apply`, and returns false to wait for room.
  absl::AnyInvocable<bool()> reserve;
  std::shared_ptr<void> pin;  // See Loader.
};

// The jobs and operations that have not started, in order. An entry can overtake an earlier one
// unless they share data that one of them changes.
class JobQueue {
 public:
  using Entry = std::variant<std::shared_ptr<Job>, DataOperation>;
  enum class Outcome : uint8_t { kStarted, kWaits, kAllWait };

  uint64_t NextSequence() { return ++sequence_; }
  // A job that comes back from the worker takes its old place.
  void Insert(uint64_t sequence, Entry entry);
  void Erase(uint64_t sequence);
  const absl::btree_map<uint64_t, Entry>& entries() const { return entries_; }

  // Calls `start`, in order, for each entry that no earlier one holds up. `start` must not change
  // the queue. An entry that is held up costs nothing more until the one that holds it up has gone.
  void Scan(absl::FunctionRef<Outcome(Entry&)> start);

 private:
  // Something that an entry needs: data, or a PreparedRun. Each job wants its run to itself, so
  // that a run's jobs keep their order.
  struct Want {
    uintptr_t thing = 0;
    bool exclusive = true;
  };
  // An entry that has been found to wait.
  struct Waiter {
    std::vector<Want> wants;
    std::vector<uint64_t> held_up;
    std::optional<size_t> complete_for;  // The kind of Entry whose wants are all there.
  };

  static void ForEachWant(const Entry& entry, absl::FunctionRef<void(Want)> visit);
  std::optional<uint64_t> LastRival(Want want, uint64_t before) const;
  bool HoldUp(uint64_t sequence, const Entry& entry);
  void LineUp(uint64_t sequence, Want want);
  void LineUp(uint64_t sequence, const Entry& entry);
  void LeaveLines(uint64_t sequence);

  absl::btree_map<uint64_t, Entry> entries_;
  absl::btree_set<uint64_t> to_scan_;  // All but those that are held up.
  absl::flat_hash_map<uint64_t, Waiter> waiters_;
  absl::btree_set<std::tuple<uintptr_t, bool, uint64_t>> lines_;  // Each Want, and its waiter.
  uint64_t sequence_ = 0;
};

}  // namespace weft
