#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/graph/place.h"
#include "core/memory/slab.h"
#include "server/keeper/keeper.h"

namespace weft {

struct Slab;

// A range of a slab, given back when this goes, on whichever thread.
class Allocation {
 public:
  Allocation(std::shared_ptr<Slab> slab, uint64_t offset, uint64_t bytes);
  // A part of another, which it keeps alive.
  Allocation(std::shared_ptr<Allocation> whole, uint64_t offset);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  SlabAddress address() const;
  Keeper::Side side() const;
  char* data() const;  // Only at the host.

 private:
  std::shared_ptr<Slab> slab_;
  uint64_t offset_;
  uint64_t owned_bytes_ = 0;
  std::shared_ptr<Allocation> whole_;
};

// One tenant's slabs, and what is used in them.
class Memory {
 public:
  // Budgets are by Number(place). `on_empty_slab` is called, on any thread, at most once between
  // Trims.
  Memory(Keeper& keeper, std::vector<uint64_t> budgets, absl::AnyInvocable<void()> on_empty_slab);
  ~Memory();

  // RESOURCE_EXHAUSTED past the budget, or when the device is full.
  absl::StatusOr<std::shared_ptr<Allocation>> Allocate(Place place, uint64_t bytes);
  // Closes the slabs that hold nothing, and says which. Their memory is free once the worker drops
  // them.
  std::vector<SlabId> Trim();

  bool IsWithinBudget(Place place, uint64_t more_bytes) const;
  const std::vector<uint64_t>& budgets() const { return budgets_; }
  std::vector<uint64_t> Used() const;

  struct Ledger;

 private:
  absl::StatusOr<std::shared_ptr<Slab>> MakeSlab(Place place, uint64_t at_least);

  Keeper& keeper_;
  const std::vector<uint64_t> budgets_;
  const std::shared_ptr<Ledger> ledger_;
  std::vector<std::vector<std::shared_ptr<Slab>>> slabs_;  // By Number(place).
  uint64_t next_slab_ = 1;
};

}  // namespace weft
