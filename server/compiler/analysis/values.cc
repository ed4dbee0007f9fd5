#include "server/compiler/analysis/values.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/compiler/analysis/integers.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

using Op = Expression::Op;

// These bound the time and the memory that the analysis takes.
constexpr size_t kMaxBlocks = 4000;
constexpr size_t kMaxBlocksTimesRegisters = 8'000'000;

uint32_t BitsOf(const Variable* variable) {
  return variable == nullptr ? 64 : std::clamp(variable->type.bits, 1U, 64U);
}

}  // namespace

Values::Values(const Function& entry, const ControlFlow& flow, std::optional<uint32_t> indices)
    : entry_(entry),
      flow_(flow),
      loops_(flow),
      arguments_(entry),
      indices_(indices),
      states_(flow.blocks().size()),
      results_(entry.body.size()),
      paths_(flow.blocks().size()),
      jump_tests_(flow.blocks().size()),
      loop_values_(loops_.all().size()) {
  if (!loops_.is_reducible() || flow.blocks().size() > kMaxBlocks) return;
  CountDefinitions();
  const size_t set_again =
      std::ranges::count_if(definitions_, [](const auto& one) { return one.second > 1; });
  if (set_again * flow.blocks().size() > kMaxBlocksTimesRegisters) return;
  for (const uint32_t block : flow.InOrder()) {
    block_ = block;
    Enter();
    for (uint32_t at = flow.blocks()[block].begin; at < flow.blocks()[block].end; ++at) {
      if (const auto* instruction = std::get_if<Instruction>(&entry.body[at]))
        Run(at, *instruction);
    }
  }
  for (uint32_t loop = 1; loop < loop_values_.size(); ++loop) CloseLoop(loop);
}

const Values::Facts* Values::At(uint32_t statement) const {
  const auto found = facts_.find(statement);
  return found == facts_.end() ? nullptr : &found->second;
}

bool Values::IsInScope(uint32_t expression, uint32_t block) const {
  return loops_.Contains(expressions_.LoopOf(expression), loops_.Around(block));
}

void Values::CountDefinitions() {
  for (const uint32_t block : flow_.InOrder()) {
    for (uint32_t at = flow_.blocks()[block].begin; at < flow_.blocks()[block].end; ++at) {
      const auto* instruction = std::get_if<Instruction>(&entry_.body[at]);
      if (instruction == nullptr) continue;
      for (const Operand* result : ResultsOf(*instruction)) {
        const std::optional<RegisterId> id = RegisterIn(entry_, *result);
        if (!id) continue;
        definitions_[*id] += instruction->guard ? 2 : 1;
        for (uint32_t loop = loops_.Around(block); loop != 0; loop = loops_.all()[loop].parent)
          loop_values_[loop].changed.push_back(*id);
      }
    }
  }
}

// Sets the path to the current block, and what its registers hold at its start.
void Values::Enter() {
  State& state = states_[block_];
  std::optional<uint32_t> arrival;
  for (const uint32_t from : flow_.blocks()[block_].predecessors) {
    if (flow_.JumpsBack(from, block_)) continue;
    uint32_t edge = expressions_.Both(paths_[from], TestOnEdge(from, block_));
    // What depends on an edge out of a loop isn't in that loop, and doesn't imply that it ran.
    while (!IsInScope(edge, block_))
      edge = expressions_.After(edge, Expression::kTrue,
                                loops_.all()[expressions_.LoopOf(edge)].parent);
    if (!arrival) {
      arrival = edge;
      state = states_[from];
      for (auto& [id, value] : state.registers) value = InScope(value);
      continue;
    }
    arrival = expressions_.Make(Op::kEither, 1, *arrival, edge);
    if (state.memory != states_[from].memory) state.memory = ++versions_;
    // A register that one path leaves unset may hold anything there.
    absl::erase_if(state.registers,
                   [&](const auto& one) { return !states_[from].registers.contains(one.first); });
    // Sorting keeps the summary the same from run to run.
    std::vector<std::pair<RegisterId, uint32_t>> differing;
    for (const auto& [id, value] : state.registers) {
      if (value != states_[from].registers.at(id)) differing.emplace_back(id, value);
    }
    std::ranges::sort(differing);
    for (const auto& [id, value] : differing) {
      const uint32_t bits = BitsOf(&std::get<Variable>(entry_.body[id.first]));
      state.registers[id] = expressions_.Choose(Op::kPhi, bits, *arrival, value,
                                                InScope(states_[from].registers.at(id)));
    }
  }
  paths_[block_] = arrival ? FindPath(*arrival) : Expression::kTrue;

  const uint32_t loop = loops_.Around(block_);
  if (loop == 0 || loops_.all()[loop].header != block_) return;
  LoopValues& values = loop_values_[loop];
  values.pass = Unknown(64);
  values.exit = Unknown(1);
  state.memory = ++versions_;
  for (const RegisterId& id : values.changed) {
    const auto initial = state.registers.find(id);
    if (initial == state.registers.end() || expressions_.LoopOf(initial->second) == loop) continue;
    values.carried.push_back(
        {id, Unknown(BitsOf(&std::get<Variable>(entry_.body[id.first]))), initial->second});
    initial->second = values.carried.back().value;
  }
}

// Loops are taken to end, and a trap fails the job anyway.
uint32_t Values::FindPath(uint32_t arrival) const {
  uint32_t dominator = flow_.NearestDominatorOf(block_);
  while (!loops_.Contains(loops_.Around(dominator), loops_.Around(block_)))
    dominator = flow_.NearestDominatorOf(dominator);
  const std::vector<uint32_t>& next = flow_.blocks()[dominator].successors;
  if (next.size() == 1 && next[0] == block_) return paths_[dominator];
  // Code that never ends avoids nothing, and yet may never come to the block.
  const bool goes_on = CanAvoid(block_, UINT32_MAX);
  return goes_on && !CanAvoid(dominator, block_) ? paths_[dominator] : arrival;
}

// Whether a path leads to the end, or to the next pass of a loop around the current block, without
// passing `avoided`.
bool Values::CanAvoid(uint32_t start, uint32_t avoided) const {
  std::vector<bool> seen(flow_.blocks().size());
  for (std::vector<uint32_t> unread = {start}; !unread.empty();) {
    const uint32_t block = unread.back();
    unread.pop_back();
    if (block == flow_.exit()) return true;
    for (const uint32_t next : flow_.blocks()[block].successors) {
      if (flow_.JumpsBack(block, next) &&
          loops_.Contains(loops_.Around(next), loops_.Around(block_)))
        return true;
      if (!seen[next] && next != avoided) unread.push_back(next);
      seen[next] = true;
    }
  }
  return false;
}

uint32_t Values::TestOnEdge(uint32_t from, uint32_t to) {
  const ControlFlow::Block& block = flow_.blocks()[from];
  if (std::ranges::count(block.successors, to) == std::ssize(block.successors))
    return Expression::kTrue;
  if (std::get<Instruction>(entry_.body[block.end - 1]).opcode == "brx")
    return expressions_.Unique(1, loops_.Around(from));
  return to == block.successors[0] ? expressions_.Not(jump_tests_[from]) : jump_tests_[from];
}

void Values::Run(uint32_t statement, const Instruction& instruction) {
  const uint32_t guard = instruction.guard ? Read(*instruction.guard, 1) : Expression::kTrue;
  jump_tests_[block_] = guard;
  const std::vector<const Operand*> results = ResultsOf(instruction);
  const std::optional<Role> role = RoleOf(instruction);
  const bool computes = role == Role::kArithmetic || role == Role::kCompute;
  Facts* facts = nullptr;
  if (role != Role::kBranch && (!computes || instruction.opcode == "weft")) {
    facts = &(facts_[statement] = {expressions_.Both(paths_[block_], guard)});
    const uint32_t bits = instruction.type() ? std::clamp(instruction.type()->bits, 1U, 64U) : 64;
    for (const Operand& operand : instruction.operands) {
      const bool is_result = !results.empty() && facts->operands.empty();
      facts->operands.push_back(is_result ? Expression::kAnything : Read(operand, bits));
    }
  }
  std::vector<uint32_t> values;
  for (size_t at = 0; at < results.size(); ++at)
    values.push_back(ResultOf(instruction, *results[at], at));
  if (!values.empty()) results_[statement] = values[0];
  if (facts != nullptr && !values.empty()) facts->operands[0] = values[0];
  if (!computes && role != Role::kBranch && instruction.opcode != "ld")
    states_[block_].memory = ++versions_;
  for (size_t at = 0; at < results.size(); ++at) {
    const std::optional<RegisterId> id = RegisterIn(entry_, *results[at]);
    if (!id) continue;
    const uint32_t bits = BitsOf(entry_.VariableOf(*results[at]));
    if (definitions_.at(*id) == 1) {
      set_once_[*id] = {values[at], block_};
    } else {
      const uint32_t value =
          instruction.guard
              ? expressions_.Choose(Op::kSelect, bits, guard, values[at], Read(*results[at], bits))
              : values[at];
      states_[block_].registers[*id] = value;
    }
  }
}

uint32_t Values::ResultOf(const Instruction& instruction, const Operand& result, size_t position) {
  const uint32_t bits = BitsOf(entry_.VariableOf(result));
  const std::optional<Type> type = instruction.type();
  const auto read = [&](size_t at, uint32_t size) { return Read(instruction.operands[at], size); };
  if (instruction.opcode == "weft" && instruction.operands.size() == kIndexOperands) {
    const uint32_t step =
        expressions_.Make(Op::kMultiply, 64, read(kIndexOperand, 64), read(kStrideOperand, 64));
    return expressions_.Make(Op::kCopy, 64, expressions_.Make(Op::kAdd, 64, read(1, 64), step));
  }
  if (instruction.opcode == "ld" && type->bits <= 64 && type->bits >= 8) {
    const int64_t offset = position * type->bits / 8;
    uint32_t value = 0;
    if (const std::optional<ArgumentLoads::Source> source = arguments_.SourceOf(instruction)) {
      const size_t later = entry_.parameters.size() - source->parameter;
      value = later <= indices_.value_or(0)
                  ? expressions_.Make(Op::kThread, 64, 0, 0, false, *indices_ - later)
                  : expressions_.Make(Op::kArgument, type->bits, 0, 0, false, source->at + offset);
      if (later <= indices_.value_or(0) && source->at % 8 + offset != 0)
        value = Unknown(type->bits);
    } else if (IsOrdered(instruction) || !MayBeGlobal(instruction)) {
      value = Unknown(type->bits);
    } else {
      const uint32_t address =
          expressions_.Make(Op::kAdd, 64, read(1, 64), expressions_.Constant(offset, 64));
      value = expressions_.Load(address, type->bits, states_[block_].memory, loops_.Around(block_));
    }
    return Extended(value, *type, bits, expressions_);
  }
  if (!IsPure(instruction)) return Unknown(bits);
  if (&result == instruction.operands.data()) {
    if (const auto value = IntegerResultOf(instruction, bits, read, expressions_)) return *value;
  }
  std::vector<uint32_t> inputs;
  for (size_t at = 1; at < instruction.operands.size(); ++at) inputs.push_back(read(at, 64));
  if (inputs.empty()) return Unknown(bits);
  return expressions_.Function(
      absl::StrCat(instruction.opcode, position, absl::StrJoin(instruction.modifiers, ".")), bits,
      inputs);
}

uint32_t Values::Read(const Operand& operand, uint32_t bits) {
  if (operand.kind == Operand::Kind::kNumber) {
    const std::optional<int64_t> number = BitsOfNumber(operand.text);
    return number && !IsConverted(operand.text, bits) ? expressions_.Constant(*number, bits)
                                                      : Unknown(bits);
  }
  if (operand.kind == Operand::Kind::kVector && !operand.items.empty()) {
    std::vector<uint32_t> items;
    for (const Operand& item : operand.items) items.push_back(Read(item, 64));
    return expressions_.Function("vector", bits, items);
  }
  if (operand.kind == Operand::Kind::kAddress) bits = 64;
  if (operand.has_name() && operand.binding == Binding::kSpecial) return ReadSpecial(operand, bits);
  const std::optional<RegisterId> id = RegisterIn(entry_, operand);
  if (!id || entry_.VariableOf(operand)->vector_length > 1 || operand.text.contains('.'))
    return Unknown(bits);
  uint32_t value = 0;
  if (const auto once = set_once_.find(*id);
      once != set_once_.end() && flow_.Dominates(once->second.second, block_)) {
    value = InScope(once->second.first);
  } else if (const auto found = states_[block_].registers.find(*id);
             found != states_[block_].registers.end()) {
    value = found->second;
  } else {
    return Unknown(BitsOf(entry_.VariableOf(operand)));
  }
  if (operand.is_negated) return expressions_.Not(value);
  return operand.offset == 0 ? value
                             : expressions_.Make(Op::kAdd, bits, value,
                                                 expressions_.Constant(operand.offset, bits));
}

uint32_t Values::ReadSpecial(const Operand& operand, uint32_t bits) {
  constexpr std::pair<std::string_view, Op> kPlaces[] = {{"%tid", Op::kThread},
                                                         {"%ctaid", Op::kBlock},
                                                         {"%ntid", Op::kBlockExtent},
                                                         {"%nctaid", Op::kGridExtent}};
  if (operand.text == "WARP_SZ") return expressions_.Constant(32, bits);
  const size_t dimension = std::string_view("xyz").find(operand.text.back());
  for (const auto& [name, op] : kPlaces) {
    if (name == WithoutComponent(operand.text) && dimension <= 2 && !indices_)
      return expressions_.Make(op, 32, 0, 0, false, dimension);
  }
  return Unknown(bits);
}

// Returns what a value is once the loops that the current block isn't in have ended.
uint32_t Values::InScope(uint32_t value) {
  while (!IsInScope(value, block_)) {
    const uint32_t loop = expressions_.LoopOf(value);
    value = expressions_.After(value, loop_values_[loop].exit, loops_.all()[loop].parent);
  }
  return value;
}

void Values::CloseLoop(uint32_t number) {
  const Loops::Loop& loop = loops_.all()[number];
  const LoopValues& values = loop_values_[number];
  for (const Carried& carried : values.carried) {
    std::optional<uint32_t> step;
    for (const uint32_t latch : loop.latches) {
      const auto next = states_[latch].registers.find(carried.id);
      const auto own = next == states_[latch].registers.end()
                           ? std::nullopt
                           : StepOf(next->second, carried.value, number);
      step = latch == loop.latches[0] || step == own ? own : std::nullopt;
    }
    const uint8_t bits = expressions_[carried.value].bits;
    if (!step || bits == 1) continue;
    expressions_.Define(carried.value,
                        {Op::kAdd, bits, false, carried.initial,
                         expressions_.Make(Op::kMultiply, bits, values.pass, *step)});
  }

  Expression pass = {Op::kPass};
  for (const auto& [from, to] : loop.exits) {
    const uint32_t leaves = TestOnEdge(from, to);
    if (loop.exits.size() == 1)
      expressions_.Define(values.exit, {Op::kAnd, 1, false, paths_[from], leaves});
    const auto runs_first = [&](uint32_t latch) { return flow_.Dominates(from, latch); };
    if (loops_.Around(from) != number || !std::ranges::all_of(loop.latches, runs_first)) continue;
    const uint32_t stays = expressions_.Not(leaves);
    if (const std::optional<uint32_t> test = LinearPartOf(stays, number)) {
      pass.a = *test;
      pass.number = loop.exits.size() == 1 && *test == stays ? 1 : 0;
    }
  }
  expressions_.Define(values.pass, pass);
}

// If `next` is `carried` plus what the loop doesn't change, returns that.
std::optional<uint32_t> Values::StepOf(uint32_t next, uint32_t carried, uint32_t loop) {
  const uint32_t bits = expressions_[carried].bits;
  const auto is_fixed = [&](uint32_t value) {
    return !loops_.Contains(loop, expressions_.LoopOf(value));
  };
  uint32_t step = expressions_.Constant(0, bits);
  while (next != carried) {
    Expression sum = expressions_[next];
    if (sum.op == Op::kAdd && is_fixed(sum.a)) std::swap(sum.a, sum.b);
    if ((sum.op != Op::kAdd && sum.op != Op::kSubtract) || sum.bits < bits || !is_fixed(sum.b) ||
        sum.a >= next)
      return std::nullopt;
    step = expressions_.Make(sum.op, bits, step, sum.b);
    next = sum.a;
  }
  return step;
}

// Whether a value depends on a loop only by sums and multiples of its passes.
bool Values::IsLinear(uint32_t value, uint32_t loop, int depth) const {
  if (value == loop_values_[loop].pass || !loops_.Contains(loop, expressions_.LoopOf(value)))
    return true;
  const Expression& one = expressions_[value];
  constexpr Op kLinear[] = {Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kShiftLeft, Op::kExtend};
  return depth > 0 && std::ranges::contains(kLinear, one.op) && IsLinear(one.a, loop, depth - 1) &&
         IsLinear(one.b, loop, depth - 1);
}

// Returns a comparison of linear values that holds whenever the test does.
std::optional<uint32_t> Values::LinearPartOf(uint32_t test, uint32_t loop) {
  constexpr int kDepth = 12;
  const bool is_negated = expressions_[test].op == Op::kNot;
  const Expression inner = expressions_[is_negated ? expressions_[test].a : test];
  if (inner.op == Op::kLess || inner.op == Op::kEqual) {
    const bool changes = expressions_.LoopOf(test) == loop;
    return changes && IsLinear(inner.a, loop, kDepth) && IsLinear(inner.b, loop, kDepth)
               ? std::optional(test)
               : std::nullopt;
  }
  if (inner.op != (is_negated ? Op::kOr : Op::kAnd)) return std::nullopt;
  for (const uint32_t part : {inner.a, inner.b}) {
    const Expression::Op op = expressions_[part].op;
    if (op == Op::kAnd || op == Op::kOr) continue;
    if (const auto found = LinearPartOf(is_negated ? expressions_.Not(part) : part, loop))
      return found;
  }
  return std::nullopt;
}

}  // namespace weft::ptx
