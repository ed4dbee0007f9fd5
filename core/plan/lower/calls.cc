// Library calls, and the copies and fills that are made as calls.
#include <algorithm>
#include <array>
#include <utility>

#include "core/plan/lower/operands.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

uint32_t FactorBytes(const CallSpec& spec) {
  return spec.IsMove() ? spec.value_bytes : DTypeBytes(FactorType(spec.dtype));
}

// A factor that changes is kept in memory, where a fill sets it without recording the call again.
bool HasConstantFactors(const CallTask& task) {
  return !task.spec.IsMove() &&
         std::ranges::all_of(task.factors, [](const CallTask::Factor& factor) {
           return std::holds_alternative<std::string>(factor);
         });
}

void AddFactors(Planning& planning, const CallTask& task, const ReadyOperands& ready,
                CallStep& call) {
  auto temporary = ready.temporaries.begin();
  const auto in_memory = [&](Arguments value) {
    call.factor_buffers.push_back(*temporary);
    planning.builder.AddSupport(WholeFill(planning.builder.plan(), *temporary++, std::move(value)));
  };
  const bool are_constant = HasConstantFactors(task);
  for (const CallTask::Factor& factor : task.factors) {
    std::visit(
        Overloaded{[&](const std::string& value) {
                     are_constant ? call.constant_factors.push_back(value) : in_memory({value});
                   },
                   [&](ParameterId id) { in_memory(ParameterValue(id, FactorBytes(task.spec))); },
                   [&](uint32_t operand) {
                     call.factor_buffers.push_back(ready.buffers[operand].value());
                   }},
        factor);
  }
}

void AddCall(Planning& planning, const CallTask& task, const ReadyOperands& ready) {
  CallStep call{task.spec};
  AddFactors(planning, task, ready, call);
  bool has_result = false;
  for (uint32_t index = 0; index < task.array_count; ++index) {
    // A routine may use its packed copy of an input as workspace.
    const Operand& operand = planning.task().operands[index];
    const bool is_result = operand.access != Access::kRead;
    call.operands.push_back(ToCallOperand(planning, index, ready.buffers[index],
                                          is_result || (operand.is_packed && task.spec.may_fail),
                                          ready.placed[index]));
    has_result |= is_result && ElementCount(call.operands.back().shape) > 0;
  }
  const Terms& late = planning.graph.term_lists[task.extents];
  const std::array extents = {&call.spec.m, &call.spec.n, &call.spec.k};
  for (uint32_t d = 0; d < late.size(); ++d)
    *extents[d] =
        planning.late.Use(planning.late.Resolve(late[d]), {LateValue::Field::kExtent, 0, d});
  call.late = planning.late.Take();
  if (!has_result && call.late == LateId{}) return;

  Step step = {std::move(call), planning.place()};
  const bool runs_alone = RunsAlone(step);
  if (runs_alone) planning.builder.Next();
  planning.builder.AddWork(std::move(step), ready.parts);
  if (runs_alone) planning.builder.Next();
}

}  // namespace

absl::Status Lower(Planning& planning, const CallTask& task) {
  Needs needs{.is_call = true};
  for (const CallTask::Factor& factor : task.factors) {
    if (!HasConstantFactors(task) && !std::holds_alternative<uint32_t>(factor))
      needs.temporaries.push_back({FactorBytes(task.spec), "factor"});
  }
  return WithOperands(planning, std::move(needs),
                      [&](const ReadyOperands& ready) { AddCall(planning, task, ready); });
}

}  // namespace weft
