#include "tests/random/dense.h"

#include <algorithm>
#include <cstring>

#include "client/transport/array.h"

namespace weft::test {

int64_t Volume(const Index& extents) {
  return std::ranges::fold_left(extents, int64_t{1}, std::multiplies<>());
}

int64_t Box::CountShared(const Box& other) const {
  int64_t count = 1;
  for (size_t d = 0; d < begin.size(); ++d) {
    const int64_t end = std::min(begin[d] + extents[d], other.begin[d] + other.extents[d]);
    count *= std::max<int64_t>(0, end - std::max(begin[d], other.begin[d]));
  }
  return count;
}

void Box::ForEach(absl::FunctionRef<void(const Index&)> visit) const {
  Index index = begin;
  for (int64_t left = Volume(extents); left > 0; --left) {
    visit(index);
    for (size_t d = index.size(); d-- > 0 && ++index[d] == begin[d] + extents[d];) {
      index[d] = begin[d];
    }
  }
}

uint64_t& Dense::At(const Index& index) {
  int64_t flat = 0;
  for (size_t d = 0; d < shape.size(); ++d) flat = flat * shape[d] + index[d] % shape[d];
  return elements[flat];
}

Dense Dense::Gather(const Box& box) {
  Dense part{box.extents};
  box.ForEach([&](const Index& index) { part.elements.push_back(At(index)); });
  return part;
}

void Dense::Scatter(const Box& box, const Dense& part) {
  auto next = part.elements.begin();
  box.ForEach([&](const Index& index) { At(index) = *next++; });
}

Index ShapeOf(const v1::Layout& layout) { return {layout.shape().begin(), layout.shape().end()}; }

Box TileBox(const v1::Layout& layout, const Index& tile) {
  Box box = Box::Whole(ShapeOf(layout));
  for (size_t d = 0; d < tile.size(); ++d) {
    box.begin[d] = tile[d] * layout.tile(d);
    box.extents[d] = std::min(layout.tile(d), layout.shape(d) - box.begin[d]);
  }
  return box;
}

std::vector<Index> TilesOf(const v1::Layout& layout) {
  Index counts;
  for (int d = 0; d < layout.tile_size(); ++d) {
    counts.push_back((layout.shape(d) + layout.tile(d) - 1) / layout.tile(d));
  }
  std::vector<Index> tiles;
  Box::Whole(counts).ForEach([&](const Index& tile) { tiles.push_back(tile); });
  return tiles;
}

Dense Decode(const v1::Layout& layout, std::string_view bytes) {
  const size_t width = client::ElementBytes(layout);
  Dense array{ShapeOf(layout)};
  for (size_t at = 0; at + width <= bytes.size(); at += width) {
    std::memcpy(&array.elements.emplace_back(), &bytes[at], width);
  }
  return array;
}

std::string Encode(const v1::Layout& layout, const Dense& array) {
  const size_t width = client::ElementBytes(layout);
  std::string bytes;
  for (const uint64_t& element : array.elements) {
    bytes.append(reinterpret_cast<const char*>(&element), width);
  }
  return bytes;
}

}  // namespace weft::test
