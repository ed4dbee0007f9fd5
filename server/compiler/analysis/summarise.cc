#include "server/compiler/analysis/summarise.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/analysis/values.h"

namespace weft::ptx {
namespace {

using Kind = MemoryUse::Kind;

// These bound the time that the analysis takes, and the time that each task takes afterwards.
constexpr size_t kMaxBlocks = 2000;
constexpr size_t kMaxExactUses = 256;

// Finds which threads run each block. Loops are taken to end, and a trap fails the job anyway.
class Paths {
 public:
  Paths(const Function& entry, const ControlFlow& flow, const Values& values)
      : entry_(entry), flow_(flow), values_(values), predecessors_(flow.blocks().size()) {
    for (const ControlFlow::Block& block : flow.blocks()) {
      for (const uint32_t next : block.successors) ++predecessors_[next];
    }
  }

  std::optional<Test> To(uint32_t block) {
    if (block == 0) return Test();
    if (const auto found = known_.find(block); found != known_.end()) return found->second;
    const std::vector<uint32_t> dominators = flow_.DominatorsOf(block);
    std::optional<Test> test;
    if (!dominators.empty()) test = Both(To(dominators[0]), From(dominators[0], block));
    return known_[block] = test;
  }

 private:
  // Of the threads that run a block's nearest dominator, those that go on to the block.
  std::optional<Test> From(uint32_t dominator, uint32_t block) const {
    // Code that never ends avoids nothing, and yet may never come to the block.
    if (!CanAvoid(dominator, block))
      return CanAvoid(dominator, 0) ? std::optional(Test()) : std::nullopt;
    const ControlFlow::Block& from = flow_.blocks()[dominator];
    const auto* jump =
        from.begin < from.end ? std::get_if<Instruction>(&entry_.body[from.end - 1]) : nullptr;
    if (predecessors_[block] != 1 || jump == nullptr || !jump->guard || jump->opcode == "brx")
      return std::nullopt;
    return values_.When(*jump->guard, /*wanted=*/block != dominator + 1);
  }

  // Whether a path leads to the end without passing `avoided`. None leads back to block 0.
  bool CanAvoid(uint32_t start, uint32_t avoided) const {
    std::vector<bool> seen(flow_.blocks().size());
    seen[avoided] = true;
    for (std::vector<uint32_t> unread = {start}; !unread.empty();) {
      const ControlFlow::Block& block = flow_.blocks()[unread.back()];
      unread.pop_back();
      for (const uint32_t next : block.successors) {
        if (!seen[next]) unread.push_back(next);
        seen[next] = true;
      }
    }
    return seen[flow_.exit()];
  }

  const Function& entry_;
  const ControlFlow& flow_;
  const Values& values_;
  std::vector<uint32_t> predecessors_;
  absl::flat_hash_map<uint32_t, std::optional<Test>> known_;
};

// Whether a thread can end in a function that the kernel calls.
bool MayEndInACall(const Closure& kernel) {
  bool may_end = false;
  kernel.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction(
        [&](const Instruction& one) { may_end |= !function.is_entry && one.opcode == "exit"; });
  });
  return may_end;
}

class Summariser {
 public:
  Summariser(const Closure& kernel, std::optional<uint32_t> indices)
      : entry_(*kernel.entry),
        flow_(entry_),
        provenance_(entry_),
        values_(entry_, indices),
        paths_(entry_, flow_, values_),
        exact_uses_left_(
            flow_.blocks().size() > kMaxBlocks || MayEndInACall(kernel) ? 0 : kMaxExactUses) {}

  Summary Run() && {
    for (block_ = 0; block_ < flow_.exit(); ++block_) {
      for (uint32_t at = flow_.blocks()[block_].begin; at < flow_.blocks()[block_].end; ++at) {
        if (const auto* instruction = std::get_if<Instruction>(&entry_.body[at]))
          Read(*instruction);
      }
    }
    return {.is_opaque = false, .uses = std::move(uses_)};
  }

 private:
  void Read(const Instruction& instruction) {
    const std::string& opcode = instruction.opcode;
    if (ArgumentLoadedBy(entry_, instruction) || opcode.starts_with("prefetch")) return;
    const std::vector<const Operand*> results = ResultsOf(instruction);
    const bool has_address =
        std::ranges::contains(instruction.operands, Operand::Kind::kAddress, &Operand::kind);
    for (const Operand& operand :
         std::span(instruction.operands).subspan(results.empty() ? 0 : 1)) {
      const bool is_parameter = operand.binding == Binding::kParameter;
      if (operand.kind == Operand::Kind::kAddress && !is_parameter) {
        ReadAccess(instruction, operand);
      } else if (has_address || opcode == "call" || is_parameter) {
        Add(Kind::kEscape, operand);
      }
    }
  }

  void ReadAccess(const Instruction& instruction, const Operand& address) {
    const std::string& opcode = instruction.opcode;
    const Kind kind = opcode == "ld" || opcode == "ldu"     ? Kind::kLoad
                      : opcode == "st"                      ? Kind::kStore
                      : opcode == "atom" || opcode == "red" ? Kind::kAtomic
                                                            : Kind::kEscape;
    if (kind == Kind::kEscape) return Add(kind, address);
    const auto is_other_space = [](std::string_view word) {
      return word.starts_with("shared") || word.starts_with("param") || word == "local" ||
             word == "const";
    };
    if (std::ranges::none_of(instruction.modifiers, is_other_space))
      Add(kind, address, Describe(instruction, address));
  }

  std::optional<MemoryUse::Exact> Describe(const Instruction& instruction, const Operand& address) {
    const std::optional<Value> value = values_.Of(address, 64);
    if (exact_uses_left_ == 0 || !value || !instruction.type()) return std::nullopt;
    std::optional<Test> test = Both(paths_.To(block_), Test{.assumption = value->assumption});
    if (instruction.guard) test = Both(test, values_.When(*instruction.guard, true));
    if (!test) return std::nullopt;
    --exact_uses_left_;
    const uint32_t count = instruction.Has("v2")   ? 2
                           : instruction.Has("v4") ? 4
                           : instruction.Has("v8") ? 8
                                                   : 1;
    return MemoryUse::Exact{value->polynomial, count * instruction.type()->bits / 8,
                            std::move(test->condition), std::move(test->assumption)};
  }

  void Add(Kind kind, const Operand& operand,
           std::optional<MemoryUse::Exact> exact = std::nullopt) {
    MemoryUse use = {kind, provenance_.Of(operand), block_, std::move(exact)};
    if (use.sources.empty()) return;
    // Uses of which only the kind is known count as being in no block, and are listed once.
    if (!use.exact) use.block = UINT32_MAX;
    if (use.exact || listed_.emplace(kind, use.block, use.sources).second)
      uses_.push_back(std::move(use));
  }

  const Function& entry_;
  const ControlFlow flow_;
  const Provenance provenance_;
  const Values values_;
  Paths paths_;
  size_t exact_uses_left_;
  uint32_t block_ = 0;
  absl::flat_hash_set<std::tuple<Kind, uint32_t, Provenance::Words>> listed_;
  std::vector<MemoryUse> uses_;
};

}  // namespace

Summary Summarise(const Closure& kernel, std::optional<uint32_t> indices) {
  return Summariser(kernel, indices).Run();
}

}  // namespace weft::ptx
