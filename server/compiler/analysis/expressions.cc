#include "server/compiler/analysis/expressions.h"

#include <algorithm>

namespace weft::ptx {

Expressions::Expressions() {
  Unique(64, 0);
  Constant(1, 1);
}

uint32_t Expressions::Add(Node node) {
  const auto [entry, is_new] = numbers_.emplace(node.expression, nodes_.size());
  if (is_new) nodes_.push_back(node);
  return entry->second;
}

uint32_t Expressions::Derive(const Expression& expression) {
  Node node = {expression, 0,
               expression.op == Op::kUnknown ? Source::kArithmeticOnData : Source::kLaunch};
  for (const uint32_t operand : {expression.a, expression.b, expression.c}) {
    node.loop = std::max(node.loop, nodes_[operand].loop);
    if (operand != 0 && nodes_[operand].source != Source::kLaunch)
      node.source = Source::kArithmeticOnData;
  }
  return Add(node);
}

uint32_t Expressions::Constant(int64_t value, uint32_t bits) {
  const uint32_t spare = 64 - bits;
  return Derive(
      {.op = Op::kConstant, .bits = static_cast<uint8_t>(bits), .number = value << spare >> spare});
}

std::optional<int64_t> Expressions::ConstantIn(uint32_t id) const {
  return (*this)[id].op == Op::kConstant ? std::optional((*this)[id].number) : std::nullopt;
}

uint32_t Expressions::Make(Op op, uint32_t bits, uint32_t a, uint32_t b, bool is_signed,
                           int64_t number) {
  const bool commutes = op == Op::kAdd || op == Op::kMultiply || op == Op::kMultiplyAndShift ||
                        op == Op::kEqual || op == Op::kXor;
  if (commutes && ConstantIn(a)) std::swap(a, b);
  const Expression expression = {op, static_cast<uint8_t>(bits), is_signed, a, b, 0, number};
  if (const std::optional<uint32_t> simpler = Simplify(expression)) return *simpler;
  return Derive(expression);
}

std::optional<uint32_t> Expressions::Simplify(const Expression& expression) {
  const auto [op, bits, is_signed, a, b, c, number] = expression;
  const Expression first = (*this)[a];
  const std::optional<int64_t> constant = ConstantIn(b);
  if (op == Op::kShiftRight) return SimplifyShift(expression);
  if (op == Op::kAdd && constant == 0) return a;
  if (op == Op::kAdd && constant && first.op == Op::kAdd && first.bits == bits &&
      ConstantIn(first.b)) {
    const uint64_t sum =
        static_cast<uint64_t>(*constant) + static_cast<uint64_t>(*ConstantIn(first.b));
    return Make(Op::kAdd, bits, first.a, Constant(static_cast<int64_t>(sum), bits));
  }
  if (op == Op::kXor && bits == 1)
    return constant ? (*constant == 0 ? a : Not(a)) : Choose(Op::kSelect, 1, a, Not(b), b);
  // Compilers test two numbers at once by their maximum, or by their `or`.
  if (const Expression choice = (*this)[first.a];
      op == Op::kLess && first.op == Op::kSelect && LoopOf(b) == 0 &&
      choice == Expression{op, 1, is_signed, first.c, first.b, 0, number}) {
    const uint32_t one = Make(op, 1, first.b, b, is_signed, number);
    return Both(one, Make(op, 1, first.c, b, is_signed, number));
  }
  if (op == Op::kLess && is_signed && ConstantIn(a) == -1)
    return Not(Make(Op::kLess, 1, b, Constant(0, number), true, number));
  if (first.op == Op::kOr && constant == 0 &&
      (op == Op::kEqual || (op == Op::kLess && is_signed))) {
    return Make(op == Op::kEqual ? Op::kAnd : Op::kOr, 1,
                Make(op, 1, first.a, b, is_signed, number),
                Make(op, 1, first.b, b, is_signed, number));
  }
  return std::nullopt;
}

// Finds the products and shifts with which compilers divide by a constant.
std::optional<uint32_t> Expressions::SimplifyShift(const Expression& shift) {
  constexpr int64_t kMostPlaces = 56;
  const Expression product = (*this)[shift.a];
  const int64_t places = ConstantIn(shift.b).value_or(-1);
  const int64_t factor = ConstantIn(product.b).value_or(0);
  if (places < 0 || places >= shift.bits || product.bits != shift.bits) return std::nullopt;
  if (product.op == Op::kMultiplyAndShift) {
    if (product.is_signed && factor > 0 && places == shift.bits - 1)
      return Make(Op::kShiftRight, shift.bits, product.a, shift.b, shift.is_signed);
    if (product.is_signed != shift.is_signed || places > kMostPlaces || product.number > 64)
      return std::nullopt;
    return Make(product.op, product.bits, product.a, product.b, product.is_signed,
                product.number + places);
  }
  const Expression extended = (*this)[product.a];
  if (product.op != Op::kMultiply || extended.op != Op::kExtend || extended.number > 32 ||
      places < 32 || factor <= 0 || factor > (shift.is_signed ? INT32_MAX : UINT32_MAX)) {
    return std::nullopt;
  }
  return Make(Op::kMultiplyAndShift, 64, product.a, product.b, /*is_signed=*/true, places);
}

uint32_t Expressions::Choose(Op select_or_phi, uint32_t bits, uint32_t choice, uint32_t first,
                             uint32_t second) {
  if (first == second) return first;
  return Derive({select_or_phi, static_cast<uint8_t>(bits), false, choice, first, second});
}

uint32_t Expressions::Not(uint32_t predicate) {
  return (*this)[predicate].op == Op::kNot ? (*this)[predicate].a : Make(Op::kNot, 1, predicate);
}

uint32_t Expressions::Both(uint32_t a, uint32_t b) {
  return a == Expression::kTrue ? b : b == Expression::kTrue ? a : Make(Op::kAnd, 1, a, b);
}

uint32_t Expressions::After(uint32_t value, uint32_t exit, uint32_t outer_loop) {
  return Add({{Op::kAfter, (*this)[value].bits, false, value, exit}, outer_loop, Source::kUnique});
}

uint32_t Expressions::Function(std::string_view name, uint32_t bits,
                               std::span<const uint32_t> inputs) {
  const int64_t number = functions_.try_emplace(name, functions_.size()).first->second;
  uint32_t result = Expression::kTrue;
  for (const uint32_t input : inputs)
    result = Derive({Op::kUnknown, static_cast<uint8_t>(bits), false, result, input, 0, number});
  return result;
}

uint32_t Expressions::Load(uint32_t address, uint32_t bits, uint32_t version, uint32_t loop) {
  return Add({{Op::kUnknown, static_cast<uint8_t>(bits), true, address, 0, 0, version},
              loop,
              Source::kLoad});
}

uint32_t Expressions::Unique(uint32_t bits, uint32_t loop) {
  nodes_.push_back({{.bits = static_cast<uint8_t>(bits)}, loop, Source::kUnique});
  return nodes_.size() - 1;
}

std::pair<uint32_t, int64_t> Expressions::SplitOffset(uint32_t id) const {
  const Expression& sum = (*this)[id];
  return sum.op == Op::kAdd && ConstantIn(sum.b) ? std::pair(sum.a, *ConstantIn(sum.b))
                                                 : std::pair(id, int64_t{0});
}

bool Expressions::FindInputs(uint32_t id, std::vector<uint32_t>& inputs) const {
  constexpr size_t kMaxInputs = 16;
  constexpr int kMaxSteps = 512;
  std::vector<uint32_t> unread = {id};
  for (int steps = 0; !unread.empty() && steps < kMaxSteps && inputs.size() <= kMaxInputs;
       ++steps) {
    const uint32_t next = unread.back();
    const auto& [expression, loop, source] = nodes_[next];
    unread.pop_back();
    if (source == Source::kUnique || expression.op == Op::kPhi) return false;
    if (source == Source::kArithmeticOnData) {
      for (const uint32_t operand : {expression.a, expression.b, expression.c}) {
        if (operand > Expression::kTrue) unread.push_back(operand);
      }
    } else {
      inputs.push_back(source == Source::kLoad ? expression.a : next);
    }
  }
  return unread.empty();
}

void Expressions::ExportTo(Summary& summary) const {
  absl::flat_hash_map<uint32_t, uint32_t> numbers;
  std::vector<uint32_t> kept;
  const auto keep = [&](uint32_t& id) {
    const auto [entry, is_new] = numbers.emplace(id, kept.size());
    if (is_new) kept.push_back(id);
    id = entry->second;
  };
  for (uint32_t id : {Expression::kAnything, Expression::kTrue}) keep(id);
  for (MemoryUse& use : summary.uses) {
    for (uint32_t* id : {&use.path, &use.address, &use.extent}) keep(*id);
    std::ranges::for_each(use.inputs, keep);
  }
  while (summary.expressions.size() < kept.size()) {
    Expression expression = (*this)[kept[summary.expressions.size()]];
    if (expression.op == Op::kUnknown) expression = {.bits = expression.bits};
    for (uint32_t* id : {&expression.a, &expression.b, &expression.c}) keep(*id);
    summary.expressions.push_back(expression);
  }
}

}  // namespace weft::ptx
