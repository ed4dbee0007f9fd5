#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"

namespace weft {

enum class WaitId : uint64_t {};

// Named counters. Each wait takes one signal, the oldest wait first.
class Events {
 public:
  // Returns the wait that the signal ends, if there is one.
  std::optional<WaitId> Signal(const std::string& event);
  // Returns true if a signal was there to take, and otherwise queues the wait. Ids must ascend.
  bool Await(const std::string& event, WaitId wait);
  void Abandon(const std::string& event, WaitId wait);

  // Whether the event has signals or waits.
  bool Has(const std::string& event) const {
    return signals_.contains(event) || waits_.contains(event);
  }
  // The number of the event's signals that nobody has taken.
  uint64_t Count(const std::string& event) const {
    const auto found = signals_.find(event);
    return found == signals_.end() ? 0 : found->second;
  }
  // Roughly the memory that the untaken signals use.
  uint64_t signal_bytes() const { return name_bytes_ + signals_.size() * kBytesOfAnEvent; }

 private:
  static constexpr uint64_t kBytesOfAnEvent = 96;

  // Neither map keeps an empty entry.
  absl::flat_hash_map<std::string, uint64_t> signals_;
  absl::flat_hash_map<std::string, absl::btree_set<WaitId>> waits_;
  uint64_t name_bytes_ = 0;  // In signals_.
};

}  // namespace weft
