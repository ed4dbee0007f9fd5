#include "server/compiler/lift/known.h"

#include <algorithm>
#include <bit>

#include "core/footprint/exploration.h"
#include "server/compiler/analysis/values.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

using Form = std::optional<LinearForm>;
using Op = Expression::Op;

constexpr size_t kMaxWork = 2'000'000;  // Statements times settings.
constexpr int kMaxDepth = 400;

// Unlike core/footprint's Case, it never splits, and so takes microseconds for a launch.
class Evaluator {
 public:
  Evaluator(const Expressions& expressions, const LiftRequest& request,
            const LiftRequest::Setting& setting, uint32_t indices)
      : expressions_(expressions), request_(request), setting_(setting), indices_(indices) {
    for (size_t at = 0; at < setting.least.size(); ++at)
      box_.AddVariable(setting.least[at], setting.most[at]);
    for (const uint32_t word : request.changing_words)
      box_.AddVariable(setting.words[word].value_or(0), setting.words[word].value_or(0));
  }

  Form Of(uint32_t id) {
    if (const auto known = known_.find(id); known != known_.end()) return known->second;
    known_[id] = std::nullopt;
    const Expression& expression = expressions_[id];
    Form form = ++depth_ < kMaxDepth ? Compute(expression) : std::nullopt;
    --depth_;
    if (form && expression.bits > 1) form = LowBitsOf(*form, expression.bits);
    return known_[id] = form;
  }

  std::optional<bool> Truth(uint32_t id) {
    const Form form = Of(id);
    return form && form->is_constant() ? std::optional((form->constant & 1) != 0) : std::nullopt;
  }

 private:
  static Form Constant(std::optional<int64_t> value) {
    return value.transform(LinearForm::Constant);
  }

  Form Argument(size_t byte) const {
    const size_t word = byte / kArgumentAlignment;
    if (word >= setting_.words.size() || !setting_.words[word]) return std::nullopt;
    const auto changing = std::ranges::find(request_.changing_words, word);
    if (changing != request_.changing_words.end() && byte % kArgumentAlignment == 0)
      return LinearForm::Variable(setting_.least.size() +
                                  (changing - request_.changing_words.begin()));
    return Constant(setting_.words[word].value_or(0) >> byte % kArgumentAlignment * 8);
  }

  // A constant in place of a form that has only one value in this setting.
  Form Settled(const Form& form) const {
    const Interval range = form ? box_.Hull(*form) : Interval{0, 1};
    return range.least == range.most ? Constant(static_cast<int64_t>(range.least)) : form;
  }

  // The very number that the low bits stand for.
  Form Exactly(uint32_t id, uint32_t bits, bool is_signed) {
    const Form form = Of(id).transform([&](const LinearForm& all) { return LowBitsOf(all, bits); });
    if (!form) return std::nullopt;
    const auto [least, most] = box_.Hull(*form);
    const Int128 half = Int128{1} << (std::min(bits, 62U) - 1);
    return least >= (is_signed ? -half : 0) && most < half ? form : std::nullopt;
  }

  // The quotient, if the rest of the form stays between two multiples of the divisor.
  Form Floor(const LinearForm& form, int64_t divisor) const {
    LinearForm whole;
    for (size_t at = 0; at < box_.variable_count(); ++at)
      whole.steps[at] = form.steps[at] % divisor == 0 ? form.steps[at] / divisor : 0;
    const auto [least, most] = box_.Hull(form - whole * divisor);
    const Int128 quotient = FloorDivide(least, divisor);
    return quotient == FloorDivide(most, divisor) ? Form(whole + static_cast<int64_t>(quotient))
                                                  : std::nullopt;
  }

  Form Compare(const Expression& test) {
    const bool is_signed = test.is_signed || test.op == Op::kEqual;
    const Form a = Exactly(test.a, test.number, is_signed);
    const Form b = Exactly(test.b, test.number, is_signed);
    if (!a || !b) return std::nullopt;
    const auto [least, most] = box_.Hull(*b - *a);
    if (test.op == Op::kLess) return least > 0 || most <= 0 ? Constant(least > 0) : std::nullopt;
    return least > 0 || most < 0 || least == most ? Constant(least == 0) : std::nullopt;
  }

  Form Logic(const Expression& logic) {
    const std::optional<bool> a = Truth(logic.a);
    if (logic.op == Op::kNot) return a ? Constant(!*a) : std::nullopt;
    const std::optional<bool> b = Truth(logic.b);
    if (logic.op == Op::kXor) return a && b ? Constant(a != b) : std::nullopt;
    const bool settles = logic.op != Op::kAnd;
    return a == settles || b == settles ? Constant(settles)
           : a && b                     ? Constant(!settles)
                                        : std::nullopt;
  }

  Form Choose(const Expression& choice) {
    std::optional<bool> is_first = Truth(choice.a);
    if (choice.op == Op::kPhi) {
      const Expression& paths = expressions_[choice.a];
      is_first = Truth(paths.a) == false   ? false
                 : Truth(paths.b) == false ? std::optional(true)
                                           : std::nullopt;
    }
    if (is_first) return Of(*is_first ? choice.b : choice.c);
    return Of(choice.b) == Of(choice.c) ? Of(choice.b) : std::nullopt;
  }

  Form Divide(const Expression& division) {
    const Form a =
        Exactly(division.a, division.bits, division.op == Op::kShiftRight && division.is_signed);
    const Form b =
        Settled(Exactly(division.b, division.op == Op::kShiftRight ? 32 : division.bits, false));
    if (!a || !b || !b->is_constant() ||
        (division.op == Op::kShiftRight ? b->constant > 31 : b->constant == 0))
      return std::nullopt;
    const int64_t divisor = division.op == Op::kShiftRight
                                ? int64_t{1} << b->constant
                                : b->constant + (division.op == Op::kAnd);
    if (division.op == Op::kAnd && !std::has_single_bit<uint64_t>(divisor)) return std::nullopt;
    const Form quotient = Floor(*a, divisor);
    if (!quotient || division.op == Op::kDivide || division.op == Op::kShiftRight) return quotient;
    return *a - *quotient * divisor;
  }

  Form Combine(const Expression& operation) {
    Form a = Of(operation.a);
    Form b = Of(operation.b);
    if (!a || !b) return std::nullopt;
    if (operation.op == Op::kAdd) return *a + *b;
    if (operation.op == Op::kSubtract) return *a - *b;
    if (operation.op == Op::kMultiply && !b->is_constant() &&
        (a->is_constant() || !Settled(b)->is_constant()))
      std::swap(a, b);
    b = Settled(b);
    if (!b->is_constant()) return std::nullopt;
    if (operation.op == Op::kMultiply) return *a * b->constant;
    const auto places = static_cast<uint32_t>(b->constant);
    return *a * (places < operation.bits ? int64_t{1} << places : 0);
  }

  Form Compute(const Expression& expression) {
    const auto d = static_cast<size_t>(expression.number);
    const bool is_logic = expression.bits == 1;
    switch (expression.op) {
      case Op::kConstant:
        return Constant(expression.number);
      case Op::kArgument:
        return Argument(d);
      case Op::kThread:
        if (indices_ == 0) return request_.threads[d];
        return Argument(2 * d * kArgumentAlignment).transform([&](const LinearForm& begin) {
          return request_.threads[indices_ - 1 - d] + begin;
        });
      case Op::kBlock:
        return request_.blocks[d];
      case Op::kBlockExtent:
        return Constant(std::array{request_.block.x, request_.block.y, request_.block.z}[d]);
      case Op::kGridExtent:
        return Constant(setting_.grid[d]);
      case Op::kCopy:
        return Of(expression.a);
      case Op::kExtend:
        return Exactly(expression.a, expression.number, expression.is_signed);
      case Op::kAdd:
      case Op::kSubtract:
      case Op::kMultiply:
      case Op::kShiftLeft:
        return Combine(expression);
      case Op::kAnd:
        return is_logic ? Logic(expression) : Divide(expression);
      case Op::kShiftRight:
      case Op::kDivide:
      case Op::kRemainder:
        return Divide(expression);
      case Op::kNot:
        return is_logic
                   ? Logic(expression)
                   : Of(expression.a).transform([](const LinearForm& form) { return -form + -1; });
      case Op::kOr:
      case Op::kXor:
      case Op::kEither:
        return is_logic ? Logic(expression) : std::nullopt;
      case Op::kLess:
      case Op::kEqual:
        return Compare(expression);
      case Op::kSelect:
      case Op::kPhi:
        return Choose(expression);
      case Op::kAfter:
        return Of(expression.a);
      default:
        return std::nullopt;
    }
  }

  const Expressions& expressions_;
  const LiftRequest& request_;
  const LiftRequest::Setting& setting_;
  const uint32_t indices_;
  Polytope box_;
  absl::flat_hash_map<uint32_t, Form> known_;
  int depth_ = 0;
};

}  // namespace

std::vector<Known> FindKnown(const Function& entry, const ControlFlow& flow,
                             const LiftRequest& request) {
  if (request.settings.empty() || request.settings.size() * entry.body.size() > kMaxWork)
    return std::vector<Known>(entry.body.size());
  const uint32_t indices =
      ArgumentOffset(entry, entry.parameters.size()) / kArgumentAlignment - request.words;
  Values values(entry, flow, indices == 0 ? std::nullopt : std::optional(indices));
  std::vector<Known> all(entry.body.size(), {.may_run = false});
  for (const LiftRequest::Setting& setting : request.settings) {
    Evaluator evaluator(values.expressions(), request, setting, indices);
    for (const uint32_t block : flow.InOrder()) {
      if (evaluator.Truth(values.PathTo(block)) == false) continue;
      for (uint32_t at = flow.blocks()[block].begin; at < flow.blocks()[block].end; ++at) {
        Known& known = all[at];
        const bool is_first = !std::exchange(known.may_run, true);
        const auto agree = [&](Form& form, uint32_t expression) {
          if (is_first) form = evaluator.Of(expression);
          if (form && form != evaluator.Of(expression)) form.reset();
        };
        agree(known.result, values.ResultAt(at));
        const auto* instruction = std::get_if<Instruction>(&entry.body[at]);
        const std::optional<GlobalAccess> access =
            instruction == nullptr ? std::nullopt : GlobalAccessOf(*instruction);
        if (const Values::Facts* facts = access ? values.At(at) : nullptr)
          agree(known.address, facts->operands[access->address]);
      }
    }
  }
  return all;
}

}  // namespace weft::ptx
