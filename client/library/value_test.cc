#include "weft/value.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace weft {
namespace {

Value Counting(const Shape& shape) {
  int32_t count = 1;
  for (const int64_t extent : shape) count *= static_cast<int32_t>(extent);
  Value value = {.layout = {DType::kI32, shape}};
  for (int32_t at = 0; at < count; ++at)
    value.bytes.append(reinterpret_cast<char*>(&at), sizeof at);
  return value;
}

TEST(Value, JsonNestsAsTheShapeDoes) {
  EXPECT_EQ(ToJson(Counting({})), "0");
  EXPECT_EQ(ToJson(Counting({2, 1, 2})), "[[[0, 1]], [[2, 3]]]");
  EXPECT_EQ(ToJson(Counting({2, 0})), "[[], []]");
  EXPECT_EQ(ToJson(Counting({1 << 30, 0})), "[]");
}

TEST(Value, PeopleSeeSmallArraysWholeAndTheEdgesOfLargeOnes) {
  EXPECT_EQ(ToText("t", Counting({})), "t = 0");
  EXPECT_EQ(ToText("m", Counting({2, 2})), "m: i32[2, 2] =\n  [[0, 1],\n   [2, 3]]");
  EXPECT_EQ(ToText("x", Counting({1000})), "x: i32[1000] = [0, 1, 2, ..., 997, 998, 999]");
}

TEST(Value, BytesThatDontFitTheLayoutAreRefused) {
  EXPECT_THROW(ToJson({.layout = {DType::kI32, {2}}, .bytes = "abc"}), Error);
  EXPECT_THROW(Counting({2}).As<float>(), Error);
}

TEST(Text, AnyTextMakesAValidJsonString) {
  EXPECT_EQ(JsonString("a\"\n\xff"), "\"a\\\"\\n\xEF\xBF\xBD\"");
}

}  // namespace
}  // namespace weft
