// Works out a kernel's summary for one launch: what it does through each pointer argument.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/footprint/cases.h"
#include "core/graph/bad_index.h"
#include "core/graph/kernel.h"

namespace weft {

// Positions are in bytes from the operand's start.
struct Footprint {
  // How the elements that a thread touches depend on the thread.
  enum class Shape : uint8_t { kNothing, kOneToOne, kNeighbourhood, kSlice, kFixed, kUnknown };
  // Two indices of a for_each that surely meet at an element, and not just to update it.
  struct Conflict {
    bool both_store = false;
    int64_t byte = 0;
    Point storer{};
    Point other{};
  };

  bool may_read = false;
  bool surely_reads_first = false;  // Before it can have stored anything there.
  bool may_store = false;
  bool surely_stores = false;
  bool might_store = false;   // By a store that can't be tied to one operand.
  int64_t written_bytes = 0;  // So many from the start are surely written.
  bool stays_inside = true;
  std::optional<BadIndex> bad_index;  // One that is sure to be used.
  Pointer::Sharing sharing = Pointer::Sharing::kNone;
  std::optional<Conflict> conflict;

  // These are found only if asked for.
  Shape shape = Shape::kNothing;
  int64_t begin = INT64_MAX;  // No access is before this, or at `end` or later.
  int64_t end = INT64_MIN;
};

// Returns a footprint for each of the launch's relocations. The summary mustn't be opaque, nor the
// launch empty.
std::vector<Footprint> FootprintsOf(const Summary& summary, const Launch& launch,
                                    bool with_shapes = false);

// Returns "i = 1, j = 0".
std::string IndicesAt(const Point& point, uint32_t rank);

}  // namespace weft
