#include "server/compiler/analysis/loops.h"

namespace weft::ptx {

Loops::Loops(const ControlFlow& flow) : innermost_(flow.blocks().size()) {
  for (const uint32_t header : flow.InOrder()) {
    Loop loop = {header, innermost_[header]};
    for (const uint32_t from : flow.blocks()[header].predecessors) {
      if (!flow.JumpsBack(from, header)) continue;
      is_reducible_ &= flow.Dominates(header, from);
      loop.latches.push_back(from);
    }
    if (loop.latches.empty() || !is_reducible_) continue;
    const uint32_t number = innermost_[header] = loops_.size();
    for (std::vector<uint32_t> unread = loop.latches; !unread.empty();) {
      const uint32_t block = unread.back();
      unread.pop_back();
      if (std::exchange(innermost_[block], number) == number) continue;
      unread.insert(unread.end(), flow.blocks()[block].predecessors.begin(),
                    flow.blocks()[block].predecessors.end());
    }
    loops_.push_back(std::move(loop));
  }
  for (const uint32_t block : flow.InOrder()) {
    for (const uint32_t next : flow.blocks()[block].successors) {
      for (uint32_t loop = Around(block); !Contains(loop, Around(next)); loop = loops_[loop].parent)
        loops_[loop].exits.emplace_back(block, next);
    }
  }
}

bool Loops::Contains(uint32_t outer, uint32_t inner) const {
  while (inner > outer) inner = loops_[inner].parent;
  return inner == outer;
}

}  // namespace weft::ptx
