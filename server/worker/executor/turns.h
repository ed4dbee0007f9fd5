#pragma once

#include <chrono>
#include <vector>

#include "absl/status/status.h"
#include "base/mapping.h"
#include "base/unique_fd.h"
#include "core/graph/place_set.h"
#include "server/protocol/turn_page.h"

namespace weft {

// A worker's side of the TurnPage protocol, for all devices. A worker that has no pages always has
// every turn.
//
// Work that needs several devices asks for their turns one at a time, in their order, and keeps no
// later one while it waits for an earlier one. So no two workers can wait for each other.
class Turns {
 public:
  absl::Status SetPages(int fd, uint32_t devices);
  void SetBell(UniqueFd bell) { bell_ = std::move(bell); }

  // Readable when a turn may have changed; -1 if there is no bell.
  int bell_fd() const { return bell_.get(); }
  void AnswerBell();

  // Returns true if work on these devices may be queued now. Otherwise it asks weftd for a turn.
  bool Take(PlaceSet devices);
  // The turns that work on these devices keeps or asks for while it waits.
  PlaceSet KeptFor(PlaceSet devices) const;
  // Gives back the turns of devices that aren't `busy`, unless they are `wanted` and may be kept.
  // Returns the devices that it gave back to another worker.
  PlaceSet Rest(PlaceSet busy, PlaceSet wanted);

  bool IsAnyRecalled(PlaceSet devices) const;
  // How long work on these devices may run between chances to yield; zero means no limit.
  std::chrono::nanoseconds SliceOn(PlaceSet devices) const;

 private:
  struct Turn {
    Place device = Place::kHost;
    TurnPage* page = nullptr;
    bool used = false;  // Whether anything has been queued in this turn.
  };

  bool Hold(Turn& turn);
  bool Rest(Turn& turn, bool has_more);

  Mapping mapping_;
  std::vector<Turn> turns_;
  UniqueFd bell_;
};

}  // namespace weft
