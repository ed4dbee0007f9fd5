#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace weft {

// One job's view of a word that counts the Commits of its plan instance, modulo 2^32.
struct ProgressWord {
  // Close to the wrap, so that tests exercise what would otherwise take hours of jobs to reach.
  static constexpr uint32_t kFirstCount = UINT32_MAX - 1;

  uint32_t* word = nullptr;
  uint32_t base = 0;  // The count when the job starts.

  // The number of Commits that this job and later ones have passed.
  uint32_t Passed() const {
    return std::max(static_cast<int32_t>(std::atomic_ref(*word).load() - base), 0);
  }
};

}  // namespace weft
