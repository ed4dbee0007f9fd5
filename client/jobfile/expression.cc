#include "client/jobfile/expression.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/formats/element.h"
#include "client/transport/array.h"

namespace weft::client {
namespace {

constexpr int kMaxDepth = 64;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Evaluates as it parses.
class Parser {
 public:
  Parser(const Node& node, std::string_view what, Names& names)
      : node_(node), names_(names), rest_(node.Text(what)) {}

  int64_t Sum() {
    for (int64_t value = Product();;) {
      if (Take("+")) {
        CheckOverflow(__builtin_add_overflow(value, Product(), &value));
      } else if (Take("-")) {
        CheckOverflow(__builtin_sub_overflow(value, Product(), &value));
      } else {
        return value;
      }
    }
  }

  // Stops in front of ".extent(" and ".tiles(".
  v1::DataRef Reference() {
    v1::DataRef data;
    data.set_name(Word("the name of data"));
    while (rest_.starts_with('.')) {
      const std::string_view before = rest_;
      rest_.remove_prefix(1);
      const std::string_view member = Word("a name after the dot");
      if (!Peek("(")) {
        absl::StrAppend(data.mutable_name(), ".", member);
        continue;
      }
      if (member == "tile") {
        for (const int64_t index : Arguments()) data.add_tile(index);
      } else {
        rest_ = before;
      }
      break;
    }
    return data;
  }

  v1::Slice Slice() {
    v1::Slice slice;
    *slice.mutable_data() = Reference();
    if (!Take("[")) return slice;
    const v1::Layout layout = names_.LayoutOf(slice.data(), node_);
    do {
      if (slice.ranges_size() == layout.shape_size()) {
        Refuse(absl::StrCat("too many ranges for ", LayoutName(layout)));
      }
      const int64_t extent = layout.shape(slice.ranges_size());
      *slice.add_ranges() = Range(extent, layout);
    } while (Take(","));
    Expect("]");
    while (slice.ranges_size() < layout.shape_size()) {
      const int64_t extent = layout.shape(slice.ranges_size());
      slice.add_ranges()->set_end(extent);
    }
    return slice;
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

  void CheckDivision(int64_t dividend, int64_t divisor) const {
    if (divisor == 0) Refuse("division by zero");
    CheckOverflow(divisor == -1 && dividend == std::numeric_limits<int64_t>::min());
  }

  int64_t Product() {
    for (int64_t value = Factor();;) {
      if (Take("*")) {
        CheckOverflow(__builtin_mul_overflow(value, Factor(), &value));
      } else if (const bool quotient = Take("/"); quotient || Take("%")) {
        const int64_t divisor = Factor();
        CheckDivision(value, divisor);
        value = quotient ? value / divisor : value % divisor;
      } else {
        return value;
      }
    }
  }

  int64_t Factor() {
    if (++depth_ > kMaxDepth) Refuse(absl::StrCat("more than ", kMaxDepth, " levels nest"));
    int64_t value = 0;
    if (Take("-")) {
      CheckOverflow(__builtin_sub_overflow(0, Factor(), &value));
    } else if (Take("+")) {
      value = Factor();
    } else if (Take("(")) {
      value = Sum();
      Expect(")");
    } else if (rest_.empty() || !IsWordCharacter(rest_[0])) {
      Expected("a number or a name");
    } else {
      value = absl::ascii_isdigit(rest_[0]) ? Number() : Named();
    }
    --depth_;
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

  std::vector<int64_t> Arguments() {
    std::vector<int64_t> values;
    Expect("(");
    do {
      values.push_back(Sum());
    } while (Take(","));
    Expect(")");
    return values;
  }

  int64_t Named() {
    const v1::DataRef data = Reference();
    if (Take(".")) return Measure(data);
    if (!data.tile().empty()) Expected("\".extent(\"");
    return Peek("(") ? Function(data.name()) : names_.ValueOf(data.name(), node_);
  }

  int64_t Function(const std::string& name) {
    if (name != "min" && name != "max" && name != "cdiv") {
      Refuse("unknown function " + Quoted(name), "there are min, max and cdiv");
    }
    const std::vector<int64_t> values = Arguments();
    if (values.size() < 2 || (name == "cdiv" && values.size() > 2)) {
      Refuse(name + " needs two values");
    }
    if (name == "min") return std::ranges::min(values);
    if (name == "max") return std::ranges::max(values);
    const int64_t a = values[0];
    const int64_t b = values[1];
    CheckDivision(a, b);
    return a / b + (a % b != 0 && (a < 0) == (b < 0));
  }

  int64_t Measure(const v1::DataRef& data) {
    const std::string_view measure = Word("extent or tiles");
    if (measure != "extent" && measure != "tiles") {
      Refuse("unknown function " + Quoted(measure), "data has extent(D), tiles(D) and tile(I, J)");
    }
    const std::vector<int64_t> arguments = Arguments();
    const v1::Layout layout = names_.LayoutOf(data, node_);
    const int64_t dimension = arguments[0];
    if (arguments.size() > 1 || dimension < 0 || dimension >= layout.shape_size()) {
      Refuse(absl::StrCat(LayoutName(layout), " has no such dimension"), "dimensions count from 0");
    }
    if (measure == "extent") return layout.shape(dimension);
    if (layout.tile().empty()) Refuse(Quoted(data.name()) + " has no tiles", "give it a tile size");
    return TileCount(layout, dimension);
  }

  v1::Range Range(int64_t extent, const v1::Layout& layout) {
    const int64_t begin = Peek(":") ? 0 : Sum();
    int64_t end = extent;
    if (!Take(":")) {
      CheckOverflow(__builtin_add_overflow(begin, 1, &end));
    } else if (!Peek(",") && !Peek("]") && !Peek(":")) {
      end = Sum();
    } else if (begin > extent) {
      end = begin;
    }
    if (Peek(":")) Refuse("a slice can't have a step", "use a for_each task");
    if (begin < 0 || end < 0) {
      Refuse("a negative index", "count from the end with extent, as in x.extent(0) - 1");
    }
    v1::Range range;
    if (end <= begin) return range;
    if (end > extent) Refuse(absl::StrCat(begin, ":", end, " is outside ", LayoutName(layout)));
    range.set_begin(begin);
    range.set_end(end);
    return range;
  }

  const Node& node_;
  Names& names_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

int64_t Evaluate(const Node& expression, Names& names) {
  Parser parser(expression, "an integer", names);
  const int64_t value = parser.Sum();
  parser.ExpectEnd();
  return value;
}

v1::DataRef ParseDataRef(const Node& text, Names& names) {
  Parser parser(text, "the name of data", names);
  v1::DataRef data = parser.Reference();
  if (text.text.contains('[')) {
    text.Refuse(Quoted(text.text) + " is a slice, which only copy, fill and over take",
                "name all of the data, or one of its tiles");
  }
  parser.ExpectEnd();
  return data;
}

v1::Slice ParseSlice(const Node& text, Names& names) {
  Parser parser(text, "data or a slice of it", names);
  v1::Slice slice = parser.Slice();
  parser.ExpectEnd();
  return slice;
}

std::string LeadingDataName(const Node& text) {
  const std::string_view all = absl::StripAsciiWhitespace(text.text);
  const std::string_view whole = all.substr(0, all.find('['));
  const std::string_view name = whole.substr(0, whole.find(".tile("));
  if (name != whole) {
    int open = 0;  // Whatever follows the tile's index makes this an expression.
    for (size_t at = whole.find('('); at + 1 < whole.size(); ++at) {
      open += (whole[at] == '(') - (whole[at] == ')');
      if (open == 0) return "";
    }
  }
  const bool plain =
      std::ranges::all_of(name, [](char c) { return IsWordCharacter(c) || c == '.'; });
  return plain && !name.empty() && !absl::ascii_isdigit(name[0]) ? std::string(name) : "";
}

int64_t TileCount(const v1::Layout& layout, int dimension) {
  const int64_t extent = layout.shape(dimension);
  return extent / layout.tile(dimension) + (extent % layout.tile(dimension) != 0);
}

}  // namespace weft::client
