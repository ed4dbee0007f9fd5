#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/btree_map.h"
#include "core/memory/range_allocator.h"
#include "core/plan/builder.h"
#include "core/plan/plan.h"

namespace weft {

// A job's own memory at one place, laid out while it is planned.
class Scratch {
 public:
  Scratch(PlanBuilder& builder, Place place, uint64_t limit);

  // Nothing if there is no room under the limit.
  std::optional<BufferId> Take(uint64_t bytes, const std::string& name);
  // Frees the buffer's memory for later steps. Steps that were already added may still use it.
  void GiveBack(BufferId buffer);
  // Packs what is taken next from the start.
  void Rewind() { ranges_.Rewind(); }

  std::optional<RegionId> region() const { return region_; }
  uint64_t limit() const { return limit_; }

 private:
  struct Occupant {
    uint64_t end = 0;
    BufferId buffer{};
  };

  void Occupy(uint64_t begin, uint64_t end, BufferId buffer);

  PlanBuilder& builder_;
  Place place_;
  uint64_t limit_;
  RangeAllocator ranges_;
  std::optional<RegionId> region_;
  absl::btree_map<uint64_t, Occupant> occupants_;  // The latest buffer at each offset.
};

}  // namespace weft
