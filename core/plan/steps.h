// Making steps, and asking what they do.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/plan/plan.h"

namespace weft {

// Calls visit(buffer, write) for each buffer that the step reads or writes, perhaps repeatedly.
template <typename Visit>
void ForEachBuffer(const Step& step, const Visit& visit) {
  const auto patched = [&](const Arguments& arguments) {
    for (const Patch& patch : arguments.patches) {
      const bool write = patch.kind == Patch::Kind::kWriteAddress;
      if (write || patch.kind == Patch::Kind::kReadAddress) visit(BufferId{patch.index}, write);
    }
  };
  const auto copied = [&](const CopyStep& copy) {
    visit(copy.from.buffer, false);
    visit(copy.to.buffer, true);
    if (copy.guard.address()) visit(copy.guard.buffer, false);
  };
  const auto filled = [&](const FillStep& fill) {
    visit(fill.to.buffer, true);
    if (fill.guard.address()) visit(fill.guard.buffer, false);
  };
  std::visit(
      Overloaded{[&](const LaunchStep& launch) { patched(launch.arguments); },
                 [&](const CaptureStep& capture) { patched(capture.arguments); }, copied, filled,
                 [&](const MovesStep& moves) {
                   for (const CopyStep& copy : moves.copies) copied(copy);
                   for (const FillStep& fill : moves.fills) filled(fill);
                 },
                 [&](const SymbolStep& symbol) { visit(symbol.from, false); },
                 [&](const CallStep& call) {
                   for (const CallOperand& operand : call.operands) {
                     if (operand.buffer) visit(*operand.buffer, operand.written);
                   }
                   for (const BufferId factor : call.factor_buffers) visit(factor, false);
                 },
                 [&](const VerifyStep& verify) {
                   visit(verify.a.buffer, false);
                   visit(verify.b.buffer, false);
                 },
                 [](const JoinStep&) {}},
      step.action);
}

// A launch's or a capture's arguments, or a fill's value. Null for any other step.
const Arguments* ArgumentsOf(const Step& step);

// Whether the step must run on the CPU. A plain copy is the only host step that a GPU can do.
bool NeedsTheCpu(const Step& step);

LateId LateValuesOf(const Step& step);
void SetLateValue(const LateValue& where, int64_t value, Step& step);

// Whether it is a call that a GPU makes outside any CUDA graph, and so the only step of its block.
bool RunsAlone(const Step& step);

// Makes a launch, a copy or a fill do nothing in a run in which the word is 0. A launch's kernel
// must have a batched entry.
void Guard(Step& step, Address word);

// The number of parts of a step: one for each stage of a chain, and otherwise 1. Any range of parts
// can run by itself, with a pause before the next.
uint32_t PartsOf(const Step& step);

// Copies contiguous bytes from the start of one buffer to the start of another.
Step WholeCopy(const Plan& plan, CopyStep::Purpose purpose, BufferId from, BufferId to);
// Sets each element of a buffer to the value.
Step WholeFill(const Plan& plan, BufferId buffer, Arguments value);

// Launches `kernel(T* to, const T* from, i64 count)`, or that without `from`, with a thread for
// each element.
LaunchStep ElementKernel(KernelId kernel, Address to, std::optional<BufferId> from, uint64_t count);

void AppendWord(Arguments& arguments, uint64_t word);
void AppendAddress(Arguments& arguments, BufferId buffer, bool write, uint64_t offset = 0);
Arguments ParameterValue(ParameterId parameter, uint32_t bytes);

// Adds a row to a launch of a batched entry.
void AppendRow(LaunchStep& launch, Dim3 grid, const Arguments& arguments);

// Counts the launches of tasks in the plan. A launch in a loop counts once.
uint64_t CountLaunches(const Plan& plan);

template <typename List>
void SortUnique(List& values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
}

inline bool IsSpecialised(const Step& step) {
  const auto* launch = std::get_if<LaunchStep>(&step.action);
  return launch != nullptr && launch->is_specialised();
}

// Whether the step launches a kernel that makes checks, and so may fail its job.
bool HasChecks(const Step& step);

}  // namespace weft
