#include "client/jobfile/expression.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/formats/element.h"
#include "client/transport/array.h"
#include "client/transport/views.h"

namespace weft::client {
namespace {

using v1::Expression;

constexpr int kMaxDepth = 64;
// Protobuf limits how deeply messages nest.
constexpr int kMaxLateParts = 32;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

Expression Known(int64_t number) {
  Expression expression;
  expression.set_number(number);
  return expression;
}

// Works out what is known as it parses.
class Parser {
 public:
  enum class Mode : uint8_t { kConstant, kLate, kArgument };

  Parser(const Node& node, std::string_view what, Names& names, Mode mode)
      : node_(node), names_(names), rest_(node.Text(what)), mode_(mode) {}

  Expression Sum() {
    for (Expression value = Product();;) {
      const bool adds = Take("+");
      if (!adds && !Take("-")) return value;
      value = Apply(adds ? Expression::ADD : Expression::SUBTRACT, std::move(value), Product());
    }
  }

  // Stops in front of ".extent(" and ".tiles(".
  v1::DataRef Reference() {
    v1::DataRef data;
    data.set_name(Word("the name of data"));
    std::optional<std::vector<int64_t>> shape;
    const auto shape_so_far = [&]() -> std::vector<int64_t>& {
      if (shape) return *shape;
      const v1::Layout layout = names_.LayoutOf(data, node_);
      return shape.emplace(layout.shape().begin(), layout.shape().end());
    };
    while (true) {
      v1::View view;
      const bool is_bare = data.tile().empty() && data.views().empty();
      const std::string_view before = rest_;
      if (Take("[")) {
        *view.mutable_slice() = Slice(shape_so_far());
      } else if (!absl::ConsumePrefix(&rest_, ".")) {
        return data;
      } else if (const std::string_view member = Word("a name after the dot"); !Peek("(")) {
        const std::string longer = absl::StrCat(data.name(), ".", member);
        if (is_bare && (member != "T" || names_.IsData(longer))) {
          data.set_name(longer);
          continue;
        }
        if (member != "T") Refuse("unexpected " + Quoted(before));
        view.mutable_transpose();
      } else if (member == "tile" && is_bare) {
        for (const int64_t index : Constants()) data.add_tile(index);
        continue;
      } else if (member == "reshape" || member == "transpose") {
        v1::Numbers& numbers =
            member == "reshape" ? *view.mutable_reshape() : *view.mutable_transpose();
        for (const int64_t number : Constants()) numbers.add_values(number);
      } else {
        rest_ = before;
        return data;
      }
      absl::StatusOr<std::vector<int64_t>> after = ShapeAfter(shape_so_far(), view);
      if (!after.ok()) Refuse(after.status().message());
      shape = *std::move(after);
      CountLatePart();
      *data.add_views() = std::move(view);
    }
  }

  void ExpectEnd() {
    if (Peek("") && !rest_.empty()) Refuse("unexpected " + Quoted(rest_));
  }

 private:
  [[noreturn]] void Refuse(std::string_view problem, std::string advice = "") const {
    node_.Refuse(absl::StrCat(problem, " in ", Quoted(node_.text)), std::move(advice));
  }

  [[noreturn]] void Expected(std::string_view what) const {
    if (!rest_.empty()) Refuse(absl::StrCat("expected ", what, " before ", Quoted(rest_)));
    if (node_.text.find_first_of("([") == std::string::npos)
      Refuse(absl::StrCat(what, " is missing"));
    Refuse(absl::StrCat(what, " is missing"),
           "inside { } and [ ] a comma ends a value: put a value that has commas in quotes");
  }

  void CheckOverflow(bool overflowed) const {
    if (overflowed) Refuse("a value passes 64 bits");
  }

  bool Peek(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return rest_.starts_with(token);
  }

  bool Take(std::string_view token) { return Peek(token) && absl::ConsumePrefix(&rest_, token); }

  void Expect(std::string_view token) {
    if (!Take(token)) Expected(Quoted(token));
  }

  std::string_view Word(std::string_view what) {
    Peek("");
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, IsWordCharacter));
    if (word.empty()) Expected(what);
    rest_.remove_prefix(word.size());
    return word;
  }

  void CountLatePart() {
    if (++late_parts_ > kMaxLateParts)
      Refuse(absl::StrCat("there are over ", kMaxLateParts,
                          " views and operations on run-time values"));
  }

  int64_t Fold(Expression::Operator op, int64_t a, int64_t b) const {
    int64_t result = 0;
    if (op == Expression::MIN || op == Expression::MAX)
      return op == Expression::MIN ? std::min(a, b) : std::max(a, b);
    if (op <= Expression::MULTIPLY) {
      CheckOverflow(op == Expression::ADD        ? __builtin_add_overflow(a, b, &result)
                    : op == Expression::SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                                                 : __builtin_mul_overflow(a, b, &result));
      return result;
    }
    if (b == 0) Refuse("division by zero");
    CheckOverflow(b == -1 && a == std::numeric_limits<int64_t>::min());
    if (op == Expression::REMAINDER) return a % b;
    return a / b + (op == Expression::CEIL_DIVIDE && a % b != 0 && (a < 0) == (b < 0));
  }

  Expression Apply(Expression::Operator op, Expression left, Expression right) {
    if (left.has_number() && right.has_number()) {
      const int64_t value = Fold(op, left.number(), right.number());
      if (op != Expression::DIVIDE || mode_ != Mode::kArgument ||
          value * right.number() == left.number())
        return Known(value);
    }
    CountLatePart();
    Expression result;
    result.mutable_operation()->set_operator_(op);
    *result.mutable_operation()->mutable_left() = std::move(left);
    *result.mutable_operation()->mutable_right() = std::move(right);
    return result;
  }

  Expression Product() {
    for (Expression value = Factor();;) {
      const auto op = Take("*")   ? Expression::MULTIPLY
                      : Take("/") ? Expression::DIVIDE
                      : Take("%") ? Expression::REMAINDER
                                  : Expression::ADD;
      if (op == Expression::ADD) return value;
      value = Apply(op, std::move(value), Factor());
    }
  }

  Expression Factor() {
    if (++depth_ > kMaxDepth) Refuse(absl::StrCat("more than ", kMaxDepth, " levels nest"));
    Expression value;
    if (Take("-")) {
      value = Apply(Expression::SUBTRACT, Known(0), Factor());
    } else if (Take("+")) {
      value = Factor();
    } else if (Take("(")) {
      value = Sum();
      Expect(")");
    } else if (rest_.empty() || !IsWordCharacter(rest_[0])) {
      Expected("a number or a name");
    } else {
      value = absl::ascii_isdigit(rest_[0]) ? Known(Number()) : Named();
    }
    --depth_;
    return value;
  }

  Expression SumIn(Mode mode) {
    const Mode outer = std::exchange(mode_, std::min(mode_, mode));
    Expression value = Sum();
    mode_ = outer;
    return value;
  }

  int64_t Number() {
    size_t length = 1;
    for (; length < rest_.size(); ++length) {
      const char c = rest_[length];
      const bool exponent_sign = (c == '+' || c == '-') && !rest_.starts_with("0x") &&
                                 absl::ascii_tolower(rest_[length - 1]) == 'e';
      if (!IsWordCharacter(c) && c != '.' && !exponent_sign) break;
    }
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length);
    if (int64_t plain = 0; absl::SimpleAtoi(text, &plain)) return plain;
    const auto number = ParseScalar(text);
    if (number && number->ok() && (*number)->has_integer()) return (*number)->integer();
    Array whole;
    if (!number || !number->ok() || !AppendElement(**number, v1::I64, whole.bytes).ok()) {
      node_.Refuse(Quoted(text) + " isn't an integer that fits i64");
    }
    return whole.As<int64_t>()[0];
  }

  std::vector<Expression> Arguments(Mode mode) {
    std::vector<Expression> values;
    Expect("(");
    do {
      values.push_back(SumIn(mode));
    } while (Take(","));
    Expect(")");
    return values;
  }

  std::vector<int64_t> Constants() {
    std::vector<int64_t> numbers;
    for (const Expression& value : Arguments(Mode::kConstant)) numbers.push_back(value.number());
    return numbers;
  }

  Expression Named() {
    v1::DataRef data = Reference();
    if (Take(".")) return Known(Measure(data));
    Expression value;
    if (mode_ != Mode::kConstant && names_.IsData(data.name()) && !Peek("(")) {
      *value.mutable_data() = std::move(data);
      return value;
    }
    if (!data.tile().empty()) Expected("\".extent(\"");
    if (Peek("(")) return Function(data.name());
    if (mode_ == Mode::kConstant || !names_.IsParameter(data.name()))
      return Known(names_.ValueOf(data.name(), node_));
    value.set_parameter(data.name());
    return value;
  }

  Expression Function(const std::string& name) {
    if (name != "min" && name != "max" && name != "cdiv") {
      Refuse("unknown function " + Quoted(name), "there are min, max and cdiv");
    }
    std::vector<Expression> values = Arguments(mode_);
    if (values.size() < 2 || (name == "cdiv" && values.size() > 2)) {
      Refuse(name + " needs two values");
    }
    const auto op = name == "min"   ? Expression::MIN
                    : name == "max" ? Expression::MAX
                                    : Expression::CEIL_DIVIDE;
    for (size_t next = 1; next < values.size(); ++next)
      values[0] = Apply(op, std::move(values[0]), std::move(values[next]));
    return std::move(values[0]);
  }

  int64_t Measure(const v1::DataRef& data) {
    const std::string_view measure = Word("extent or tiles");
    if (measure != "extent" && measure != "tiles") {
      Refuse("unknown function " + Quoted(measure),
             "data has extent(D), tiles(D), tile(I, J), reshape(M, N), transpose(1, 0) and T");
    }
    const std::vector<int64_t> arguments = Constants();
    const v1::Layout layout = ViewedLayout(data, node_, names_);
    const int64_t dimension = arguments[0];
    if (arguments.size() > 1 || dimension < 0 || dimension >= layout.shape_size()) {
      Refuse(absl::StrCat(LayoutName(layout), " has no such dimension"), "dimensions count from 0");
    }
    if (measure == "extent") return layout.shape(dimension);
    if (layout.tile().empty()) Refuse(Quoted(data.name()) + " has no tiles", "give it a tile size");
    return TileCount(layout, dimension);
  }

  // Only what is written with a minus sign counts from the end, so that x[p - 1] never wraps.
  std::optional<Expression> Position(int64_t extent) {
    if (Peek(":") || Peek(",") || Peek("]")) return std::nullopt;
    const bool has_minus = Peek("-");
    Expression position = SumIn(Mode::kLate);
    if (position.number() >= 0) return position;
    if (!has_minus || extent == kLateExtent || position.number() < -extent)
      Refuse(absl::StrCat("the index ", position.number(), " is negative"),
             "to count from the end, start it with a minus sign, as in x[-1]");
    return Known(extent + position.number());
  }

  v1::View::Index Index(int64_t extent) {
    v1::View::Index index;
    std::optional<Expression> begin = Position(extent);
    if (!Take(":")) {
      if (!begin) Expected("an index");
      *index.mutable_at() = *std::move(begin);
      return index;
    }
    std::optional<Expression> end = Position(extent);
    if (Take(":") && !Peek(",") && !Peek("]")) {
      index.set_step(SumIn(Mode::kConstant).number());
      if (index.step() == 0) Refuse("a slice's step can't be 0");
    }
    if (index.step() < 0) {
      std::swap(begin, end);
      if (begin) begin = Apply(Expression::ADD, *std::move(begin), Known(1));
      if (end) end = Apply(Expression::ADD, *std::move(end), Known(1));
    }
    if (begin && begin->has_number() && (end ? end->has_number() : extent != kLateExtent) &&
        (end ? end->number() : extent) <= begin->number()) {
      begin = end = Known(0);
    }
    if (begin) *index.mutable_begin() = *std::move(begin);
    if (end) *index.mutable_end() = *std::move(end);
    return index;
  }

  v1::View::Indices Slice(const std::vector<int64_t>& shape) {
    if (++depth_ > kMaxDepth) Refuse(absl::StrCat("more than ", kMaxDepth, " levels nest"));
    v1::View::Indices slice;
    do {
      const size_t d = slice.indices_size();
      *slice.add_indices() = Index(d < shape.size() ? shape[d] : kLateExtent);
    } while (slice.indices_size() <= kMaxRank && Take(","));
    Expect("]");
    --depth_;
    return slice;
  }

  const Node& node_;
  Names& names_;
  std::string_view rest_;
  Mode mode_;
  int depth_ = 0;
  int late_parts_ = 0;
};

Expression Parse(const Node& text, Names& names, Parser::Mode mode) {
  Parser parser(text, "an integer", names, mode);
  Expression value = parser.Sum();
  parser.ExpectEnd();
  return value;
}

}  // namespace

int64_t Evaluate(const Node& expression, Names& names) {
  return Parse(expression, names, Parser::Mode::kConstant).number();
}

Expression ParseExpression(const Node& expression, Names& names) {
  return Parse(expression, names, Parser::Mode::kLate);
}

Expression ParseArgument(const Node& expression, Names& names) {
  return Parse(expression, names, Parser::Mode::kArgument);
}

v1::DataRef ParseDataRef(const Node& text, Names& names) {
  Parser parser(text, "the name of data", names, Parser::Mode::kLate);
  v1::DataRef data = parser.Reference();
  parser.ExpectEnd();
  return data;
}

v1::Layout ViewedLayout(const v1::DataRef& data, const Node& at, Names& names) {
  v1::Layout layout = names.LayoutOf(data, at);
  if (data.views().empty()) return layout;
  std::vector<int64_t> shape(layout.shape().begin(), layout.shape().end());
  for (const v1::View& view : data.views()) shape = at.Unwrap(ShapeAfter(shape, view));
  if (std::ranges::contains(shape, kLateExtent)) {
    at.Refuse(absl::StrCat("the shape of this slice of ", Quoted(data.name()),
                           " is known only when the job runs"),
              "for a fixed size, write its end as its start plus a number, as in x[t:t + 4]");
  }
  layout.mutable_shape()->Assign(shape.begin(), shape.end());
  layout.clear_tile();
  return layout;
}

std::string LeadingDataName(const Node& text, const Names& names) {
  // What is left outside all brackets is such as "A.tile([.T".
  std::string outline;
  int open = 0;
  for (const char c : absl::StripAsciiWhitespace(text.text)) {
    if (open == 0) outline += c;
    open += (c == '(' || c == '[') - (c == ')' || c == ']');
  }
  absl::StrReplaceAll({{".tile(", "["}, {".reshape(", "["}, {".transpose(", "["}}, &outline);
  const auto is_plain = [](char c) { return IsWordCharacter(c) || c == '.' || c == '['; };
  if (!std::ranges::all_of(outline, is_plain) || outline.empty() || absl::ascii_isdigit(outline[0]))
    return "";
  outline.resize(std::min(outline.find('['), outline.size()));
  while (outline.ends_with(".T") && !names.IsData(outline)) outline.resize(outline.size() - 2);
  return outline;
}

int64_t TileCount(const v1::Layout& layout, int dimension) {
  const int64_t extent = layout.shape(dimension);
  return extent / layout.tile(dimension) + (extent % layout.tile(dimension) != 0);
}

}  // namespace weft::client
