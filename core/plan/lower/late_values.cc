#include "core/plan/lower/late_values.h"

#include <utility>

namespace weft {

void LateValues::SetIndex(uint32_t depth, std::optional<int64_t> index) {
  indices_[depth] = index;
  resolved_.clear();
}

void LateValues::SetFirstScalar(uint32_t counter) {
  if (std::exchange(first_scalar_, counter) != counter) resolved_.clear();
}

Term LateValues::Resolve(Term term) {
  using enum Formula::Op;
  if (term.is_known()) return term;
  if (const auto known = resolved_.find(term.formula); known != resolved_.end())
    return known->second;
  const Formula& formula = graph_.formulas.nodes[term.formula];
  const auto number = static_cast<uint32_t>(formula.a.number);
  Term result;
  if (formula.op == kScalar) {
    result = builder_.Input(kCounter, first_scalar_ + number, formula.bounds);
  } else if (formula.op == kCounter && indices_[number]) {
    result = {*indices_[number]};
  } else if (formula.op == kCounter || formula.op == kParameter) {
    result = builder_.Input(formula.op, number, formula.bounds);
  } else {
    const bool tests = formula.op == kAtLeast || formula.op == kAtMost;
    result =
        builder_.Apply(formula.op, Resolve(formula.a), Resolve(formula.b),
                       tests ? std::string_view(graph_.formulas.problems[formula.problem]) : "");
  }
  return resolved_[term.formula] = result;
}

View LateValues::Resolve(View view) {
  view.offset = Resolve(view.offset);
  for (Term& extent : view.shape) extent = Resolve(extent);
  return view;
}

int64_t LateValues::Use(Term term, LateValue where) {
  if (term.is_known()) return term.number;
  where.formula = term.formula;
  listed_.push_back(where);
  return where.field == LateValue::Field::kGrid ? 1 : 0;
}

LateId LateValues::Take() {
  return listed_.empty() ? LateId{} : plan_.late_values.Add(std::exchange(listed_, {}));
}

}  // namespace weft
