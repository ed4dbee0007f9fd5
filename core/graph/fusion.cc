#include "core/graph/fusion.h"

#include <algorithm>

namespace weft {
namespace {

using Kind = BodyName::Kind;
using Reach = BodyName::Reach;

constexpr uint32_t kVectorBytes = 16;
constexpr uint32_t kMaxVectorWidth = kTileIndices / kGeneratedBlockThreads;

}  // namespace

uint32_t WordsOf(const BodyName& name) {
  if (name.kind == Kind::kValue) {
    return (name.type.bytes() + kArgumentAlignment - 1) / kArgumentAlignment;
  }
  return name.kind == Kind::kLoopIndex ? 2 : 1 + name.rank * (name.is_strided ? 2 : 1);
}

uint32_t WordsOf(const ForEachKernel& kernel) {
  uint32_t words = 2 * kernel.rank;
  for (const BodyName& name : kernel.names) words += WordsOf(name);
  return words;
}

uint32_t WordsOf(const FusedKernel& kernel) {
  uint32_t words = kernel.loops.empty() ? 0 : 2 * kernel.loops[0].code.rank + 2;
  for (const Slot& slot : SlotsOf(kernel.loops)) {
    words += WordsOf(*slot.name) + (ReducesScalar(*slot.name) ? 2 : 0);
  }
  for (const FusedKernel::Member& member : kernel.tail) words += WordsOf(member.code);
  return words;
}

std::vector<Slot> SlotsOf(std::span<const FusedKernel::Member> loops) {
  std::vector<Slot> slots;
  uint32_t word = loops.empty() ? 0 : 2 * loops[0].code.rank;
  for (uint32_t loop = 0; loop < loops.size(); ++loop) {
    for (size_t at = 0; at < loops[loop].slots.size(); ++at) {
      const BodyName& name = loops[loop].code.names[at];
      if (loops[loop].slots[at] == slots.size()) {
        slots.push_back({.name = &name,
                         .word = word,
                         .in_registers = true,
                         .loaded = name.reach != Reach::kAssigned});
        word += WordsOf(name);
      }
      Slot& slot = slots[loops[loop].slots[at]];
      slot.in_registers &= name.reach != Reach::kAnywhere;
      if (name.kind == Kind::kWrite || name.kind == Kind::kReduce) {
        slot.written = true;
        slot.last_writer = loop;
      }
    }
  }
  return slots;
}

uint32_t VectorWidth(const ForEachKernel& kernel) {
  uint32_t widest = 0;
  for (const BodyName& name : kernel.names) {
    if (name.rank == 0 || name.kind == Kind::kReduce) continue;
    // Such an array can't be loaded as vectors, and is best read by neighbouring threads.
    if (name.reach == Reach::kAnywhere) return 1;
    widest = std::max(widest, name.type.bytes());
  }
  return widest == 0 ? 1 : std::clamp(kVectorBytes / widest, 1U, kMaxVectorWidth);
}

uint32_t VectorWidth(std::span<const FusedKernel::Member> loops) {
  uint32_t width = kMaxVectorWidth;
  for (const FusedKernel::Member& loop : loops) {
    if (std::ranges::contains(loop.code.names, Kind::kReduce, &BodyName::kind)) {
      return VectorWidth(loop.code);
    }
    width = std::min(width, VectorWidth(loop.code));
  }
  return width;
}

}  // namespace weft
