// The numbers of a case. One that has no linear form becomes a variable of its own.
#include <algorithm>
#include <bit>
#include <cstring>

#include "core/footprint/cases.h"
#include "core/footprint/exploration.h"
#include "core/graph/kernel.h"

namespace weft {
namespace {

using Op = Expression::Op;
using Kind = Case::Variable::Kind;

constexpr int64_t kLarge = int64_t{1} << 62;

Interval RangeOfType(uint32_t bits, bool is_signed) {
  const Int128 count = Int128{1} << bits;
  if (is_signed) return {-count / 2, count / 2 - 1};
  return {0, std::min<Int128>(count - 1, INT64_MAX)};
}

}  // namespace

std::optional<Case::Value> Case::Evaluate(uint32_t expression) {
  std::optional<Value> value = ValueOf(expression);
  if (!value) return value;
  if (value->relocation) return IsWithin(value->form, -kLarge, kLarge) ? value : std::nullopt;
  const Form form = Exactly(expression, At(expression).bits, /*is_signed=*/true);
  return form ? std::optional(Value{*form}) : std::nullopt;
}

bool Case::IsWithin(const LinearForm& form, Int128 least, Int128 most) const {
  const Interval hull = points_.Hull(form);
  if (hull.least >= least && hull.most <= most) return true;
  if (form.constant < -kLarge || form.constant > kLarge) return false;
  // Tighter limits serve as well, and don't overflow.
  const auto tight = [](Int128 limit) {
    return static_cast<int64_t>(std::clamp<Int128>(limit, -kLarge / 2, kLarge / 2));
  };
  return (hull.least >= least || points_.IsNeverNegative(form + -tight(least))) &&
         (hull.most <= most || points_.IsNeverNegative(-form + tight(most)));
}

bool Case::StaysWithin(const LinearForm& form, Int128 least, Int128 most) {
  if (!tested_pass_ || form.steps[*tested_pass_] == 0) return IsWithin(form, least, most);
  if (form.constant < -kLarge || form.constant > kLarge) return false;
  obligations_.push_back(form + static_cast<int64_t>(std::min<Int128>(-least, kLarge / 2)));
  obligations_.push_back(-form + static_cast<int64_t>(std::min<Int128>(most, kLarge / 2)));
  return true;
}

Case::Form Case::NewVariable(Variable variable) {
  const std::optional<size_t> number = points_.AddVariable(variable.least, variable.most);
  is_exact_ &= number && variable.kind != Kind::kUnknown && variable.kind != Kind::kArgument;
  if (!number) return std::nullopt;
  variables_.push_back(variable);
  return LinearForm::Variable(*number);
}

Case::Form Case::Anything(uint32_t bits, bool is_signed) {
  const Interval range = RangeOfType(bits, is_signed || bits == 64);
  return NewVariable(
      {Kind::kUnknown, 0, static_cast<int64_t>(range.least), static_cast<int64_t>(range.most)});
}

// An unsigned number of 64 bits has no form unless it is below 2^63.
Case::Form Case::Exactly(uint32_t id, uint32_t bits, bool is_signed) {
  if (id != Expression::kAnything && At(id).op == Op::kUnknown && !values_.contains(id)) {
    if (const Form form = Anything(At(id).bits, is_signed)) values_[id] = Value{*form};
  }
  Form form = FormOf(id);
  if (!form) return std::nullopt;
  form = LowBitsOf(*form, bits);
  const auto [least, most] = RangeOfType(bits, is_signed);
  if (StaysWithin(*form, least, most)) return form;
  if (tested_pass_ && form->steps[*tested_pass_] != 0) return std::nullopt;
  if (bits > 32) {
    const bool may_be_negative = bits == 64 && !is_signed && IsWithin(*form, INT64_MIN, INT64_MAX);
    return may_be_negative && Decide(*form) ? form : std::nullopt;
  }
  const int64_t count = int64_t{1} << bits;
  const LinearForm above_least = *form + static_cast<int64_t>(-least);
  if (IsWithin(*form, least - count, most)) return Decide(above_least) ? *form : *form + count;
  const Form wraps = Floor(above_least, count);
  return wraps ? Form(*form - *wraps * count) : std::nullopt;
}

Case::Form Case::Floor(const LinearForm& form, int64_t divisor) {
  if (!IsWithin(form, -kLarge, kLarge) || divisor > kLarge / 2) return std::nullopt;
  if (divisor > 1024 && IsWithin(form, 0, divisor - 1)) return LinearForm();
  LinearForm whole =
      LinearForm::Constant(static_cast<int64_t>(FloorDivide(form.constant, divisor)));
  for (size_t at = 0; at < points_.variable_count(); ++at) {
    if (form.steps[at] % divisor == 0) whole.steps[at] = form.steps[at] / divisor;
  }
  const LinearForm rest = form - whole * divisor;
  for (const Quotient& known : quotients_) {
    if (known.divisor == divisor && known.dividend == rest)
      return whole + LinearForm::Variable(known.variable);
  }
  const Interval hull = points_.Hull(rest);
  if (hull.least < -kLarge || hull.most > kLarge) return std::nullopt;
  const auto least = static_cast<int64_t>(FloorDivide(hull.least, divisor));
  const auto most = static_cast<int64_t>(FloorDivide(hull.most, divisor));
  if (least == most) return whole + least;
  const Form quotient = NewVariable({Kind::kQuotient, 0, least, most});
  if (!quotient) return std::nullopt;
  quotients_.push_back({rest, divisor, variables_.size() - 1});
  points_.Require(rest - *quotient * divisor);
  points_.Require(*quotient * divisor - rest + (divisor - 1));
  return whole + *quotient;
}

std::optional<Case::Value> Case::ValueOf(uint32_t id) {
  const Exploration::Descent descent(*exploration_);
  if (const auto known = values_.find(id); known != values_.end()) return known->second;
  if (id == Expression::kAnything || descent.is_too_deep()) {
    is_exact_ = false;
    return std::nullopt;
  }
  if (At(id).op == Op::kConstant) return Value{LinearForm::Constant(At(id).number)};
  std::optional<Value> value = Compute(id);
  if (!value) {
    // A variable can't stand for a number that differs from pass to pass.
    if (tested_pass_ && At(id).op != Op::kUnknown) obligations_.push_back(LinearForm::Constant(-1));
    if (const Form form = Anything(At(id).bits)) value = Value{*form};
  }
  return values_[id] = value;
}

Case::Form Case::FormOf(uint32_t id) {
  const std::optional<Value> value = ValueOf(id);
  return value && !value->relocation ? Form(value->form) : std::nullopt;
}

std::optional<Case::Value> Case::Compute(uint32_t id) {
  const Expression& expression = At(id);
  switch (expression.op) {
    case Op::kArgument:
      return ArgumentOf(expression);
    case Op::kSelect:
    case Op::kPhi:
    case Op::kAfter:
    case Op::kCopy:
      return ValueOf(Chosen(expression));
    case Op::kAdd:
    case Op::kSubtract: {
      const std::optional<Value> a = ValueOf(expression.a);
      const std::optional<Value> b = ValueOf(expression.b);
      if (!a || !b) return std::nullopt;
      const bool adds = expression.op == Op::kAdd;
      const LinearForm form = adds ? a->form + b->form : a->form - b->form;
      if (!b->relocation) return Value{form, a->relocation};
      if (adds ? a->relocation.has_value() : a->relocation != b->relocation) return std::nullopt;
      return Value{form, adds ? b->relocation : std::nullopt};
    }
    default:
      const Form form = expression.op == Op::kPass ? PassOf(id) : Arithmetic(expression);
      return form ? std::optional(Value{*form}) : std::nullopt;
  }
}

std::optional<Case::Value> Case::ArgumentOf(const Expression& argument) {
  const auto& [bytes, relocations] = launch_->arguments;
  const uint64_t at = argument.number;
  const uint32_t size = argument.bits / 8;
  if (size == 0 || at > bytes.size() || size > bytes.size() - at) return std::nullopt;
  const auto changing = [&](Interval range) {
    const Form form =
        NewVariable({Kind::kArgument, static_cast<uint32_t>(at * 8 + size - 1),
                     static_cast<int64_t>(range.least), static_cast<int64_t>(range.most)});
    return form ? std::optional(Value{*form}) : std::nullopt;
  };
  const Interval any = RangeOfType(argument.bits, /*is_signed=*/true);
  const auto known = [&](int64_t value) {
    return std::optional(Value{LowBitsOf(LinearForm::Constant(value), argument.bits)});
  };
  const auto number_of = [&](size_t relocation) {
    if (launch_->values.empty()) return changing(any);
    const auto [least, most] = launch_->values[relocation];
    if (least == most) return known(least);
    return changing(least >= any.least && most <= any.most ? Interval{least, most} : any);
  };
  int64_t written = 0;
  std::memcpy(&written, bytes.data() + at, size);
  if (std::ranges::contains(launch_->converted, at / kArgumentAlignment * kArgumentAlignment))
    return changing(any);
  for (uint32_t number = 0; number < relocations.size(); ++number) {
    const Relocation& relocation = relocations[number];
    // An integer ends within its word, and a loop's index has its value in the second of two.
    const uint64_t start =
        relocation.at + (relocation.kind == Relocation::Kind::kLoopIndex ? kArgumentAlignment : 0);
    if (at + size <= relocation.at || at / kArgumentAlignment > start / kArgumentAlignment)
      continue;
    if (at != start) return changing(any);
    if (relocation.kind == Relocation::Kind::kOperand) {
      if (size != sizeof(uint64_t)) return std::nullopt;
      const bool is_late = number + 1 < relocations.size() && relocations[number + 1].at == at;
      std::optional<Value> address = is_late ? number_of(number + 1) : known(written);
      if (address) address->relocation = number;
      return address;
    }
    if (relocation.kind == Relocation::Kind::kParameter ||
        relocation.kind == Relocation::Kind::kFormula)
      return number_of(number);
    return changing({0, std::max<int64_t>(launch_->sizes[number] - 1, 0)});
  }
  return known(written);
}

Case::Form Case::Arithmetic(const Expression& expression) {
  const bool of_grid = expression.op == Op::kBlock || expression.op == Op::kGridExtent;
  const size_t d =
      (static_cast<uint64_t>(expression.number) + (of_grid ? 3 : 0)) % kLaunchDimensions;
  switch (expression.op) {
    case Op::kThread:
    case Op::kBlock:
      return launch_->first[d] == launch_->last[d] ? LinearForm::Constant(launch_->first[d])
                                                   : LinearForm::Variable(d);
    case Op::kBlockExtent:
    case Op::kGridExtent:
      if (of_grid && !launch_->is_exact) {
        // No argument is at this place, which keeps the variable apart from those of arguments.
        return NewVariable(
            {Kind::kArgument, static_cast<uint32_t>(UINT32_MAX - d), 1, launch_->last[d] + 1});
      }
      return LinearForm::Constant(launch_->last[d] + 1);
    case Op::kExtend:
      return Exactly(expression.a, std::clamp<int64_t>(expression.number, 1, 64),
                     expression.is_signed);
    case Op::kMultiply:
    case Op::kShiftLeft:
      return Product(expression);
    case Op::kMultiplyAndShift:
    case Op::kShiftRight:
    case Op::kDivide:
    case Op::kRemainder:
      return Division(expression);
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return Bitwise(expression);
    case Op::kNot:
      return FormOf(expression.a).transform([](const LinearForm& form) { return -form + -1; });
    default:
      return std::nullopt;
  }
}

Case::Form Case::Product(const Expression& product) {
  Form a = FormOf(product.a);
  Form b = FormOf(product.b);
  if (!a || !b) return std::nullopt;
  if (product.op == Op::kShiftLeft) {
    const auto places = static_cast<uint32_t>(b->constant);
    if (!b->is_constant()) return std::nullopt;
    return *a * (places < product.bits ? int64_t{1} << places : 0);
  }
  if (a->is_constant()) std::swap(a, b);
  if (b->is_constant()) return *a * b->constant;
  if (tested_pass_) return std::nullopt;
  const Interval x = points_.Range(LowBitsOf(*a, product.bits));
  const Interval y = points_.Range(LowBitsOf(*b, product.bits));
  if (std::min(x.least, y.least) < -kLarge || std::max(x.most, y.most) > kLarge)
    return std::nullopt;
  const auto [least, most] =
      std::minmax({x.least * y.least, x.least * y.most, x.most * y.least, x.most * y.most});
  if (least < -kLarge || most > kLarge) return std::nullopt;
  return NewVariable({Kind::kUnknown, 0, static_cast<int64_t>(least), static_cast<int64_t>(most)});
}

Case::Form Case::Division(const Expression& division) {
  const Form a = Exactly(division.a, division.bits, division.is_signed);
  const Form b = division.op == Op::kShiftRight
                     ? Exactly(division.b, 32, false)
                     : Exactly(division.b, division.bits,
                               division.is_signed && division.op != Op::kMultiplyAndShift);
  if (!a || !b || !b->is_constant() || b->constant < 0) return std::nullopt;
  int64_t divisor = b->constant;
  if (division.op == Op::kShiftRight) {
    if (divisor < 62) return Floor(*a, int64_t{1} << divisor);
    const int64_t fill = division.is_signed ? -1 : 0;
    return IsWithin(*a, 1 - kLarge, kLarge - 1) ? Form(LinearForm::Constant(Decide(*a) ? 0 : fill))
                                                : std::nullopt;
  }
  if (divisor == 0) return std::nullopt;
  if (division.op == Op::kMultiplyAndShift) {
    // Compilers divide by a constant so. The factor is rounded up, by too little to matter.
    const Int128 power = Int128{1} << std::clamp<int64_t>(division.number, 0, 120);
    const Int128 implied = (power + divisor - 1) / divisor;
    const Int128 excess = implied * divisor - power;
    const bool is_negative = division.is_signed && divisor >> (division.bits - 1) != 0;
    if (is_negative || implied > kLarge ||
        !IsWithin(*a, 0, std::min<Int128>((power - 1) / std::max<Int128>(excess, 1), kLarge)))
      return std::nullopt;
    divisor = static_cast<int64_t>(implied);
  }
  const int64_t sign = Decide(*a) ? 1 : -1;
  const Form quotient = Floor(*a * sign, divisor);
  if (!quotient) return std::nullopt;
  return division.op == Op::kRemainder ? *a - *quotient * sign * divisor : *quotient * sign;
}

Case::Form Case::Bitwise(const Expression& operation) {
  Form a = FormOf(operation.a);
  Form b = FormOf(operation.b);
  if (!a || !b) return std::nullopt;
  if (a->is_constant()) std::swap(a, b);
  if (!b->is_constant()) return std::nullopt;
  const Form both =
      Masked(LowBitsOf(*a, operation.bits), LowBitsOf(*b, operation.bits).constant, operation.bits);
  if (!both || operation.op == Op::kAnd) return both;
  return *a + *b - *both * (operation.op == Op::kXor ? 2 : 1);
}

Case::Form Case::Masked(const LinearForm& form, int64_t mask, uint32_t bits) {
  if (form.is_constant() || mask == 0) return LinearForm::Constant(form.constant & mask);
  const auto below = [&](uint32_t bit) -> Form {
    if (bit >= bits || (bit > 60 && IsWithin(form, 0, (Int128{1} << bit) - 1))) return form;
    const Form quotient = bit > 60 ? std::nullopt : Floor(form, int64_t{1} << bit);
    return quotient ? Form(form - *quotient * (int64_t{1} << bit)) : std::nullopt;
  };
  const auto pattern = static_cast<uint64_t>(mask);
  const uint32_t low = std::countr_zero(pattern);
  const uint32_t high = std::bit_width(pattern);
  if (std::popcount(pattern) == high - low) {
    const Form kept = below(high);
    const Form dropped = below(low);
    if (kept && dropped) return *kept - *dropped;
  }
  return mask > 0 ? NewVariable({Kind::kUnknown, 0, 0, mask}) : std::nullopt;
}

}  // namespace weft
