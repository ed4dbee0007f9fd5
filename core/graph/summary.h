// What a kernel does with the memory that its arguments point at, as read from its PTX. It holds
// for any launch; core/graph/footprint.h works it out for one.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

namespace weft {

// A number that a launch gives its threads.
struct Symbol {
  enum class Kind : uint8_t {
    kArgument,  // The integer at byte `at` of the arguments.
    // For the rest, `at` is a dimension. A for_each has only kThread, which stands for its indices.
    kThread,
    kBlock,
    kBlockExtent,
    kGridExtent,
  };

  Kind kind = Kind::kArgument;
  uint32_t at = 0;
  uint8_t bytes = 0;
  bool is_signed = false;

  auto operator<=>(const Symbol&) const = default;
};

struct Term {
  std::vector<Symbol> factors;  // Sorted.
  int64_t coefficient = 0;
};

// A sum of terms, in whole numbers that never wrap around.
using Polynomial = std::vector<Term>;

// A thread meets a condition if none of its polynomials is negative.
using Condition = std::vector<Polynomial>;

// One instruction's use of global memory.
struct MemoryUse {
  enum class Kind : uint8_t {
    kLoad,
    kStore,
    kAtomic,
    kEscape,  // The pointer goes where it can't be followed, such as to a function or to memory.
  };

  // A thread makes the access if and only if it meets `condition`.
  struct Exact {
    Polynomial address;
    uint32_t bytes = 0;
    Condition condition;
    // Unless every thread of the launch meets this, some number wraps around, and none of this
    // holds.
    Condition assumption;
  };

  Kind kind = Kind::kLoad;
  std::vector<uint32_t>
      sources;         // The 8-byte words of the arguments that its address may come from.
  uint32_t block = 0;  // Uses in one basic block run in the order of the list.
  std::optional<Exact> exact;
};

struct Summary {
  bool is_opaque = true;  // Then the kernel may do anything.
  std::vector<MemoryUse> uses;
};

}  // namespace weft
