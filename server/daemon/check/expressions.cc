// Expressions, which become the graph's formulas.

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/task_checker.h"

namespace weft::check {
namespace {

using Op = Formula::Op;

// The operators of the message are in the order of the formulas'.
static_assert(Number(Op::kMax) - Number(Op::kAdd) == v1::Expression::MAX);

// The worker fetches each one by itself.
constexpr size_t kMaxScalars = 16;
// What walks a formula recurses.
constexpr uint32_t kMaxFormulaDepth = 512;

Bounds BoundsOf(DType dtype) {
  const uint32_t bits = 8 * DTypeBytes(dtype);
  if (bits == 64) return {};
  const int64_t count = int64_t{1} << bits;
  return IsSigned(dtype) ? Bounds{-count / 2, count / 2 - 1} : Bounds{0, count - 1};
}

}  // namespace

absl::StatusOr<Term> TaskChecker::ToTerm(std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(const NamedValue value, FindValue(name));
  if (!IsInteger(value.dtype)) {
    return Refuse(absl::StrCat("has ", Quote(name), " in an expression, but that is ",
                               DTypeName(value.dtype)),
                  "only integers can stand in an expression; work out the rest in the task's code");
  }
  FormulaBuilder& formulas = builder_.formulas();
  return std::visit(
      Overloaded{[&](const std::string& element) {
                   Term term = {
                       IsSigned(value.dtype) && static_cast<int8_t>(element.back()) < 0 ? -1 : 0};
                   std::memcpy(&term.number, element.data(), element.size());
                   return term;
                 },
                 [&](ParameterId id) {
                   return formulas.Input(Op::kParameter, Number(id), BoundsOf(value.dtype));
                 },
                 [&](NamedValue::LoopIndex index) {
                   return formulas.Input(Op::kCounter, index.depth,
                                         {0, std::max<int64_t>(index.most_passes, 1) - 1});
                 },
                 [](FormulaId id) { return Term::Of(id); }},
      value.source);
}

absl::StatusOr<Term> TaskChecker::ToTerm(const v1::DataRef& ref) {
  WEFT_ASSIGN_OR_RETURN(const NamedData data, Find(ref));
  WEFT_ASSIGN_OR_RETURN(const DenseArray array, Dense(data));
  if (ElementCount(array.shape) != 1 || !IsInteger(array.type->dtype) ||
      (data.view && !data.view->has_known_shape())) {
    return Refuse(absl::StrCat("has ", array.Describe(), ", in an expression"),
                  "data in an expression is one integer", data.name);
  }
  const auto is_it = [&](const Operand& other) {
    return other.data == array.piece &&
           builder_.graph().ViewOf(other) == data.ViewIn(builder_.graph());
  };
  const size_t number = std::ranges::find_if(values_, is_it) - values_.begin();
  if (number == kMaxScalars)
    return Refuse(absl::StrCat("has over ", kMaxScalars, " scalars in its expressions"),
                  "work some out in an earlier task");
  if (number == values_.size())
    values_.push_back({.data = array.piece, .is_value = true, .view = Keep(data)});
  return builder_.formulas().Input(Op::kScalar, number, BoundsOf(array.type->dtype));
}

absl::StatusOr<Term> TaskChecker::ToTerm(const v1::Expression& expression) {
  switch (expression.kind_case()) {
    case v1::Expression::kNumber:
      return Term{expression.number()};
    case v1::Expression::kParameter:
      return ToTerm(expression.parameter());
    case v1::Expression::kData:
      return ToTerm(expression.data());
    case v1::Expression::kOperation:
      break;
    case v1::Expression::KIND_NOT_SET:
      return Refuse("has an empty expression", "give a number, a parameter, data or an operation");
  }
  const v1::Expression::Operation& operation = expression.operation();
  if (!v1::Expression::Operator_IsValid(operation.operator_()))
    return Refuse("has an unknown operator in an expression");
  WEFT_ASSIGN_OR_RETURN(const Term left, ToTerm(operation.left()));
  WEFT_ASSIGN_OR_RETURN(const Term right, ToTerm(operation.right()));
  return Sound("expression",
               builder_.formulas().Apply(static_cast<Op>(Number(Op::kAdd) + operation.operator_()),
                                         left, right));
}

absl::StatusOr<Term> TaskChecker::Sound(std::string_view part, Term term,
                                        std::string_view data) const {
  const Formulas& formulas = builder_.graph().formulas;
  if (formulas.nodes[term.formula].depth > kMaxFormulaDepth)
    return Refuse(absl::StrCat("has a ", part, " that nests too deeply"),
                  "use fewer views of views");
  if (term.is_known() || formulas.InputsOf(term) != 0) return term;
  return Refuse(absl::StrCat("has a bad ", part, ": ",
                             Evaluator(formulas, "").ValueOf(term).status().message()),
                "", data);
}

absl::StatusOr<Term> TaskChecker::Equal(std::string_view part, Term a, Term b,
                                        std::string_view problem) const {
  FormulaBuilder& formulas = builder_.formulas();
  if (a == b) return a;
  const Term checked =
      formulas.Apply(Op::kAtLeast, formulas.Apply(Op::kAtMost, a, b, problem), b, problem);
  return Sound(part, checked);
}

}  // namespace weft::check
