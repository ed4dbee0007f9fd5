#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/protocol/worker.h"
#include "server/worker/backend/backend.h"

namespace weft {

// The slabs that weftd has sent. Each is mapped at its first use, since pinning touches every page.
class SlabTable {
 public:
  explicit SlabTable(Backend& backend) : backend_(backend) {}

  void Add(const to_worker::AddSlab& slab, UniqueFd fd);
  void Drop(SlabId id) { slabs_.erase(id); }
  absl::StatusOr<char*> Resolve(const SlabAddress& address, uint64_t bytes);

 private:
  struct Slab {
    Place place;
    uint64_t bytes;
    UniqueFd fd;  // Closed once the slab is mapped.
    MappedSlab mapped;
  };

  Backend& backend_;
  absl::flat_hash_map<SlabId, Slab> slabs_;
};

}  // namespace weft
