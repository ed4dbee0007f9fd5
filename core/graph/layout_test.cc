#include "core/graph/layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tuple>
#include <vector>

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

Layout Ragged() { return {{DType::kI32}, {3, 3}, {2, 2}}; }

TEST(Layout, EdgeTilesAreSmaller) {
  EXPECT_EQ(Ragged().PieceCount(), 4);
  EXPECT_EQ(Ragged().PieceBox(Ragged().PieceAt({0, 1})), (Box{{0, 2}, {2, 1}}));
  EXPECT_EQ(Ragged().PieceBytes(3), 4);
}

TEST(Layout, ABoxMeetsOnlyTheTilesThatItOverlaps) {
  std::vector<uint32_t> pieces;
  Ragged().ForEachPiece({{1, 2}, {2, 1}}, [&](uint32_t piece) { pieces.push_back(piece); });

  EXPECT_THAT(pieces, ElementsAre(1, 3));
}

TEST(Layout, AByteRangeMayStartAndEndInsideElementsOfDifferentTiles) {
  std::vector<std::tuple<uint32_t, uint64_t, uint64_t>> stretches;
  Ragged().ForEachStretch(6, 16, [&](uint32_t piece, uint64_t offset, uint64_t length) {
    stretches.emplace_back(piece, offset, length);
  });

  EXPECT_THAT(stretches, ElementsAre(FieldsAre(0, 6, 2), FieldsAre(1, 0, 4), FieldsAre(0, 8, 8),
                                     FieldsAre(1, 4, 2)));
}

}  // namespace
}  // namespace weft
