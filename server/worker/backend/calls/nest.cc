#include "server/worker/backend/calls/nest.h"

#include <algorithm>
#include <bit>

namespace weft {
namespace {

Nest Simplify(const std::vector<Nest::Loop>& loops) {
  Nest nest;
  for (const Nest::Loop& loop : loops) {
    if (loop.count == 1) continue;
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * loop.count;
    };
    if (!nest.loops.empty() &&
        std::ranges::equal(nest.loops.back().strides, loop.strides, continues)) {
      nest.loops.back() = {nest.loops.back().count * loop.count, loop.strides};
    } else {
      nest.loops.push_back(loop);
    }
  }
  return nest;
}

}  // namespace

int64_t Nest::Count() const {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.count;
  return count;
}

std::array<int64_t, 3> Nest::OffsetsAt(int64_t position) const {
  std::array<int64_t, 3> offsets = {};
  for (auto loop = loops.rbegin(); loop != loops.rend(); position /= loop++->count) {
    for (size_t array = 0; array < offsets.size(); ++array)
      offsets[array] += position % loop->count * loop->strides[array];
  }
  return offsets;
}

Nest::Loop Nest::TakeLast() {
  if (loops.empty()) return {};
  const Loop last = loops.back();
  loops.pop_back();
  return last;
}

Nest StacksOf(const CallOperand& a, const CallOperand& b, const CallOperand& c) {
  std::vector<Nest::Loop> loops;
  for (size_t back = c.shape.size(); back > 2; --back) {
    const auto stride = [&](const CallOperand& one) {
      return back > one.shape.size() || one.shape[one.shape.size() - back] == 1
                 ? 0
                 : one.strides[one.shape.size() - back];
    };
    loops.push_back({c.shape[c.shape.size() - back], {stride(a), stride(b), stride(c)}});
  }
  return Simplify(loops);
}

Nest MoveOf(const CallStep& step, uint32_t unit) {
  const CallOperand& to = step.operands.back();
  const int64_t element = step.spec.value_bytes;
  std::vector<Nest::Loop> loops;
  for (size_t d = 0; d < to.shape.size(); ++d)
    loops.push_back({to.shape[d],
                     {step.operands.size() == 1 ? 0 : step.operands[0].strides[d] * element,
                      to.strides[d] * element}});
  std::ranges::stable_sort(loops, std::greater(),
                           [](const Nest::Loop& loop) { return std::abs(loop.strides[1]); });
  loops.push_back({element, {1, 1}});
  Nest nest = Simplify(loops);
  // The bytes of an element, or of a row of them, are the innermost loop. A single byte has none.
  if (unit > 1) nest.loops.back() = {nest.loops.back().count / unit, {unit, unit}};
  return Simplify(nest.loops);
}

uint32_t UnitOf(const CallStep& step, const void* from, const void* to) {
  constexpr uint64_t kWidest = 16;
  Nest nest = MoveOf(step, 1);
  const Nest::Loop row = nest.TakeLast();
  if (row.strides[0] != 1 || row.strides[1] != 1) return 1;
  uint64_t bits =
      kWidest | row.count | reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  for (const Nest::Loop& loop : nest.loops) bits |= loop.strides[0] | loop.strides[1];
  return 1U << std::countr_zero(bits);
}

}  // namespace weft
