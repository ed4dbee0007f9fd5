#include "core/plan/passes/simple_loop.h"

#include <algorithm>

#include "core/plan/steps.h"

namespace weft {

std::optional<SimpleLoop> SimpleLoop::Around(const Plan& plan, uint32_t run) {
  if (run == 0 || run + 1 == plan.program.size()) return std::nullopt;
  const auto* count = std::get_if<instruction::JumpIfCounted>(&plan.program[run - 1]);
  const auto* next = std::get_if<instruction::NextPass>(&plan.program[run + 1]);
  if (count == nullptr || next == nullptr || count->counter != next->counter) return std::nullopt;
  const auto* test = std::get_if<instruction::JumpIfClear>(&plan.program[next->target]);
  if (next->target + (test == nullptr ? 1 : 2) != run) return std::nullopt;
  return SimpleLoop{plan, next->target, test, *count,
                    plan.blocks[std::get<instruction::Run>(plan.program[run]).block]};
}

bool SimpleLoop::ChangesFlag(const Step& step) const {
  if (test == nullptr) return false;
  const Buffer& flag = plan.buffers[test->flag];
  bool changes = false;
  ForEachBuffer(step, [&](BufferId id, bool write) {
    const Buffer& buffer = plan.buffers[id];
    changes |= write && buffer.region == flag.region && buffer.offset < flag.offset + flag.bytes &&
               flag.offset < buffer.offset + buffer.bytes;
  });
  return changes;
}

bool SimpleLoop::ReadsIndex(const Step& step) const {
  const Arguments* const arguments = ArgumentsOf(step);
  return arguments != nullptr && std::ranges::any_of(arguments->patches, [&](const Patch& patch) {
           return patch.kind == Patch::Kind::kLoopIndex && patch.index == count.counter;
         });
}

}  // namespace weft
