#pragma once

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/cpu_abi.h"

namespace weft::cpu {

// Between barriers, each lane of a warp runs to the next barrier before the next lane starts. This
// finds the use of shared memory that would see another value if the lanes moved in lockstep.
class LockstepWatch {
 public:
  // Call this when threads have synchronised, since earlier accesses can then no longer conflict.
  void Forget() { stale_ = true; }

  bool IsBrokenBy(const Touch& touch);

 private:
  // Earlier lanes' latest statement to read an element, or to write it; 0 for none.
  class Latest {
   public:
    uint32_t Before(uint32_t thread) const;
    void Note(uint32_t thread, uint32_t statement);

   private:
    uint32_t thread_ = 0;
    uint32_t of_all_ = 0;
    uint32_t of_others_ = 0;
  };
  struct Element {
    Latest read;
    Latest written;
  };

  uint32_t StatementOf(const Touch& touch);

  absl::flat_hash_map<uintptr_t, Element> elements_;
  bool stale_ = true;
  Touch statement_start_{};  // The running thread's first touch in its present statement.
  bool has_looped_ = false;
};

// The calling thread's storage for the __shared__ variables of the library that has `entry`.
std::span<const std::byte> StaticSharedMemory(const Entry& entry);

}  // namespace weft::cpu
