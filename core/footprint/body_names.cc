#include "core/footprint/body_names.h"

#include <algorithm>

#include "core/graph/fusion.h"

namespace weft {
namespace {

using Kind = MemoryUse::Kind;
using Reach = BodyName::Reach;

bool Stores(const Summary& summary, uint32_t word) {
  return std::ranges::any_of(summary.uses, [&](const MemoryUse& use) {
    const bool stores = use.kind == Kind::kStore || use.kind == Kind::kAtomic ||
                        (use.kind == Kind::kEscape && summary.may_store_through_escapes);
    return stores && std::ranges::contains(use.sources, word);
  });
}

Reach ReachOf(const Summary& summary, uint32_t word, uint32_t element_bytes) {
  std::vector<std::pair<uint32_t, uint32_t>> assigned;
  bool is_used = false;
  bool is_loaded = false;
  for (const MemoryUse& use : summary.uses) {
    if (!std::ranges::contains(use.sources, word)) continue;
    if (!use.own_offset || uint64_t{*use.own_offset} + use.bytes > element_bytes)
      return Reach::kAnywhere;
    is_used = true;
    is_loaded |= use.kind == Kind::kLoad;
    if (use.kind == Kind::kStore && use.path == Expression::kTrue)
      assigned.emplace_back(*use.own_offset, use.bytes);
  }
  if (!is_used) return Reach::kAnywhere;
  std::ranges::sort(assigned);
  uint32_t end = 0;
  for (const auto& [offset, bytes] : assigned) {
    if (offset <= end) end = std::max(end, offset + bytes);
  }
  return end == element_bytes && !is_loaded ? Reach::kAssigned : Reach::kOwnElement;
}

// Returns a bit for each of the body's indices that the expression may depend on.
uint8_t IndicesIn(const Summary& summary, uint32_t id, int depth = 0) {
  using Op = Expression::Op;
  constexpr int kMaxDepth = 8;
  const Expression& expression = summary.expressions[id];
  if (expression.op == Op::kThread) return 1 << expression.number % kMaxIndices;
  if (expression.op == Op::kConstant || expression.op == Op::kArgument) return 0;
  if (expression.op < Op::kCopy || expression.op > Op::kXor || depth == kMaxDepth) return UINT8_MAX;
  return IndicesIn(summary, expression.a, depth + 1) |
         (expression.op < Op::kAdd ? 0 : IndicesIn(summary, expression.b, depth + 1));
}

uint8_t ReducedAxes(const Summary& summary, uint32_t word, uint32_t rank) {
  uint8_t axes = (1 << rank) - 1;
  for (const MemoryUse& use : summary.uses) {
    if (use.kind == Kind::kIndex && std::ranges::contains(use.sources, word))
      axes &= ~IndicesIn(summary, use.address);
  }
  return axes;
}

}  // namespace

void ReadNames(std::span<const Summary> summaries, ForEachKernel& kernel) {
  uint32_t word = 2 * kernel.rank;
  for (BodyName& name : kernel.names) {
    if (name.kind == BodyName::Kind::kRead || name.kind == BodyName::Kind::kWrite) {
      const bool stores =
          std::ranges::any_of(summaries, [&](const Summary& one) { return Stores(one, word); });
      if (name.is_inferred && !stores) name.kind = BodyName::Kind::kRead;
      // A body can cast the const of a `read` away.
      const bool is_eligible = name.rank > 0 && name.rank == kernel.rank && !name.is_strided &&
                               (!stores || name.kind == BodyName::Kind::kWrite);
      name.reach = is_eligible ? Reach::kAssigned : Reach::kAnywhere;
      for (const Summary& summary : summaries)
        name.reach = std::min(name.reach, ReachOf(summary, word, name.type.bytes()));
    }
    if (name.kind == BodyName::Kind::kReduce && name.rank > 0 && kernel.rank > 1 &&
        !summaries.empty())
      name.reduced_axes = ReducedAxes(summaries.back(), word, kernel.rank);
    word += WordsOf(name);
  }
}

}  // namespace weft
