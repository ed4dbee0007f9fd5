#include "client/cli/print.h"

#include <gtest/gtest.h>

#include <numeric>

namespace weft::client {
namespace {

Array Counting(const std::vector<int64_t>& shape) {
  const v1::Layout layout = MakeLayout(v1::I32, shape);
  std::vector<int32_t> values(*TotalBytes(layout) / sizeof(int32_t));
  std::iota(values.begin(), values.end(), 0);
  return {layout, BytesOf(values)};
}

TEST(Print, JsonNestsAsTheShapeDoes) {
  EXPECT_EQ(JsonValue(Counting({})), "0");
  EXPECT_EQ(JsonValue(Counting({2, 1, 2})), "[[[0, 1]], [[2, 3]]]");
  EXPECT_EQ(JsonValue(Counting({2, 0})), "[[], []]");
}

TEST(Print, AnyTextMakesAValidJsonString) {
  EXPECT_EQ(JsonString("a\"\n\xff"), "\"a\\\"\\n\xEF\xBF\xBD\"");
}

TEST(Print, PeopleSeeSmallArraysWholeAndTheEdgesOfLargeOnes) {
  EXPECT_EQ(Readable("t", Counting({})), "t = 0");
  EXPECT_EQ(Readable("m", Counting({2, 2})), "m: i32[2, 2] =\n  [[0, 1],\n   [2, 3]]");
  EXPECT_EQ(Readable("x", Counting({1000})), "x: i32[1000] = [0, 1, 2, ..., 997, 998, 999]");
}

}  // namespace
}  // namespace weft::client
