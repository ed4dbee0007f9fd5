#include "server/compiler/analysis/summarise.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/analysis/purity.h"
#include "server/compiler/analysis/threads.h"
#include "server/compiler/analysis/values.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

using Kind = MemoryUse::Kind;
using Op = Expression::Op;

// This bounds the time that each task takes afterwards. Of further uses only the kind is known.
constexpr size_t kMaxKnownUses = 2048;

// Whether a thread can end in a function that the kernel calls.
bool MayEndInACall(const Closure& kernel) {
  bool may_end = false;
  kernel.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction(
        [&](const Instruction& one) { may_end |= !function.is_entry && one.opcode == "exit"; });
  });
  return may_end;
}

bool MayStoreThroughEscapes(const Closure& kernel) {
  bool may_store = false;
  kernel.ForEachFunction([&](const Function& function) {
    const Provenance provenance(function);
    function.ForEachInstruction([&](const Instruction& instruction) {
      if (const std::optional<GlobalAccess> access = GlobalAccessOf(instruction)) {
        may_store |=
            access->stores && provenance.Of(instruction.operands[access->address]).may_be_loaded;
      } else if (!instruction.operands.empty() &&
                 instruction.operands[0].kind == Operand::Kind::kAddress) {
        // An instruction such as a tensor core's store has its target first. A copy names that
        // space first.
        const auto space = std::ranges::find_if(instruction.modifiers, [](std::string_view word) {
          return word == "global" || word.starts_with("shared") || word.starts_with("param") ||
                 word == "local";
        });
        may_store |= (space == instruction.modifiers.end() || *space == "global") &&
                     !instruction.opcode.starts_with("prefetch");
      }
    });
  });
  return may_store;
}

class Summariser {
 public:
  Summariser(const Closure& kernel, std::optional<uint32_t> indices)
      : kernel_(kernel),
        entry_(*kernel.entry),
        indices_(indices),
        flow_(entry_),
        provenance_(entry_),
        values_(entry_, flow_, indices),
        expressions_(values_.expressions()),
        knows_paths_(!MayEndInACall(kernel)),
        stored_(flow_.blocks().size()) {}

  Summary Run() && {
    for (const uint32_t block : flow_.InOrder()) {
      block_ = block;
      MergeStores();
      for (uint32_t at = flow_.blocks()[block].begin; at < flow_.blocks()[block].end; ++at) {
        if (const auto* instruction = std::get_if<Instruction>(&entry_.body[at]))
          Read(*instruction, values_.At(at));
      }
    }
    Summary summary = {.is_opaque = false,
                       .uses = std::move(uses_),
                       .may_store_through_escapes = MayStoreThroughEscapes(kernel_),
                       .uses_variables = UsesVariables(kernel_),
                       .may_change_variables = UsesVariables(kernel_, /*counts_constants=*/false),
                       .objection = indices_ ? ObjectionTo(kernel_, flow_, values_.loops()) : "",
                       .threads = DescribeThreads(kernel_, flow_)};
    expressions_.ExportTo(summary);
    return summary;
  }

 private:
  using Place = std::pair<uint32_t, uint32_t>;  // An address and a size.
  // What the result of a weft.index points at.
  struct Element {
    std::vector<size_t> indices;  // In uses_.
    bool is_own = true;
    int64_t bytes = 0;  // 0 until the last dimension.
  };

  // Finds what every thread at the current block has stored. If it has by different instructions,
  // none of those is sure, so one use stands for them all.
  void MergeStores() {
    auto& stored = stored_[block_];
    size_t paths = 0;
    for (const uint32_t from : flow_.blocks()[block_].predecessors) {
      if (flow_.JumpsBack(from, block_)) continue;
      if (paths++ == 0) stored = stored_[from];
      absl::erase_if(stored, [&](const auto& one) {
        return !stored_[from].contains(one.first) || !values_.IsInScope(one.first.first, block_);
      });
    }
    if (paths < 2) return;
    for (const auto& [place, use] : stored) {
      if (stored_[flow_.NearestDominatorOf(block_)].contains(place) || uses_[use].is_update)
        continue;
      MemoryUse merged = uses_[use];
      merged.path = PathOf(values_.PathTo(block_));
      merged.inputs.clear();
      Add(std::move(merged));
    }
  }

  uint32_t PathOf(uint32_t path) {
    return knows_paths_ ? path : expressions_.Both(path, Expression::kAnything);
  }

  void Read(const Instruction& instruction, const Values::Facts* facts) {
    if (uses_.size() >= kMaxKnownUses) facts = nullptr;
    const uint32_t path = facts == nullptr ? Expression::kAnything : PathOf(facts->path);
    Add({Kind::kEscape, provenance_.EscapesIn(instruction), path});
    if (instruction.opcode == "weft" && instruction.operands.size() == kIndexOperands)
      return ReadIndex(instruction, facts, path);
    const std::optional<GlobalAccess> access = GlobalAccessOf(instruction);
    if (!access) return;
    MemoryUse use = {!access->stores ? Kind::kLoad
                     : access->loads ? Kind::kAtomic
                                     : Kind::kStore,
                     provenance_.Of(instruction.operands[access->address]).words, path};
    if (facts == nullptr || use.sources.empty()) return Add(std::move(use));
    use.address = facts->operands[access->address];
    use.bytes = access->bytes;
    const Place place = {use.address, use.bytes};
    // Reading back what it has just stored tells a thread nothing of the old value.
    if (use.kind == Kind::kLoad && stored_[block_].contains(place)) return;
    if (use.kind == Kind::kLoad && !listed_.emplace(Key(use), uses_.size()).second) return;
    if (indices_) DescribeForBody(use, *facts);
    if (use.kind == Kind::kStore && !instruction.guard)
      stored_[block_].emplace(place, uses_.size());
    uses_.push_back(std::move(use));
  }

  void ReadIndex(const Instruction& instruction, const Values::Facts* facts, uint32_t path) {
    MemoryUse use = {Kind::kIndex, provenance_.Of(instruction.operands[1]).words, path};
    if (facts == nullptr || use.sources.empty()) return Add(std::move(use));
    use.address = facts->operands[kIndexOperand];
    use.extent = facts->operands[kExtentOperand];
    use.dimension = expressions_[facts->operands[kDimensionOperand]].number;
    Element element = use.dimension == 0 ? Element() : elements_[facts->operands[1]];
    const Expression& index = expressions_[use.address];
    const int64_t ending = expressions_[facts->operands[kIsLastOperand]].number;
    const bool is_last = ending != 0;
    element.is_own &= index.op == Op::kThread && index.number == use.dimension &&
                      is_last == (use.dimension + 1 == indices_);
    if (element.is_own) use.own_offset = 0;
    if (is_last) element.bytes = expressions_[facts->operands[kStrideOperand]].number;
    const auto [known, is_new] = listed_.emplace(Key(use), uses_.size());
    element.indices.push_back(known->second);
    if (is_new) uses_.push_back(std::move(use));
    for (const size_t earlier : element.indices) {
      if (ending == kIndexOfReduction) uses_[earlier].leads_to = Kind::kAtomic;
    }
    elements_[facts->operands[0]] = std::move(element);
  }

  void DescribeForBody(MemoryUse& use, const Values::Facts& facts) {
    const auto [base, offset] = expressions_.SplitOffset(use.address);
    if (const auto found = elements_.find(base);
        found != elements_.end() && offset >= 0 && offset + use.bytes <= found->second.bytes) {
      if (found->second.is_own) use.own_offset = offset;
      for (const size_t index : found->second.indices) {
        if (uses_[index].path == use.path && !uses_[index].leads_to)
          uses_[index].leads_to = use.kind;
      }
    }
    std::vector<size_t>& loads = loads_[{use.address, use.bytes}];
    if (use.kind == Kind::kLoad) loads.push_back(uses_.size());
    if (use.kind != Kind::kStore) return;
    use.is_update = !loads.empty();
    for (const size_t load : loads) uses_[load].is_update = true;
    if (!use.own_offset && !use.is_update &&
        !expressions_.FindInputs(facts.operands[1], use.inputs))
      use.inputs.clear();
  }

  static auto Key(const MemoryUse& use)
      -> std::tuple<Kind, Provenance::Words, uint32_t, uint32_t, uint32_t, uint32_t, bool> {
    return {use.kind,
            use.sources,
            use.path,
            use.address,
            use.extent,
            use.dimension + use.bytes,
            use.own_offset.has_value()};
  }

  void Add(MemoryUse use) {
    if (!use.sources.empty() && listed_.emplace(Key(use), uses_.size()).second)
      uses_.push_back(std::move(use));
  }

  const Closure& kernel_;
  const Function& entry_;
  const std::optional<uint32_t> indices_;
  const ControlFlow flow_;
  const Provenance provenance_;
  Values values_;
  Expressions& expressions_;
  const bool knows_paths_;
  uint32_t block_ = 0;

  std::vector<MemoryUse> uses_;
  absl::flat_hash_map<decltype(Key(MemoryUse())), size_t> listed_;
  std::vector<absl::btree_map<Place, size_t>> stored_;  // At each block's end.
  absl::flat_hash_map<Place, std::vector<size_t>> loads_;
  absl::flat_hash_map<uint32_t, Element> elements_;
};

}  // namespace

Summary Summarise(const Closure& kernel, std::optional<uint32_t> indices) {
  return Summariser(kernel, indices).Run();
}

}  // namespace weft::ptx
