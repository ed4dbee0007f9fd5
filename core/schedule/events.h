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
  // The wait that this ends, if there is one.
  std::optional<WaitId> Signal(const std::string& event);
  // Whether it took a signal at once. Ids must ascend.
  bool Await(const std::string& event, WaitId wait);
  void Abandon(const std::string& event, WaitId wait);

 private:
  // Neither holds an event that has nothing.
  absl::flat_hash_map<std::string, uint64_t> signals_;
  absl::flat_hash_map<std::string, absl::btree_set<WaitId>> waits_;
};

}  // namespace weft
