#include "core/schedule/slice_cache.h"

namespace weft {

void SliceCache::Use(Entry& entry) {
  Remove(entry);
  const bool keeps = ++entry.uses_ >= kUsesToKeep && MakeRoomToKeep(entry);
  entry.list_ = keeps ? &kept_ : &passing_;
  entry.position_ = entry.list_->insert(entry.list_->end(), &entry);
  entry.last_use_ = ++clock_;
  if (keeps) kept_branches_ += entry.branches_;
  if (passing_.size() > kMostPassing) Drop(*passing_.front());
}

// Drops only slices that have been unused since before this entry's last use.
bool SliceCache::MakeRoomToKeep(const Entry& entry) {
  if (entry.branches_ > kMostKeptBranches) return false;
  while (kept_branches_ + entry.branches_ > kMostKeptBranches) {
    if (kept_.front()->last_use_ > entry.last_use_) return false;
    Drop(*kept_.front());
  }
  return true;
}

void SliceCache::Remove(Entry& entry) {
  if (entry.list_ == &kept_) kept_branches_ -= entry.branches_;
  if (entry.list_ != nullptr) std::exchange(entry.list_, nullptr)->erase(entry.position_);
}

void SliceCache::Drop(Entry& entry) {
  Remove(entry);
  entry.drop_();
}

}  // namespace weft
