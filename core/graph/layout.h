// Element types, shapes and tiling: how an array's elements lie in its pieces.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace weft {

// The numbers are those of the public API.
enum class DType : uint8_t {
  kBool = 1,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBf16,
  kF32,
  kF64,
  kC64,
  kC128,
  kStruct,
};

std::string_view DTypeName(DType dtype);
uint32_t DTypeBytes(DType dtype);  // 0 for kStruct.
constexpr bool IsInteger(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kU64; }
constexpr bool IsReal(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF64; }
constexpr bool IsSigned(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kI64; }
// False if `from` has integers that `to` lacks.
bool Holds(DType to, DType from);
constexpr bool IsComplex(DType dtype) { return dtype == DType::kC64 || dtype == DType::kC128; }
constexpr DType RealPart(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}

struct ElementType {
  DType dtype = DType::kU8;
  std::string struct_name;
  uint32_t struct_bytes = 0;

  uint32_t bytes() const { return dtype == DType::kStruct ? struct_bytes : DTypeBytes(dtype); }
  std::string Name() const;
  bool operator==(const ElementType&) const = default;
};

constexpr int kMaxRank = 8;
constexpr int kMaxTiledRank = 4;     // A step copies boxes of no more dimensions.
constexpr int kMaxIndices = 4;       // Of a for_each.
constexpr int kMaxCapturedRank = 4;  // Of data that a captured function is given.
using Extents = std::vector<int64_t>;

int64_t ElementCount(const Extents& extents);

// A rectangular part of an array.
struct Box {
  Extents begin;
  Extents extents;

  static Box Whole(const Extents& shape) { return {Extents(shape.size(), 0), shape}; }
  bool operator==(const Box&) const = default;
};

Box Intersect(const Box& a, const Box& b);
// What `whole` has of `part`, counted from the corner of `whole`.
Box Within(const Box& part, const Box& whole);

// An array is made of pieces, each dense and row-major: its tiles in row-major order, or just
// itself. A tiled array with no elements has no pieces.
struct Layout {
  ElementType type;
  Extents shape;
  Extents tile;  // Empty, or positive and of the shape's rank.

  uint64_t bytes() const { return ElementCount(shape) * type.bytes(); }
  Extents TileCounts() const;
  uint32_t PieceCount() const;
  uint32_t PieceAt(const Extents& tile_index) const;
  Extents TileIndex(uint32_t piece) const;  // Empty unless tiled.
  Box PieceBox(uint32_t piece) const;
  Extents PieceShape(uint32_t piece) const { return PieceBox(piece).extents; }
  uint64_t PieceBytes(uint32_t piece) const;

  // Visits the pieces that have an element in `box`, in order.
  void ForEachPiece(const Box& box, absl::FunctionRef<void(uint32_t piece)> visit) const;

  // Visits, in order, the stretches of pieces that hold a range of the array's row-major bytes.
  void ForEachStretch(
      uint64_t offset, uint64_t length,
      absl::FunctionRef<void(uint32_t piece, uint64_t offset, uint64_t length)> visit) const;

  std::string Name() const;  // "f32[64, 64]"
  bool operator==(const Layout&) const = default;
};

}  // namespace weft
