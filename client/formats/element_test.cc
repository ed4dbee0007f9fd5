#include "client/formats/element.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "client/transport/array.h"

namespace weft::client {
namespace {

using ::testing::HasSubstr;

absl::StatusOr<std::string> Encode(std::string_view text, v1::DType dtype) {
  const auto value = ParseScalar(text, dtype);
  if (!value) return absl::InvalidArgumentError("not a number");
  if (!value->ok()) return value->status();
  std::string bytes;
  if (const absl::Status status = AppendElement(**value, dtype, bytes); !status.ok()) return status;
  return bytes;
}

std::string Print(std::string_view bytes, v1::DType dtype, Notation notation = Notation::kPlain) {
  std::string text;
  PrintElement(bytes, dtype, notation, text);
  return text;
}

// What the text reads back as, or why it doesn't.
std::string Again(std::string_view text, v1::DType dtype, Notation notation = Notation::kPlain) {
  const absl::StatusOr<std::string> bytes = Encode(text, dtype);
  return bytes.ok() ? Print(*bytes, dtype, notation) : std::string(bytes.status().message());
}

TEST(Element, TypesGoByEitherCaseAndByNumPysNames) {
  EXPECT_EQ(ParseDType("F32"), v1::F32);
  EXPECT_EQ(ParseDType("bf16"), v1::BF16);
  EXPECT_EQ(ParseDType("Complex128"), v1::C128);
  EXPECT_EQ(ParseDType("uint8"), v1::U8);
  EXPECT_EQ(ParseDType("i8"), v1::I8);
  for (const char* name : {"float", "int", "struct", "dtype_unspecified", ""}) {
    EXPECT_EQ(ParseDType(name), std::nullopt) << name;
  }
}

TEST(Element, SixtyFourBitIntegersStayExact) {
  for (const char* text : {"9223372036854775807", "-9223372036854775808", "9007199254740993"}) {
    EXPECT_EQ(Again(text, v1::I64), text);
  }
  EXPECT_EQ(Again("18446744073709551615", v1::U64), "18446744073709551615");
}

TEST(Element, IntegersMayBeSpelledAsPeopleSpellThem) {
  for (const char* text : {"1000", "+1000", "1_000", "1e3", "1000.0", "0x3E8", "01000", " 1000 "}) {
    EXPECT_EQ(Again(text, v1::I32), "1000") << text;
  }
  EXPECT_EQ(Again("True", v1::BOOL), "true");
  EXPECT_EQ(Again("0", v1::BOOL), "false");
}

TEST(Element, AValueThatDoesNotFitIsRefused) {
  const std::pair<const char*, v1::DType> cases[] = {
      {"128", v1::I8},
      {"-129", v1::I8},
      {"-1", v1::U64},
      {"2", v1::BOOL},
      {"1.5", v1::I32},
      {"nan", v1::I32},
      {"inf", v1::I64},
      {"9223372036854775808", v1::I64},
      {"-9223372036854775809", v1::I64},
      {"18446744073709551616", v1::U64},
      {"9007199254740993.0", v1::I64},
      {"65520", v1::F16},
      {"3.4e38", v1::BF16},
      {"1e39", v1::F32},
      {"1e999", v1::F64},
      {"1+2j", v1::F64},
      {"1e39j", v1::C64},
  };
  for (const auto& [text, dtype] : cases) {
    EXPECT_THAT(Again(text, dtype), HasSubstr("doesn't fit")) << text;
  }
}

TEST(Element, WordsAreNotNumbers) {
  for (const char* text : {"n", "no", "on", "info", "nano", "j", "1,5", "1 2", "--1", "1+2", ""}) {
    EXPECT_FALSE(ParseScalar(text).has_value()) << text;
  }
}

TEST(Element, FloatsPrintWithTheFewestDigitsOfTheirOwnType) {
  for (const v1::DType dtype : {v1::F16, v1::BF16, v1::F32, v1::F64}) {
    EXPECT_EQ(Again("0.1", dtype), "0.1");
    EXPECT_EQ(Again("-0", dtype), "-0.0");
  }
  EXPECT_EQ(Again("65504", v1::F16), "65504");
  EXPECT_EQ(Again("257", v1::BF16), "256");
  EXPECT_EQ(Again("259", v1::BF16), "260");
  EXPECT_EQ(Again("7.038531e-26", v1::F32), "7.038531e-26");  // Rounded twice, it is its neighbour.
  EXPECT_EQ(Again("1e-999", v1::F64), "0");
}

TEST(Element, EveryFloatReadsBackFromItsText) {
  std::mt19937_64 random(1);
  for (const v1::DType dtype : {v1::F16, v1::BF16, v1::F32, v1::F64}) {
    const uint32_t size = ElementBytes(MakeLayout(dtype));
    for (uint64_t count = 0; count < 1 << 16; ++count) {
      const std::string bytes = BytesOf<uint64_t>({size == 2 ? count : random()}).substr(0, size);
      const std::string text = Print(bytes, dtype);
      if (text == "nan") continue;
      ASSERT_EQ(Encode(text, dtype).value_or(""), bytes) << text;
    }
  }
}

TEST(Element, JsonHasWordsForWhatItHasNoNumberFor) {
  EXPECT_EQ(Again(".nan", v1::F32, Notation::kJson), R"("NaN")");
  EXPECT_EQ(Again("Infinity", v1::F16, Notation::kJson), R"("Infinity")");
  EXPECT_EQ(Again("-.inf", v1::F64, Notation::kJson), R"("-Infinity")");
  EXPECT_EQ(Again("1.5 - 2j", v1::C64, Notation::kJson), R"({"re": 1.5, "im": -2})");
  EXPECT_EQ(Again("2j", v1::C128), "0+2j");
  EXPECT_EQ(Print("\x01\xff", v1::STRUCT, Notation::kJson), R"("01ff")");
}

}  // namespace
}  // namespace weft::client
