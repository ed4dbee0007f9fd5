#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/graph/place.h"

namespace weft {

class PlaceSet {
 public:
  constexpr PlaceSet() = default;
  constexpr explicit PlaceSet(Place place) : bits_(1U << Number(place)) {}

  static constexpr PlaceSet OfDevices(size_t count) {
    PlaceSet all;
    all.bits_ = static_cast<uint32_t>((uint64_t{2} << count) - 2);
    return all;
  }

  bool Has(Place place) const { return !(*this & PlaceSet(place)).empty(); }
  bool HasAll(PlaceSet places) const { return (*this & places) == places; }
  bool Meets(PlaceSet places) const { return !(*this & places).empty(); }
  bool empty() const { return bits_ == 0; }
  int size() const { return std::popcount(bits_); }
  Place First() const { return static_cast<Place>(std::countr_zero(bits_)); }

  void Add(Place place) { bits_ |= PlaceSet(place).bits_; }
  void Add(PlaceSet places) { bits_ |= places.bits_; }
  void Remove(Place place) { bits_ &= ~PlaceSet(place).bits_; }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (PlaceSet rest = *this; !rest.empty(); rest.Remove(rest.First())) visit(rest.First());
  }

  friend PlaceSet operator&(PlaceSet a, PlaceSet b) {
    a.bits_ &= b.bits_;
    return a;
  }
  bool operator==(const PlaceSet&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, PlaceSet set) {
    return H::combine(std::move(hash), set.bits_);
  }

 private:
  uint32_t bits_ = 0;
};

}  // namespace weft
