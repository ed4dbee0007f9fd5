// The choices and the predicates of a case. case_values.cc has its numbers.
#include "core/footprint/cases.h"

#include <algorithm>

#include "core/footprint/exploration.h"

namespace weft {
namespace {

using Op = Expression::Op;

constexpr int kMaxCases = 192;

}  // namespace

Case::Case(const Summary& summary, const Launch& launch) : summary_(&summary), launch_(&launch) {
  for (size_t d = 0; d < kLaunchDimensions; ++d)
    NewVariable({.least = launch.first[d], .most = launch.last[d]});
}

const Expression& Case::At(uint32_t id) const {
  static constexpr Expression kUnknown;
  const bool is_valid =
      id < summary_->expressions.size() && summary_->expressions[id].bits - 1U < 64;
  return is_valid ? summary_->expressions[id] : kUnknown;
}

bool Case::Choose() {
  Exploration& exploration = *exploration_;
  if (points_.IsPlainlyEmpty()) return true;
  if (exploration.next == exploration.choices.size()) exploration.choices.push_back(true);
  return exploration.choices[exploration.next++];
}

void Case::Require(const LinearForm& condition) {
  if (points_.Hull(condition).least >= 0) return;
  conditions_.push_back(condition);
  points_.Require(condition);
}

// Returns whether the form isn't negative.
bool Case::Decide(const LinearForm& form) {
  const LinearForm opposite = -form + -1;
  if (points_.IsNeverNegative(form)) return true;
  if (points_.IsNeverNegative(opposite)) return false;
  const bool holds = Choose();
  Require(holds ? form : opposite);
  return holds;
}

bool Case::TakesFirstPath(uint32_t either) {
  if (const auto known = truths_.find(either); known != truths_.end()) return known->second;
  const bool is_first = truths_[either] = Choose();
  Assume(is_first ? At(either).a : At(either).b, true);
  return is_first;
}

// Returns what a kSelect, a kPhi, a kAfter or a kCopy stands for in this case.
uint32_t Case::Chosen(const Expression& choice) {
  if (choice.op == Op::kPhi) return TakesFirstPath(choice.a) ? choice.b : choice.c;
  if (choice.op == Op::kAfter) Assume(choice.b, true);
  if (choice.op != Op::kSelect) return choice.a;
  const auto known = truths_.find(choice.a);
  const bool holds = known != truths_.end() ? known->second : Choose();
  Assume(choice.a, holds);
  return holds ? choice.b : choice.c;
}

void Case::Assume(uint32_t predicate, bool holds) {
  const Expression& test = At(predicate);
  const Exploration::Descent descent(*exploration_);
  if (points_.IsPlainlyEmpty()) return;
  const bool has_alternatives = test.op == Op::kEither || test.op == (holds ? Op::kOr : Op::kAnd);
  if (predicate == Expression::kAnything || descent.is_too_deep() ||
      (has_alternatives && exploration_->ignores_alternatives) ||
      (test.op == Op::kEither && !holds)) {
    is_exact_ = false;
    return;
  }
  if (test.op == Op::kEither) return static_cast<void>(TakesFirstPath(predicate));
  const auto [known, is_new] = truths_.emplace(predicate, holds);
  if (known->second != holds) Require(LinearForm::Constant(-1));
  if (!is_new) return;
  switch (test.op) {
    case Op::kConstant:
      return Require(LinearForm::Constant((test.number != 0) == holds ? 0 : -1));
    case Op::kNot:
      return Assume(test.a, !holds);
    case Op::kAnd:
    case Op::kOr: {
      const bool first_settles_it = has_alternatives && Choose();
      Assume(test.a, has_alternatives && !first_settles_it ? !holds : holds);
      if (!first_settles_it) Assume(test.b, holds);
      return;
    }
    case Op::kLess:
    case Op::kEqual:
      return AssumeComparison(test, holds);
    case Op::kSelect:
    case Op::kPhi:
    case Op::kAfter:
    case Op::kCopy:
      return Assume(Chosen(test), holds);
    default:
      is_exact_ = false;
  }
}

std::pair<Case::Form, Case::Form> Case::OperandsOf(const Expression& comparison, bool is_signed) {
  const auto bits = static_cast<uint32_t>(std::clamp<int64_t>(comparison.number, 1, 64));
  const Form a = Exactly(comparison.a, bits, is_signed);
  const Form b = Exactly(comparison.b, bits, is_signed);
  if (a || b) return {a, b};
  const std::optional<Value> x = ValueOf(comparison.a);
  const std::optional<Value> y = ValueOf(comparison.b);
  if (!x || !y || !x->relocation || x->relocation != y->relocation) return {};
  // Addresses in one operand compare as their offsets do, unless those are wild.
  constexpr int64_t kMostBefore = int64_t{1} << 20;
  const auto moved = [&](const LinearForm& offset) {
    return StaysWithin(offset, -kMostBefore, kMostBefore << 36) ? Form(offset + kMostBefore)
                                                                : std::nullopt;
  };
  return {moved(x->form), moved(y->form)};
}

void Case::AssumeComparison(const Expression& comparison, bool holds) {
  const bool is_signed =
      comparison.is_signed || comparison.op == Op::kEqual || comparison.number == 64;
  const auto [a, b] = OperandsOf(comparison, is_signed);
  // The margin must not wrap around.
  const auto is_safe = [&](const LinearForm& x, const LinearForm& y) {
    const auto fits = [](int64_t first, int64_t second) {
      const Int128 difference = Int128{first} - second;
      return difference > -INT64_MAX && difference < INT64_MAX;
    };
    return fits(x.constant, y.constant) && std::ranges::equal(x.steps, y.steps, fits);
  };
  if (!a || !b || !is_safe(*a, *b)) {
    is_exact_ = false;
    return;
  }
  const LinearForm margin = *b - *a;
  if (comparison.op == Op::kEqual && holds) {
    Require(margin);
    return Require(-margin);
  }
  if (comparison.op == Op::kEqual) return Require((Decide(margin) ? margin : -margin) + -1);
  if (is_signed != comparison.is_signed) {
    // As unsigned, a negative number is above all others.
    const bool a_is_low = Decide(*a);
    if (a_is_low != Decide(*b)) return Require(LinearForm::Constant(a_is_low == holds ? 0 : -1));
  }
  Require(holds ? margin + -1 : -margin);
}

Case::Form Case::PassOf(uint32_t id) {
  constexpr int64_t kMorePassesThanAnyThreadMakes = int64_t{1} << 48;
  const Expression& pass = At(id);
  const size_t variable = points_.variable_count();
  const Form form = NewVariable({Variable::Kind::kPass, 0, 0, kMorePassesThanAnyThreadMakes});
  if (!form) return std::nullopt;
  values_[id] = Value{*form};
  Case before = *this;
  if (!LimitPasses(pass, variable)) {
    *this = std::move(before);
    is_exact_ = false;
  }
  is_exact_ &= pass.number == 1;
  return form;
}

// A pass runs only if the test held in all earlier ones. Returns false if that tells nothing.
bool Case::LimitPasses(const Expression& pass, size_t variable) {
  const bool holds = At(pass.a).op != Op::kNot;
  const Expression& test = At(holds ? pass.a : At(pass.a).a);
  const auto bits = static_cast<uint32_t>(std::clamp<int64_t>(test.number, 1, 64));
  if (test.op != Op::kLess && (test.op != Op::kEqual || holds)) return false;

  const std::optional<size_t> outer_pass = std::exchange(tested_pass_, variable);
  std::vector<LinearForm> obligations = std::exchange(obligations_, {});
  Form margin;
  if (test.op == Op::kLess) {
    const auto [a, b] = OperandsOf(test, test.is_signed);
    if (a && b) margin = holds ? *b - *a + -1 : *a - *b;
  } else if (const auto a = ValueOf(test.a), b = ValueOf(test.b);
             a && b && a->relocation == b->relocation) {
    margin = LowBitsOf(b->form - a->form, bits);
    if (margin->steps[variable] > 0) margin = -*margin;
  }
  tested_pass_ = outer_pass;
  std::swap(obligations, obligations_);
  constexpr int64_t kLargestStep = int64_t{1} << 40;
  const int64_t step = margin ? margin->steps[variable] : 0;
  if (step >= 0 || step < -kLargestStep) return false;

  LinearForm at_first = *margin;
  at_first.steps[variable] = 0;
  if (!IsWithin(at_first, INT64_MIN / 2, INT64_MAX / 2)) return false;
  if (test.op == Op::kEqual) {
    // The difference must come down to zero, and not step over it.
    const auto is_multiple = [&](int64_t number) { return number % step == 0; };
    if (!is_multiple(at_first.constant) || !std::ranges::all_of(at_first.steps, is_multiple) ||
        !IsWithin(at_first, 0, (Int128{1} << bits) - 1)) {
      return false;
    }
    Require(*margin);
  } else if (points_.IsNeverNegative(at_first + -step) ||
             Decide(LinearForm::Variable(variable) + -1)) {
    Require(*margin + -step);
  }
  // This gives the pass bounds of its own, which spare most later questions an elimination.
  const Int128 most = points_.Range(LinearForm::Variable(variable)).most;
  points_.Require(-LinearForm::Variable(variable) + static_cast<int64_t>(most));
  return std::ranges::all_of(obligations,
                             [&](const LinearForm& one) { return points_.IsNeverNegative(one); });
}

bool Cases::Explore(const Case& start, bool ignores_alternatives,
                    absl::FunctionRef<void(Case&)> visit) {
  Case::Exploration exploration = {.ignores_alternatives = ignores_alternatives};
  for (int count = 0; count < kMaxCases; ++count) {
    Case one = start;
    one.exploration_ = &exploration;
    exploration.next = 0;
    exploration.steps = 0;
    visit(one);
    std::vector<bool>& choices = exploration.choices;
    while (!choices.empty() && !choices.back()) choices.pop_back();
    if (choices.empty()) return true;
    choices.back() = false;
  }
  return false;
}

bool Cases::ForEach(uint32_t path, absl::FunctionRef<void(Case&)> visit) {
  constexpr size_t kMaxPathCases = 32;
  const auto [entry, is_new] = paths_.try_emplace(path);
  std::vector<Case>& cases = entry->second;
  const auto find_cases = [&](bool ignores_alternatives) {
    cases.clear();
    const auto keep = [&](Case& one) {
      one.Assume(path, true);
      if (!one.points_.IsEmpty()) cases.push_back(std::move(one));
    };
    return Explore(start_, ignores_alternatives, keep) && cases.size() <= kMaxPathCases;
  };
  if (is_new && !find_cases(false) && !find_cases(true)) {
    cases = {start_};
    cases[0].is_exact_ = false;
  }
  return std::ranges::all_of(cases, [&](const Case& one) { return Explore(one, false, visit); });
}

}  // namespace weft
