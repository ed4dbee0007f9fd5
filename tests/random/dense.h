// Arrays as the interpreter keeps them: whole and row-major, with each element's bits in a word.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "weft/v1/data.pb.h"

namespace weft::test {

using Index = absl::InlinedVector<int64_t, 4>;

int64_t Volume(const Index& extents);

struct Box {
  Index begin;
  Index extents;

  static Box Whole(const Index& shape) { return {Index(shape.size(), 0), shape}; }
  int64_t CountShared(const Box& other) const;
  void ForEach(absl::FunctionRef<void(const Index&)> visit) const;  // In row-major order.
};

struct Dense {
  Index shape;
  std::vector<uint64_t> elements;

  // Each index wraps around its extent.
  uint64_t& At(const Index& index);
  uint64_t& Flat(int64_t index) { return elements[index % size()]; }
  int64_t size() const { return elements.size(); }

  Dense Gather(const Box& box);
  void Scatter(const Box& box, const Dense& part);

  bool operator==(const Dense&) const = default;
};

Index ShapeOf(const v1::Layout& layout);
Box TileBox(const v1::Layout& layout, const Index& tile);  // All of it, for no tile.
std::vector<Index> TilesOf(const v1::Layout& layout);      // One empty index if it isn't tiled.

Dense Decode(const v1::Layout& layout, std::string_view bytes);
std::string Encode(const v1::Layout& layout, const Dense& array);

}  // namespace weft::test
