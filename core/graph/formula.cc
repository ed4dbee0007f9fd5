#include "core/graph/formula.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"

namespace weft {
namespace {

using Op = Formula::Op;
using Wide = __int128;

bool Divides(Op op) { return op >= Op::kDivide && op <= Op::kCeilDivide; }
bool Fits(Wide value) { return value >= INT64_MIN && value <= INT64_MAX; }
int64_t Saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, INT64_MIN, INT64_MAX));
}

// A divisor mustn't be 0.
Wide Exactly(Op op, Wide a, Wide b) {
  const bool is_inexact = Divides(op) && a % b != 0;
  const bool is_negative = (a < 0) != (b < 0);
  // clang-format off
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSubtract: return a - b;
    case Op::kMultiply: return a * b;
    case Op::kDivide: return a / b;
    case Op::kRemainder: return a % b;
    case Op::kFloorDivide: return a / b - (is_inexact && is_negative);
    case Op::kModulo: return a % b + (is_inexact && is_negative ? b : 0);
    case Op::kCeilDivide: return a / b + (is_inexact && !is_negative);
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    default: return a;
  }
  // clang-format on
}

std::optional<int64_t> ResultOf(Op op, int64_t a, int64_t b) {
  if ((Divides(op) && b == 0) || (op == Op::kAtLeast && a < b) || (op == Op::kAtMost && a > b))
    return std::nullopt;
  const Wide result = Exactly(op, a, b);
  return Fits(result) ? std::optional(static_cast<int64_t>(result)) : std::nullopt;
}

Bounds BoundsOfResult(Op op, Bounds a, Bounds b) {
  if (op == Op::kAfter) return a;
  if (op == Op::kAtLeast) return {std::max(a.least, b.least), std::max(a.most, b.least)};
  if (op == Op::kAtMost) return {std::min(a.least, b.most), std::min(a.most, b.most)};
  if (Divides(op) && b.least <= 0) return {};
  if (op == Op::kRemainder || op == Op::kModulo)
    return {op == Op::kModulo || a.least >= 0 ? 0 : 1 - b.most, b.most - 1};
  // The others are monotonic in each operand.
  const auto [least, most] =
      std::minmax({Exactly(op, a.least, b.least), Exactly(op, a.least, b.most),
                   Exactly(op, a.most, b.least), Exactly(op, a.most, b.most)});
  return {Saturate(least), Saturate(most)};
}

// A sum of multiples of formulas. The constant is filed under no formula.
using Sum = absl::flat_hash_map<FormulaId, Wide>;

// `budget` keeps a formula with shared parts from being expanded without end.
void Expand(const Formulas& formulas, Term term, int64_t factor, int& budget, Sum& sum) {
  const Formula& node = formulas.nodes[term.formula];
  if (!term.is_known() && --budget > 0) {
    if (node.op == Op::kAdd || (node.op == Op::kSubtract && factor != INT64_MIN)) {
      Expand(formulas, node.a, factor, budget, sum);
      return Expand(formulas, node.b, node.op == Op::kAdd ? factor : -factor, budget, sum);
    }
    const auto [scale, rest] =
        node.a.is_known() ? std::pair(node.a, node.b) : std::pair(node.b, node.a);
    if (node.op == Op::kMultiply && scale.is_known() && Fits(Wide{factor} * scale.number))
      return Expand(formulas, rest, factor * scale.number, budget, sum);
  }
  // A product that passes 64 bits counts as an unknown, so that no sum passes 128.
  const Wide amount = term.is_known() ? Wide{factor} * term.number : Wide{factor};
  Fits(amount) ? sum[term.formula] += amount : sum[FormulaId{UINT32_MAX}] = 1;
}

}  // namespace

Term FormulaBuilder::Input(Op op, uint32_t number, Bounds bounds) {
  return Keep({.op = op,
               .a = {number},
               .bounds = bounds,
               .inputs = op == Op::kCounter     ? uint64_t{1} << std::min(number, 61U)
                         : op == Op::kParameter ? Formula::kParameters
                                                : Formula::kScalars});
}

std::optional<Term> FormulaBuilder::Simplify(Op op, Term a, Term b) const {
  if (a.is_known() && b.is_known())
    return ResultOf(op, a.number, b.number).transform([](int64_t value) { return Term{value}; });
  const Bounds left = BoundsOf(a);
  const Bounds right = BoundsOf(b);
  // A formula may be dropped only where that hides no failure.
  if (op == Op::kAdd && a == Term{0}) return b;
  if (op == Op::kMultiply && a == Term{1}) return b;
  if (op == Op::kAtLeast || op == Op::kAtMost || op == Op::kAfter) {
    if (a == b) return a;
  }
  if (!b.is_known()) return std::nullopt;
  // clang-format off
  bool keeps_a = false;
  switch (op) {
    case Op::kAdd: case Op::kSubtract: keeps_a = b.number == 0; break;
    case Op::kMultiply: case Op::kCeilDivide: keeps_a = b.number == 1; break;
    case Op::kMax: case Op::kAtLeast: keeps_a = left.least >= right.most; break;
    case Op::kMin: case Op::kAtMost: keeps_a = left.most <= right.least; break;
    default: keeps_a = op == Op::kAfter;
  }
  // clang-format on
  return keeps_a ? std::optional(a) : std::nullopt;
}

Term FormulaBuilder::Apply(Op op, Term a, Term b, std::string_view problem) {
  if (const std::optional<Term> simple = Simplify(op, a, b)) return *simple;
  Formula formula = {
      .op = op,
      .a = a,
      .b = b,
      .bounds = BoundsOfResult(op, BoundsOf(a), BoundsOf(b)),
      .inputs = formulas_.InputsOf(a) | formulas_.InputsOf(b),
      .depth = 1 + std::max(formulas_.nodes[a.formula].depth, formulas_.nodes[b.formula].depth)};
  if (op == Op::kAtLeast || op == Op::kAtMost) {
    const auto [entry, is_new] = problems_.try_emplace(problem, formulas_.problems.size());
    if (is_new) formulas_.problems.emplace_back(problem);
    formula.problem = entry->second;
  }
  return Keep(formula);
}

Term FormulaBuilder::Within(Term value, Term least, Term most, std::string_view problem) {
  const Term capped = Apply(Op::kAtMost, value, most, problem);
  if (capped.is_known() && least.is_known() && capped.number >= least.number) return capped;
  const std::string bound = most.is_known() ? absl::StrCat(most.number) : "the end";
  return Apply(Op::kAtLeast, capped, least, absl::StrReplaceAll(problem, {{kBoundMark, bound}}));
}

Term FormulaBuilder::Product(std::span<const Term> factors) {
  Term product = {1};
  for (const Term factor : factors) product = Multiply(product, factor);
  return product;
}

std::optional<int64_t> FormulaBuilder::Difference(Term a, Term b) const {
  Sum sum;
  int budget = 64;
  Expand(formulas_, a, 1, budget, sum);
  Expand(formulas_, b, -1, budget, sum);
  const Wide constant = std::exchange(sum[FormulaId{}], 0);
  const bool cancels = std::ranges::all_of(sum, [](const auto& part) { return part.second == 0; });
  return cancels && Fits(constant) ? std::optional(static_cast<int64_t>(constant)) : std::nullopt;
}

Term FormulaBuilder::Keep(const Formula& one) {
  const auto [entry, is_new] =
      known_.try_emplace(Key{one.op, one.a.number, one.a.formula, one.b.number, one.b.formula,
                             one.problem, one.bounds.least, one.bounds.most},
                         formulas_.nodes.NextId());
  if (is_new) formulas_.nodes.push_back(one);
  return Term::Of(entry->second);
}

absl::StatusOr<int64_t> Evaluator::ValueOf(Term term) {
  if (term.is_known()) return term.number;
  if (const auto known = values_.find(term.formula); known != values_.end()) return known->second;
  WEFT_ASSIGN_OR_RETURN(const int64_t value, Compute(formulas_.nodes[term.formula]));
  return values_[term.formula] = value;
}

absl::StatusOr<int64_t> Evaluator::Compute(const Formula& formula) {
  if (formula.op == Op::kCounter) return counters_[formula.a.number];
  if (formula.op == Op::kParameter) {
    int64_t value = 0;
    std::memcpy(&value, &parameters_[formula.a.number * kParameterBytes], sizeof value);
    return value;
  }
  // A test comes first, since it has the better words for what is wrong.
  WEFT_ASSIGN_OR_RETURN(const int64_t b, ValueOf(formula.b));
  WEFT_ASSIGN_OR_RETURN(const int64_t a, ValueOf(formula.a));
  if (const std::optional<int64_t> result = ResultOf(formula.op, a, b)) return *result;
  if (formula.op < Op::kAtLeast) {
    return absl::InvalidArgumentError(Divides(formula.op) && b == 0
                                          ? "an expression divides by zero"
                                          : "an expression's value passes 64 bits");
  }
  return absl::InvalidArgumentError(
      absl::StrReplaceAll(formulas_.problems[formula.problem],
                          {{kValueMark, absl::StrCat(a)}, {kBoundMark, absl::StrCat(b)}}));
}

}  // namespace weft
