#include "server/worker/backend/program.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft {

Position StartOf(const Plan& plan) {
  size_t counters = 0;
  for (const Instruction& next : plan.program) {
    if (const auto* reset = std::get_if<instruction::ResetCounter>(&next)) {
      counters = std::max<size_t>(counters, reset->counter + 1);
    } else if (const auto* load = std::get_if<instruction::Load>(&next)) {
      counters = std::max<size_t>(counters, load->counter + 1);
    }
  }
  return {.counters = std::vector<int64_t>(counters)};
}

int64_t PassCount(const Plan& plan, const instruction::JumpIfCounted& jump,
                  std::string_view parameters, const Position& position) {
  // An Evaluate in front of the loop has seen to it that the formula has a value.
  if (const auto* formula = std::get_if<FormulaId>(&jump.count))
    return Evaluator(plan.formulas, parameters, position.counters)
        .ValueOf(Term::Of(*formula))
        .value_or(0);
  if (const auto* constant = std::get_if<int64_t>(&jump.count)) return *constant;
  int64_t count = 0;
  parameters.copy(reinterpret_cast<char*>(&count), sizeof count,
                  Number(std::get<ParameterId>(jump.count)) * kParameterBytes);
  return count;
}

bool FollowJump(const Plan& plan, std::string_view parameters, Position& position) {
  const Instruction& next = plan.program[position.next];
  if (const auto* reset = std::get_if<instruction::ResetCounter>(&next)) {
    position.counters[reset->counter] = 0;
    ++position.next;
  } else if (const auto* test = std::get_if<instruction::JumpIfCounted>(&next)) {
    const bool counted =
        position.counters[test->counter] >= PassCount(plan, *test, parameters, position);
    position.next = counted ? test->target : position.next + 1;
  } else if (const auto* jump = std::get_if<instruction::Jump>(&next)) {
    position.next = jump->target;
  } else if (const auto* pass = std::get_if<instruction::NextPass>(&next)) {
    ++position.counters[pass->counter];
    position.next = pass->target;
  } else {
    return false;
  }
  return true;
}

void FollowFlag(const instruction::JumpIfClear& jump, std::string_view flag, Position& position) {
  uint64_t value = 0;
  flag.copy(reinterpret_cast<char*>(&value), sizeof value);
  position.next = (value & jump.mask) == 0 ? jump.target : position.next + 1;
}

void FollowLoad(const instruction::Load& load, std::string_view value, Position& position) {
  int64_t& counter = position.counters[load.counter];
  counter = load.is_signed && static_cast<int8_t>(value.back()) < 0 ? -1 : 0;
  value.copy(reinterpret_cast<char*>(&counter), sizeof counter);
  ++position.next;
}

absl::Status Verify(const Plan& plan, const instruction::Evaluate& evaluate,
                    std::string_view parameters, const Position& position) {
  return Blame(plan, {.tasks = {evaluate.task}},
               Evaluator(plan.formulas, parameters, position.counters)
                   .ValueOf(Term::Of(evaluate.formula))
                   .status());
}

absl::Status Problem(const Plan& plan, LabelId label) {
  return MakeError(absl::StatusCode::kFailedPrecondition, plan.labels[label].details,
                   plan.labels[label].text);
}

absl::Status Blame(const Plan& plan, const Step& step, const absl::Status& status) {
  // A fault can surface at any later step, so it is not blamed on this one.
  if (status.ok() || absl::IsAborted(status) || step.tasks.empty()) return status;
  const Label& first = plan.labels[step.tasks.front()];
  return MakeError(status.code(), first.details,
                   absl::StrCat(first.text, step.tasks.size() > 1 ? ", or one run with it" : "",
                                ": ", status.message()));
}

}  // namespace weft
