#include "server/daemon/check/values.h"

#include <gtest/gtest.h>

#include "server/daemon/check/names.h"
#include "server/daemon/check/testing.h"

namespace weft::check {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The element's bytes, or the error.
std::string Element(std::string_view scalar, DType dtype) {
  const auto element = ToElement(Parse<v1::Scalar>(scalar), {.dtype = dtype});
  return element.ok() ? *element : std::string(element.status().message());
}

std::string LayoutRefusal(std::string_view layout) {
  return std::string(ToLayout(Parse<v1::Layout>(layout)).status().message());
}

TEST(Scalars, AreConvertedWhenTheyFit) {
  EXPECT_EQ(Element("real: 2.0", DType::kI32), BytesOf(int32_t{2}));
  EXPECT_EQ(Element("integer: -128", DType::kI8), "\x80");
  EXPECT_EQ(Element("unsigned_integer: 18446744073709551615", DType::kU64), BytesOf(~uint64_t{0}));
  EXPECT_EQ(Element("integer: 9007199254740993", DType::kI64), BytesOf(int64_t{9007199254740993}));
  EXPECT_EQ(Element("integer: 1", DType::kBool), "\x01");
  EXPECT_EQ(Element("real: 0.1", DType::kF32), BytesOf(0.1F));
  EXPECT_EQ(Element("real: -inf", DType::kF32), BytesOf(uint32_t{0xff800000}));
  EXPECT_EQ(Element("real: 65504", DType::kF16), BytesOf(uint16_t{0x7bff}));
  EXPECT_EQ(Element("real: 1.5", DType::kBf16), BytesOf(uint16_t{0x3fc0}));
  EXPECT_EQ(Element("real: 1.005859375", DType::kBf16), BytesOf(uint16_t{0x3f81}));
  EXPECT_EQ(Element("complex {real: 1 imaginary: 2}", DType::kC64), BytesOf(1.F) + BytesOf(2.F));
}

TEST(Scalars, AreRefusedWhenTheyDontFit) {
  EXPECT_EQ(Element("real: 1.5", DType::kU8), "1.5 doesn't fit u8");
  EXPECT_EQ(Element("integer: 300", DType::kU8), "300 doesn't fit u8");
  EXPECT_EQ(Element("integer: -1", DType::kU64), "-1 doesn't fit u64");
  EXPECT_EQ(Element("real: 9223372036854775808", DType::kI64),
            "9223372036854775808 doesn't fit i64");
  EXPECT_EQ(Element("real: 1e40", DType::kF32), "1e+40 doesn't fit f32");
  EXPECT_EQ(Element("real: 65520", DType::kF16), "65520 doesn't fit f16");
  EXPECT_EQ(Element("real: 1e39", DType::kBf16), "1e+39 doesn't fit bf16");
  EXPECT_EQ(Element("real: nan", DType::kI32), "nan doesn't fit i32");
  EXPECT_EQ(Element("raw: '\\2'", DType::kBool), "2 doesn't fit bool");
  EXPECT_EQ(Element("complex {real: 1 imaginary: 2}", DType::kF64), "1 + 2i doesn't fit f64");
  EXPECT_EQ(Element("raw: 'abc'", DType::kI32), "the value has 3 bytes, but i32 has 4");
  EXPECT_EQ(Element("", DType::kI32), "the value is missing");
}

TEST(Parameters, AreExtendedByTheirSign) {
  EXPECT_EQ(*ToParameter(Parse<v1::Scalar>("integer: -2"), DType::kI16),
            BytesOf(int64_t{-2}) + BytesOf(int64_t{0}));
  EXPECT_EQ(*ToParameter(Parse<v1::Scalar>("integer: 255"), DType::kU8),
            BytesOf(int64_t{255}) + BytesOf(int64_t{0}));
}

TEST(Layouts, AreRefusedWithTheirFault) {
  EXPECT_EQ(LayoutRefusal("dtype: F32 shape: [0, 5] tile: [2, 2]"), "");
  EXPECT_THAT(LayoutRefusal("shape: 1"), HasSubstr("needs a dtype"));
  EXPECT_THAT(LayoutRefusal("dtype: F32 shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]"),
              HasSubstr("9 dimensions"));
  EXPECT_THAT(LayoutRefusal("dtype: F32 shape: -1"), HasSubstr("negative"));
  EXPECT_THAT(LayoutRefusal("dtype: F32 shape: [4294967296, 4294967296]"), HasSubstr("too large"));
  EXPECT_THAT(LayoutRefusal("dtype: F32 shape: [4, 4] tile: 2"), HasSubstr("tile has 1 extents"));
  EXPECT_THAT(LayoutRefusal("dtype: F32 shape: 4 tile: 0"), HasSubstr("under 1"));
  EXPECT_THAT(LayoutRefusal("dtype: U8 shape: 100000000 tile: 1"), HasSubstr("tiles; make them"));
  EXPECT_THAT(LayoutRefusal("dtype: STRUCT struct_name: 'P; int' struct_bytes: 4"),
              HasSubstr("not a C++ type"));
}

TEST(Names, InCommentsLiteralsAndMembersAreNotMentions) {
  EXPECT_THAT(MentionedNames(R"code(a = p.b + q->c + ns::d + 1e5f + 1'000 + 2.f * e; // f
                                    /* g */ puts("h \" i"); 'j'; R"x(" k )x"; if (a-->m) n)code"),
              ElementsAre("a", "p", "q", "ns", "e", "puts", "m", "n"));
}

TEST(Names, OfCodeCanHoldNoOtherCode) {
  EXPECT_TRUE(IsCppName("ns::scale<unsigned int, Pair<4, -1>>"));
  for (const char* name : {"", "f()", "f; g", "f<int", "f>(), g<int", "f\n#x", "f<\"\">", "1f"}) {
    EXPECT_FALSE(IsCppName(name)) << name;
  }
}

TEST(Names, AreSuggestedOnlyWhenClose) {
  const std::vector<std::string> known = {"next", "total", "x"};
  EXPECT_EQ(Suggestion("nxet").Among(known).Or("no"), "did you mean \"next\"?");
  EXPECT_EQ(Suggestion("X").Among(known).Or("no"), "did you mean \"x\"?");
  EXPECT_EQ(Suggestion("y").Among(known).Or("no"), "no");
}

}  // namespace
}  // namespace weft::check
