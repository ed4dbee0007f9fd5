#include "client/jobfile/expression.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "client/transport/array.h"

namespace weft::client {
namespace {

using ::testing::HasSubstr;

// n is 10, t is a parameter, and all data is f32[5, 7] in tiles of [2, 4].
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
  bool IsData(const std::string& name) const override {
    return name == "x" || name == "A" || name == "S.T";
  }
  bool IsParameter(const std::string& name) const override { return name == "t"; }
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

std::string Show(const v1::Expression& value) {
  if (value.has_number()) return absl::StrCat(value.number());
  if (!value.has_operation()) return value.parameter() + value.data().name();
  const v1::Expression::Operation& operation = value.operation();
  return absl::StrCat(v1::Expression::Operator_Name(operation.operator_()), "(",
                      Show(operation.left()), ", ", Show(operation.right()), ")");
}

std::string Late(const std::string& text,
                 v1::Expression (*parse)(const Node&, Names&) = ParseExpression) {
  return Outcome(text, [&](const Node& n, Names& names) { return Show(parse(n, names)); });
}

std::string Slice(const std::string& text) {
  return Outcome(text, [](const Node& node, Names& names) {
    const v1::DataRef data = ParseDataRef(node, names);
    std::string shown = data.name();
    for (const int64_t index : data.tile()) absl::StrAppend(&shown, " #", index);
    for (const v1::View& view : data.views()) {
      if (view.has_transpose()) shown += " T";
      for (const v1::View::Index& index : view.slice().indices()) {
        absl::StrAppend(
            &shown, " ",
            index.has_at() ? Show(index.at()) : Show(index.begin()) + ":" + Show(index.end()));
        if (index.step() != 0) absl::StrAppend(&shown, ":", index.step());
      }
    }
    return shown;
  });
}

std::string Shape(const std::string& text) {
  return Outcome(text, [](const Node& node, Names& names) {
    return LayoutName(ViewedLayout(ParseDataRef(node, names), node, names));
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

TEST(Expression, OnlyWhatIsKnownIsWorkedOut) {
  EXPECT_EQ(Late("cdiv(n * 2 - t, 256)"), "CEIL_DIVIDE(SUBTRACT(20, t), 256)");
  EXPECT_EQ(Late("x[1, 2] + x.extent(0)"), "ADD(x, 5)");
  EXPECT_EQ(Late("n / 3"), "3");
  EXPECT_EQ(Late("n / 3", ParseArgument), "DIVIDE(10, 3)");
  EXPECT_EQ(Late("n / 5", ParseArgument), "2");
  EXPECT_THAT(Value("t + 1"), HasSubstr("unknown t"));
  std::string long_sum = "t";
  for (int term = 0; term < 1000; ++term) long_sum += " + 1";
  EXPECT_THAT(Late(long_sum), HasSubstr("over 32 views and operations"));
}

TEST(Slices, AreWrittenAsInNumPy) {
  EXPECT_EQ(Slice("x"), "x");
  EXPECT_EQ(Slice("x[1:, :n - 7]"), "x 1: :3");
  EXPECT_EQ(Slice("x[2]"), "x 2");
  EXPECT_EQ(Slice("A.tile(min(1, n), 0)[:, 1]"), "A #1 #0 : 1");
  EXPECT_EQ(Slice("x[3:2, 7:]"), "x 0:0 0:0");
  EXPECT_EQ(Slice("x[-1, 1:-1]"), "x 4 1:6");
  EXPECT_EQ(Slice("x[::2, 5:1:-1]"), "x ::2 2:6:-1");
  EXPECT_EQ(Slice("x.T[t]"), "x T t");
  EXPECT_EQ(Slice("S.T"), "S.T");
}

TEST(Slices, HaveShapes) {
  EXPECT_EQ(Shape("x[::2, ::-3].T"), "f32[3, 3]");
  EXPECT_EQ(Shape("x[t, t + 1:t + 4]"), "f32[3]");
  EXPECT_EQ(Shape("x[1:].reshape(2, -1, 2).transpose(1, 0, 2)"), "f32[7, 2, 2]");
  EXPECT_THAT(Shape("x[:t]"), HasSubstr("known only when the job runs"));
}

TEST(Slices, StayInsideTheirData) {
  EXPECT_THAT(Slice("x[0:6]"), HasSubstr("0:6 is outside the shape [5, 7]"));
  EXPECT_THAT(Slice("x[5]"), HasSubstr("5 is outside the shape [5, 7]"));
  EXPECT_THAT(Slice("x[n - 11]"), HasSubstr("negative"));
  EXPECT_THAT(Slice("x[::0]"), HasSubstr("step"));
  EXPECT_THAT(Slice("x[:, :, :]"), HasSubstr("too many ranges"));
  EXPECT_THAT(Slice("x.reshape(4, -1)"), HasSubstr("[5, 7] can't become [4, -1]"));
  EXPECT_THAT(Slice("x.transpose(0, 0)"), HasSubstr("each dimension"));
}

}  // namespace
}  // namespace weft::client
