#include "core/schedule/deadlock.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

// The events that someone would signal even if the suspects never went on.
absl::flat_hash_set<std::string> StillSignalled(std::span<const Contender> contenders,
                                                const std::vector<size_t>& suspects) {
  absl::flat_hash_set<std::string> events;
  absl::flat_hash_map<uintptr_t, bool> held;  // Data that stuck jobs hold; true if exclusively.
  for (size_t index = 0; index < contenders.size(); ++index) {
    const Contender& contender = contenders[index];
    const bool behind =
        contender.queued && std::ranges::any_of(contender.uses, [&](const Contender::Use& use) {
          const auto holder = held.find(use.data);
          return holder != held.end() && (holder->second || use.exclusive);
        });
    if (behind || std::ranges::binary_search(suspects, index)) {
      for (const Contender::Use& use : contender.uses) held[use.data] |= use.exclusive;
    } else {
      events.insert(contender.signals.begin(), contender.signals.end());
    }
  }
  return events;
}

}  // namespace

std::vector<size_t> FindDeadlocked(std::span<const Contender> contenders) {
  const absl::flat_hash_set<std::string> signalled = StillSignalled(contenders, {});
  std::vector<size_t> suspects;
  for (size_t index = 0; index < contenders.size(); ++index) {
    const std::optional<std::string>& event = contenders[index].awaited;
    if (event && signalled.contains(*event) &&
        !std::ranges::contains(contenders[index].signals, *event)) {
      suspects.push_back(index);
    }
  }
  while (true) {
    const absl::flat_hash_set<std::string> coming = StillSignalled(contenders, suspects);
    const auto is_freed = [&](size_t index) {
      return coming.contains(contenders[index].awaited.value_or(""));
    };
    if (std::erase_if(suspects, is_freed) == 0) return suspects;
  }
}

}  // namespace weft
