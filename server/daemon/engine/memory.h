#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/graph/place.h"
#include "core/memory/slab.h"
#include "server/daemon/machine/ledger.h"
#include "server/devices/device_manager.h"

namespace weft {

struct Slab;

// A range of a slab. Destroying it, on any thread, frees the range.
class Allocation {
 public:
  Allocation(std::shared_ptr<Slab> slab, uint64_t offset, uint64_t bytes);
  // Makes a view into `whole`, which it keeps alive.
  Allocation(std::shared_ptr<Allocation> whole, uint64_t offset);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  SlabAddress address() const;
  DeviceManager::Side side() const;
  char* data() const;  // Only at the host.

 private:
  std::shared_ptr<Slab> slab_;
  uint64_t offset_;
  uint64_t owned_bytes_ = 0;
  std::shared_ptr<Allocation> whole_;
};

// A slab that is no longer used. It counts in the ledger until this is destroyed, since its memory
// is free only once the worker has unmapped it too.
struct ClosedSlab {
  SlabId id{};
  Place place = Place::kHost;
  uint64_t bytes = 0;
  std::shared_ptr<Slab> slab;
};

// Allocates one tenant's memory from slabs, within the budget that the ledger gives it. It is for
// the tenant's thread.
class Memory {
 public:
  enum class Terms : uint8_t {
    kPlain,
    kOverdraft,  // The allocation may exceed the budget.
    kOwnSlab,    // For a client to map: in a new slab, which never holds anything else.
  };

  // `on_empty_slab` is called, on any thread, at most once between Trims.
  Memory(DeviceManager& device_manager, std::shared_ptr<Account> account,
         absl::AnyInvocable<void()> on_empty_slab);
  ~Memory();

  // Returns RESOURCE_EXHAUSTED past the budget, or if the device is full. `shortfall` then says
  // which.
  absl::StatusOr<std::shared_ptr<Allocation>> Allocate(
      Place place, uint64_t bytes, Terms terms = Terms::kPlain,
      std::optional<Shortfall>* shortfall = nullptr);
  // Closes the empty slabs, except the smallest, which every job needs. Given a place that is
  // `full`, it closes all the empty ones there instead.
  std::vector<ClosedSlab> Trim(std::optional<Place> full = std::nullopt);

  DeviceManager& device_manager() const { return device_manager_; }
  Account& account() const;
  const Usage& usage() const { return account().usage(); }
  size_t place_count() const { return slabs_.size(); }
  // Returns each device's budget, limited by `caps` unless that is empty.
  std::vector<uint64_t> DeviceBudgets(std::span<const uint64_t> caps = {}) const;

  struct Shared;

 private:
  absl::StatusOr<std::shared_ptr<Slab>> MakeSlab(Place place, uint64_t at_least, bool own,
                                                 std::optional<Shortfall>& shortfall);

  DeviceManager& device_manager_;
  const std::shared_ptr<Shared> shared_;
  std::vector<std::vector<std::shared_ptr<Slab>>> slabs_;  // By Number(place).
  uint64_t next_slab_ = 1;
};

// Copies for the device manager to make. They keep their sources and their targets alive.
class Copies {
 public:
  explicit Copies(Memory& memory) : memory_(&memory), device_manager_(&memory.device_manager()) {}

  void Add(std::shared_ptr<Allocation> from, std::shared_ptr<Allocation> to, uint64_t bytes);
  void Add(Copies others);
  // Adds a copy to new host memory, and returns that memory.
  absl::StatusOr<std::shared_ptr<Allocation>> AddToHost(std::shared_ptr<Allocation> from,
                                                        uint64_t bytes, Memory::Terms terms);
  bool empty() const { return transfers_.empty(); }
  uint64_t bytes() const;
  // Makes the copies. Any thread may call this, even after the Memory has gone.
  absl::Status operator()() const { return device_manager_->Copy(transfers_); }

 private:
  Memory* memory_;
  DeviceManager* device_manager_;
  std::vector<DeviceManager::Transfer> transfers_;
  std::vector<std::shared_ptr<Allocation>> kept_;
};

}  // namespace weft
