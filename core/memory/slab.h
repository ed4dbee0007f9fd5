// Names a slab of memory, and a position in one, in a way that holds in every process.
#pragma once

#include <cstdint>

namespace weft {

enum class SlabId : uint64_t {};

struct SlabAddress {
  SlabId slab{};
  uint64_t offset = 0;

  bool operator==(const SlabAddress&) const = default;
};

}  // namespace weft
