#include "core/coherence/future.h"

#include <algorithm>
#include <new>
#include <numeric>

#include "core/memory/heap_budget.h"

namespace weft {

void Future::ForEachUse(absl::FunctionRef<void(PieceId, uint32_t)> visit) const {
  uint32_t time = 0;
  for (const Task& task : request_.graph.tasks) {
    pieces_.ForEachUse(task, [&](const PieceUse& use) { visit(use.piece, time); });
    ++time;
  }
  for (const VariableId output : request_.shape.outputs) {
    pieces_.ForEachPiece(output, [&](PieceId piece) { visit(piece, time); });
  }
}

// This is a counting sort. While it fills `times_`, each piece's entry in `starts_` advances to the
// start of the next piece.
void Future::ListUses() const {
  starts_.resize(pieces_.size() + 2);
  uint64_t uses = 0;
  ForEachUse([&](PieceId piece, uint32_t) {
    if (++uses == kNever) throw std::bad_alloc();  // The starts would wrap.
    HeapBudget::Check(uses * sizeof(uint32_t));
    ++starts_[Number(piece) + 2];
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  times_.resize(starts_.back());
  ForEachUse([&](PieceId piece, uint32_t time) { times_[starts_[Number(piece) + 1]++] = time; });
}

uint32_t Future::NextUse(PieceId piece, uint32_t after) const {
  if (starts_.empty()) ListUses();
  const uint32_t* const first = times_.data() + starts_[Number(piece)];
  const uint32_t* const end = times_.data() + starts_[Number(piece) + 1];
  const uint32_t* const next = std::upper_bound(first, end, after);
  return next == end ? kNever : *next;
}

}  // namespace weft
