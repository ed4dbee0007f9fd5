// The coherence state of one piece: where it is allocated, and where it is valid.
#pragma once

#include <cstdint>
#include <utility>

#include "core/graph/place_set.h"

namespace weft {

// The numbers are those of the public API.
enum class Msir : uint8_t { kInvalid, kShared, kModified, kReduction };

// The instances of one piece. Its form keeps the rule that a Modified instance is the only valid
// one. A piece with no bytes has a value, or not, like any other, but is never allocated.
struct PieceState {
  PlaceSet valid;
  PlaceSet allocated;
  bool modified = false;  // The one valid instance is Modified rather than Shared.
  bool failed = false;    // A failed job may have written it. Nothing is valid.

  bool HasValue() const { return !valid.empty(); }

  Msir At(Place place) const {
    if (!valid.Has(place)) return Msir::kInvalid;
    return modified ? Msir::kModified : Msir::kShared;
  }

  // The place to copy from: a device before the host for a device, since peers are closer.
  Place CheapestSource(Place target) const {
    PlaceSet devices = valid;
    devices.Remove(Place::kHost);
    if (valid.Has(target)) return target;
    return devices.empty() ? Place::kHost : devices.First();
  }

  void CopiedTo(Place place) {
    valid.Add(place);
    modified = false;
  }
  void WrittenAt(Place place) {
    valid = PlaceSet(place);
    modified = true;
    failed = false;
  }
  // Some other instance must be valid, if this one was.
  void Evicted(Place place) {
    if (valid.Has(place) && valid.size() == 2) modified = true;
    valid.Remove(place);
    allocated.Remove(place);
  }
  void LoseValue() {
    valid = {};
    modified = false;
  }

  bool operator==(const PieceState&) const = default;
};

}  // namespace weft
