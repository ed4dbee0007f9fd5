#include "core/graph/layout.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/graph/ids.h"

namespace weft {
namespace {

struct DTypeFacts {
  std::string_view name;
  uint32_t bytes;
};

constexpr std::array<DTypeFacts, 16> kDTypes = {{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
    {"c64", 8},
    {"c128", 16},
    {"struct", 0},
}};

}  // namespace

std::string_view DTypeName(DType dtype) { return kDTypes[Number(dtype) - 1].name; }
uint32_t DTypeBytes(DType dtype) { return kDTypes[Number(dtype) - 1].bytes; }

std::string ElementType::Name() const {
  return dtype == DType::kStruct ? struct_name : std::string(DTypeName(dtype));
}

int64_t ElementCount(const Extents& extents) {
  if (std::ranges::contains(extents, 0)) return 0;  // Before the others can overflow.
  int64_t count = 1;
  for (const int64_t extent : extents) count *= extent;
  return count;
}

Box Intersect(const Box& a, const Box& b) {
  Box both = a;
  for (size_t d = 0; d < a.begin.size(); ++d) {
    both.begin[d] = std::max(a.begin[d], b.begin[d]);
    const int64_t end = std::min(a.begin[d] + a.extents[d], b.begin[d] + b.extents[d]);
    both.extents[d] = std::max<int64_t>(end - both.begin[d], 0);
  }
  return both;
}

Box Within(const Box& part, const Box& whole) {
  Box box = Intersect(part, whole);
  for (size_t d = 0; d < box.begin.size(); ++d) box.begin[d] -= whole.begin[d];
  return box;
}

Extents Layout::TileCounts() const {
  Extents counts(tile.size());
  for (size_t d = 0; d < tile.size(); ++d) {
    counts[d] = shape[d] / tile[d] + (shape[d] % tile[d] == 0 ? 0 : 1);
  }
  return counts;
}

uint32_t Layout::PieceCount() const { return ElementCount(TileCounts()); }

uint32_t Layout::PieceAt(const Extents& tile_index) const {
  const Extents counts = TileCounts();
  int64_t piece = 0;
  for (size_t d = 0; d < counts.size(); ++d) piece = piece * counts[d] + tile_index[d];
  return piece;
}

Extents Layout::TileIndex(uint32_t piece) const {
  Extents index = TileCounts();
  for (size_t d = index.size(); d-- > 0;) {
    const int64_t count = index[d];
    index[d] = piece % count;
    piece /= count;
  }
  return index;
}

Box Layout::PieceBox(uint32_t piece) const {
  Box box = Box::Whole(shape);
  const Extents index = TileIndex(piece);
  for (size_t d = 0; d < index.size(); ++d) {
    box.begin[d] = index[d] * tile[d];
    box.extents[d] = std::min(tile[d], shape[d] - box.begin[d]);
  }
  return box;
}

// It runs for each operand of each task, and so makes no lists on the way.
uint64_t Layout::PieceBytes(uint32_t piece) const {
  if (tile.empty()) return bytes();
  uint64_t size = type.bytes();
  for (size_t d = tile.size(); d-- > 1;) {
    const int64_t count = (shape[d] - 1) / tile[d] + 1;
    size *= std::min(tile[d], shape[d] - piece % count * tile[d]);
    piece /= count;
  }
  return size * std::min(tile[0], shape[0] - piece * tile[0]);
}

void Layout::ForEachPiece(const Box& box, absl::FunctionRef<void(uint32_t)> visit) const {
  if (ElementCount(box.extents) == 0) return;
  Extents first(tile.size());
  for (size_t d = 0; d < tile.size(); ++d) first[d] = box.begin[d] / tile[d];
  for (Extents index = first;;) {
    visit(PieceAt(index));
    size_t d = tile.size();
    for (; d > 0; --d) {
      if (++index[d - 1] <= (box.begin[d - 1] + box.extents[d - 1] - 1) / tile[d - 1]) break;
      index[d - 1] = first[d - 1];
    }
    if (d == 0) return;
  }
}

void Layout::ForEachStretch(uint64_t offset, uint64_t length,
                            absl::FunctionRef<void(uint32_t, uint64_t, uint64_t)> visit) const {
  if (tile.empty()) {
    if (length > 0) visit(0, offset, length);
    return;
  }
  const Extents counts = TileCounts();
  const uint64_t element_bytes = type.bytes();
  while (length > 0) {
    int64_t element = static_cast<int64_t>(offset / element_bytes);
    int64_t piece = 0;
    int64_t piece_stride = 1;
    int64_t inside = 0;
    int64_t inside_stride = 1;
    int64_t left_in_row = 0;
    for (size_t d = shape.size(); d-- > 0;) {
      const int64_t at = element % shape[d];
      const int64_t extent = std::min(tile[d], shape[d] - at / tile[d] * tile[d]);
      if (d + 1 == shape.size()) left_in_row = extent - at % tile[d];
      piece += at / tile[d] * piece_stride;
      inside += at % tile[d] * inside_stride;
      piece_stride *= counts[d];
      inside_stride *= extent;
      element /= shape[d];
    }
    const uint64_t into_element = offset % element_bytes;
    const uint64_t stretch = std::min(length, left_in_row * element_bytes - into_element);
    visit(piece, inside * element_bytes + into_element, stretch);
    offset += stretch;
    length -= stretch;
  }
}

std::string Layout::Name() const {
  std::string name = type.Name();
  if (!shape.empty()) absl::StrAppend(&name, "[", absl::StrJoin(shape, ", "), "]");
  if (!tile.empty()) absl::StrAppend(&name, " in tiles of [", absl::StrJoin(tile, ", "), "]");
  return name;
}

bool Holds(DType to, DType from) {
  if (!IsInteger(to) || !IsInteger(from)) return true;
  if (IsSigned(to) == IsSigned(from)) return DTypeBytes(to) >= DTypeBytes(from);
  return IsSigned(to) && DTypeBytes(to) > DTypeBytes(from);
}

}  // namespace weft
