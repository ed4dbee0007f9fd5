#include "client/jobfile/expression.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "client/transport/array.h"

namespace weft::client {
namespace {

using ::testing::HasSubstr;

// n is 10, and all data is f32[5, 7] in tiles of [2, 4].
class FixedNames final : public Names {
 public:
  int64_t ValueOf(const std::string& name, const Node& at) override {
    if (name != "n") at.Refuse("unknown " + name);
    return 10;
  }
  v1::Layout LayoutOf(const v1::DataRef&, const Node&) override {
    v1::Layout layout = MakeLayout(v1::F32, {5, 7});
    layout.add_tile(2);
    layout.add_tile(4);
    return layout;
  }
};

// What `read` makes of the text, or why it is refused.
template <typename Read>
std::string Outcome(const std::string& text, Read read) {
  const std::string file = "job.yaml";
  FixedNames names;
  try {
    return read(Node{.kind = Node::kScalar, .file = &file, .text = text}, names);
  } catch (const Refusal& refusal) {
    return refusal.problem;
  }
}

std::string Value(const std::string& text) {
  return Outcome(text,
                 [](const Node& n, Names& names) { return absl::StrCat(Evaluate(n, names)); });
}

std::string Slice(const std::string& text) {
  return Outcome(text, [](const Node& node, Names& names) {
    const v1::Slice slice = ParseSlice(node, names);
    std::string shown = slice.data().name();
    for (const int64_t index : slice.data().tile()) absl::StrAppend(&shown, " #", index);
    for (const auto& range : slice.ranges()) {
      absl::StrAppend(&shown, " ", range.begin(), ":", range.end());
    }
    return shown;
  });
}

TEST(Expression, OperatorsWorkAsInCpp) {
  EXPECT_EQ(Value("2 + 3 * n - 4"), "28");
  EXPECT_EQ(Value("n-3-2"), "5");
  EXPECT_EQ(Value("100 / n / 5"), "2");
  EXPECT_EQ(Value("-(n + 1) * 2"), "-22");
  EXPECT_EQ(Value("-7 / 2"), "-3");
  EXPECT_EQ(Value("-7 % 2"), "-1");
  EXPECT_EQ(Value("1e3 + 0x1e+1_000"), "2030");
}

TEST(Expression, HasMinMaxAndCdiv) {
  EXPECT_EQ(Value("min(n, 3, 4) + max(n, 20)"), "23");
  EXPECT_EQ(Value("cdiv(n, 4)"), "3");
  EXPECT_EQ(Value("cdiv(8, 4)"), "2");
  EXPECT_EQ(Value("cdiv(-7, 2)"), "-3");
  EXPECT_EQ(Value("cdiv(9223372036854775807, 2)"), "4611686018427387904");
}

TEST(Expression, MeasuresData) {
  EXPECT_EQ(Value("S.value.extent(1)"), "7");
  EXPECT_EQ(Value("A.tiles(0) * 10 + A.tiles(1)"), "32");
  EXPECT_THAT(Value("A.extent(2)"), HasSubstr("f32[5, 7] has no such dimension"));
}

TEST(Expression, OverflowAndDivisionByZeroAreErrors) {
  for (const char* text : {"9223372036854775807 + 1", "-9223372036854775807 - 2",
                           "4294967296 * 4294967296", "(-9223372036854775807 - 1) / -1",
                           "(-9223372036854775807 - 1) % -1", "-(-9223372036854775807 - 1)"}) {
    EXPECT_THAT(Value(text), HasSubstr("passes 64 bits")) << text;
  }
  for (const char* text : {"1 / (n - 10)", "1 % 0", "cdiv(1, 0)"}) {
    EXPECT_THAT(Value(text), HasSubstr("division by zero")) << text;
  }
}

TEST(Expression, BadSyntaxIsNamed) {
  EXPECT_THAT(Value("cdiv(n"), HasSubstr("\")\" is missing"));
  EXPECT_THAT(Value("n n"), HasSubstr("unexpected \"n\""));
  EXPECT_THAT(Value("2 ** 3"), HasSubstr("expected a number or a name"));
  EXPECT_THAT(Value("1.5"), HasSubstr("isn't an integer"));
  EXPECT_THAT(Value("sqrt(4)"), HasSubstr("unknown function \"sqrt\""));
  EXPECT_THAT(Value(std::string(100000, '(')), HasSubstr("levels nest"));
}

TEST(Slices, OpenEndsAndMissingDimensionsTakeTheRest) {
  EXPECT_EQ(Slice("x"), "x");
  EXPECT_EQ(Slice("x[1:, :n - 7]"), "x 1:5 0:3");
  EXPECT_EQ(Slice("x[2]"), "x 2:3 0:7");
  EXPECT_EQ(Slice("A.tile(min(1, n), 0)[:, 1]"), "A #1 #0 0:5 1:2");
  EXPECT_EQ(Slice("x[3:2, 7:]"), "x 0:0 0:0");
}

TEST(Slices, StayInsideTheirData) {
  EXPECT_THAT(Slice("x[0:6]"), HasSubstr("0:6 is outside f32[5, 7]"));
  EXPECT_THAT(Slice("x[1:-1]"), HasSubstr("negative"));
  EXPECT_THAT(Slice("x[::2]"), HasSubstr("step"));
  EXPECT_THAT(Slice("x[:, :, :]"), HasSubstr("too many ranges"));
}

}  // namespace
}  // namespace weft::client
