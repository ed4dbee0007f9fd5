#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <utility>

namespace weft {

// Decides which of a worker's slices keep what was built for them. Each branch of a CUDA graph
// takes 112 KiB of the GPU, which the driver reuses but never gives back, and most slices run once.
//
// So a slice *passes* through a short queue, until it has been used often enough to be *kept*. Of a
// job with more slices than can be kept, the same ones are kept from run to run.
class SliceCache {
 public:
  static constexpr size_t kMostPassing = 16;
  static constexpr uint64_t kUsesToKeep = 4;
  static constexpr uint64_t kMostKeptBranches = 1024;

  // One slice's place in the cache. An entry must not outlive its cache.
  class Entry {
   public:
    // `drop` frees what was built for the slice. It is called during another entry's Use.
    Entry(SliceCache& cache, uint32_t branches, std::function<void()> drop)
        : cache_(cache), branches_(branches), drop_(std::move(drop)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { cache_.Remove(*this); }

    // Call it before building, so that what is dropped makes room.
    void Use() { cache_.Use(*this); }

   private:
    friend SliceCache;

    SliceCache& cache_;
    uint32_t branches_;
    std::function<void()> drop_;
    uint64_t uses_ = 0;
    uint64_t last_use_ = 0;
    std::list<Entry*>* list_ = nullptr;
    std::list<Entry*>::iterator position_;
  };

 private:
  void Use(Entry& entry);
  bool MakeRoomToKeep(const Entry& entry);
  void Remove(Entry& entry);
  void Drop(Entry& entry);

  // Both in the order of their last use.
  std::list<Entry*> passing_;
  std::list<Entry*> kept_;
  uint64_t kept_branches_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace weft
