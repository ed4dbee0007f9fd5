#include "server/compiler/rewrite/atomics.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/analysis/values.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/printer.h"
#include "server/compiler/rewrite/snippets.h"

namespace weft::ptx {
namespace {

std::span<const Operand> ItemsOf(const Operand& value) {
  return value.kind == Operand::Kind::kVector ? std::span(value.items) : std::span(&value, 1);
}

// The type that an addition or a conversion gives, as an atomic addition spells it. Empty if none
// has it.
std::string SumTypeOf(const Instruction& instruction) {
  const std::vector<std::string>& words = instruction.modifiers;
  const std::string& type = instruction.opcode == "cvt" ? words[words.size() - 2] : words.back();
  if (type == "f32" || type == "f64") return type;
  if (type == "f16") return "noftz.f16";
  const std::optional<Type> known = Type::Named(type);
  const uint32_t bits = known && known->kind != Type::Kind::kFloat
                            ? known->bits * (instruction.Has("wide") ? 2 : 1)
                            : 0;
  return bits == 32 || bits == 64 ? absl::StrCat("u", bits) : "";
}

class Rewriter {
 public:
  explicit Rewriter(Function& entry)
      : entry_(entry),
        flow_(entry),
        values_(entry, flow_, std::nullopt),
        block_of_(entry.body.size()) {
    for (const uint32_t block : flow_.InOrder()) {
      for (uint32_t at = flow_.blocks()[block].begin; at < flow_.blocks()[block].end; ++at) {
        block_of_[at] = block;
        if (InstructionAt(at) != nullptr) NoteRegisters(at);
      }
    }
  }

  std::optional<uint32_t> Run(std::span<const Pointer> pointers) && {
    const Provenance provenance(entry_);
    absl::flat_hash_map<std::pair<uint32_t, uint32_t>, std::vector<uint32_t>> loads;
    for (const uint32_t block : flow_.InOrder()) {
      for (uint32_t at = flow_.blocks()[block].begin; at < flow_.blocks()[block].end; ++at) {
        const auto access =
            InstructionAt(at) == nullptr ? std::nullopt : GlobalAccessOf(*InstructionAt(at));
        if (!access || access->loads == access->stores || InstructionAt(at)->opcode == "cp")
          continue;
        const Provenance::Words words =
            provenance.Of(InstructionAt(at)->operands[access->address]).words;
        const auto shared = std::ranges::find_if(pointers, [&](const Pointer& pointer) {
          return pointer.sharing != Pointer::Sharing::kNone &&
                 std::ranges::contains(words, pointer.at / kArgumentAlignment);
        });
        if (shared == pointers.end()) continue;
        const Values::Facts* facts = values_.At(at);
        const bool is_done =
            facts != nullptr &&
            Visit(at, *access, loads[{facts->operands[access->address], access->bytes}]);
        if (!is_done && shared->sharing == Pointer::Sharing::kCertain)
          return shared - pointers.begin();
      }
    }
    std::vector<Statement> body;
    AppendCode(declarations_, body);
    for (uint32_t at = 0; at < entry_.body.size(); ++at) {
      if (const auto edit = edits_.find(at); edit != edits_.end()) {
        AppendCode(edit->second, body);
      } else {
        body.push_back(entry_.body[at]);
      }
    }
    entry_.body = std::move(body);
    return std::nullopt;
  }

 private:
  struct Register {
    int definitions = 0;
    std::vector<uint32_t> uses;
  };

  const Instruction* InstructionAt(uint32_t at) const {
    return std::get_if<Instruction>(&entry_.body[at]);
  }
  std::string TextAt(uint32_t at) const { return Print(std::span(&entry_.body[at], 1)); }

  void NoteRegisters(uint32_t at) {
    const std::vector<const Operand*> results = ResultsOf(*InstructionAt(at));
    InstructionAt(at)->ForEachOperand([&](const Operand& operand) {
      const std::optional<RegisterId> id = RegisterIn(entry_, operand);
      if (id && std::ranges::contains(results, &operand)) {
        ++registers_[*id].definitions;
      } else if (id) {
        registers_[*id].uses.push_back(at);
      }
    });
  }

  // Returns false for the store of an update that stays as it is.
  bool Visit(uint32_t at, const GlobalAccess& access, std::vector<uint32_t>& loads) {
    if (access.loads) {
      loads.push_back(at);
      return true;
    }
    const auto load = std::find_if(loads.rbegin(), loads.rend(), [&](uint32_t one) {
      return flow_.Dominates(block_of_[one], block_of_[at]);
    });
    if (load == loads.rend()) return true;
    if (InstructionAt(*load)->guard || InstructionAt(at)->guard) return false;
    return AddDifference(*load, at) || AddAndFetch(*load, at) ||
           (access.bytes <= 8 && Swap(*load, at, access.bytes));
  }

  // Whether the instruction's result is the register plus something else, perhaps in another type.
  bool PassesOn(const Instruction& instruction, RegisterId id) const {
    const auto is_it = [&](const Operand& operand) { return RegisterIn(entry_, operand) == id; };
    const std::string& opcode = instruction.opcode;
    const std::vector<Operand>& operands = instruction.operands;
    if (instruction.guard || instruction.Has("sat") || operands.size() < 2 ||
        instruction.modifiers.empty())
      return false;
    if (opcode == "cvt") {
      const std::optional<Type> to = instruction.modifiers.size() < 2
                                         ? std::nullopt
                                         : Type::Named(*(instruction.modifiers.end() - 2));
      return to && instruction.type() &&
             (to->kind == Type::Kind::kFloat) == (instruction.type()->kind == Type::Kind::kFloat) &&
             std::ranges::none_of(instruction.modifiers,
                                  [](std::string_view word) { return word.ends_with('i'); });
    }
    if (opcode == "fma" || opcode == "mad") return is_it(operands.back());
    return opcode == "add" || (opcode == "sub" && is_it(operands[1]));
  }

  // If nothing but a chain of sums uses the old value, that chain can start from zero, and give
  // what is to be added.
  bool AddDifference(uint32_t load, uint32_t store) {
    const std::span<const Operand> olds = ItemsOf(InstructionAt(load)->operands[0]);
    const std::span<const Operand> news = ItemsOf(InstructionAt(store)->operands[1]);
    const uint32_t bits = InstructionAt(store)->type()->bits;
    if (block_of_[load] != block_of_[store] || olds.size() != news.size() || edits_.contains(load))
      return false;
    std::string zeros;
    std::string additions;
    for (size_t item = 0; item < olds.size(); ++item) {
      std::string type;
      for (std::optional<RegisterId> id = RegisterIn(entry_, olds[item]);;) {
        if (!id || registers_[*id].definitions != 1 || registers_[*id].uses.size() != 1)
          return false;
        const uint32_t user = registers_[*id].uses[0];
        if (user == store && id == RegisterIn(entry_, news[item])) break;
        if (user < load || user >= store || !PassesOn(*InstructionAt(user), *id)) return false;
        type = SumTypeOf(*InstructionAt(user));
        id = RegisterIn(entry_, InstructionAt(user)->operands[0]);
      }
      if (!type.ends_with(absl::StrCat(bits)) || entry_.VariableOf(news[item])->type.bits != bits)
        return false;
      Operand address = InstructionAt(store)->operands[0];
      address.offset += item * bits / 8;
      absl::SubstituteAndAppend(&zeros, "mov.b$0 $1, 0;", entry_.VariableOf(olds[item])->type.bits,
                                olds[item].text);
      absl::SubstituteAndAppend(&additions, "red$0.add.$1 $2, $3;", SpaceAt(store), type,
                                Print(address), news[item].text);
    }
    edits_[load] = zeros;
    edits_[store] = additions;
    return true;
  }

  // For a single addition whose old or new value is used, as in `slot = count++`.
  bool AddAndFetch(uint32_t load, uint32_t store) {
    const Operand& old = InstructionAt(load)->operands[0];
    const std::optional<RegisterId> id = RegisterIn(entry_, old);
    if (!id || block_of_[load] != block_of_[store] || registers_[*id].definitions != 1 ||
        edits_.contains(load))
      return false;
    const std::vector<uint32_t>& uses = registers_[*id].uses;
    const auto sum_at = std::ranges::find_if(uses, [&](uint32_t at) {
      const Instruction& one = *InstructionAt(at);
      return at > load && at < store && one.opcode == "add" && PassesOn(one, *id) &&
             one.operands[0].text == InstructionAt(store)->operands[1].text;
    });
    if (sum_at == uses.end()) return false;
    const Instruction& sum = *InstructionAt(*sum_at);
    const Operand& term = sum.operands[sum.operands[1].text == old.text ? 2 : 1];
    const std::string type = SumTypeOf(sum);
    // A constant is at hand at the load. Another term is only where it is added.
    const uint32_t at = term.kind == Operand::Kind::kNumber ? load : *sum_at;
    if (!type.ends_with(absl::StrCat(InstructionAt(store)->type()->bits)) ||
        term.text == old.text ||
        registers_[*RegisterIn(entry_, sum.operands[0])].definitions != 1 ||
        (at != load && uses[0] != at)) {
      return false;
    }
    edits_[load] = edits_[store] = "";
    edits_[at] = absl::Substitute("atom$0.add.$1 $2, $3, $4; $5", SpaceAt(load), type, old.text,
                                  Print(InstructionAt(load)->operands[1]), Print(term),
                                  at == load ? "" : TextAt(at));
    return true;
  }

  std::string_view SpaceAt(uint32_t at) const {
    return InstructionAt(at)->Has("global") ? ".global" : "";
  }

  // The statements that can run between a load and a store that it dominates.
  std::vector<uint32_t> Between(uint32_t load, uint32_t store) const {
    std::vector<uint32_t> statements;
    absl::flat_hash_set<uint32_t> seen;
    for (std::vector<std::pair<uint32_t, uint32_t>> unread = {{block_of_[store], store}};
         !unread.empty();) {
      const auto [block, end] = unread.back();
      unread.pop_back();
      const bool has_load = block == block_of_[load];
      for (uint32_t at = has_load ? load + 1 : flow_.blocks()[block].begin; at < end; ++at)
        statements.push_back(at);
      if (has_load) continue;
      for (const uint32_t from : flow_.blocks()[block].predecessors) {
        if (seen.insert(from).second) unread.emplace_back(from, flow_.blocks()[from].end);
      }
    }
    return statements;
  }

  // Returns code that joins a load's or a store's items in a 64-bit register.
  std::string Join(std::span<const Operand> items, const Instruction& access,
                   std::string_view word) const {
    const uint32_t bits = access.type()->bits;
    std::string code = absl::Substitute("mov.b64 $0, 0;", word);
    for (size_t at = 0; at < items.size(); ++at) {
      const Variable* variable = entry_.VariableOf(items[at]);
      const uint32_t size = variable == nullptr ? std::max(bits, 16U) : variable->type.bits;
      const bool is_real =
          variable == nullptr && access.type()->kind == Type::Kind::kFloat && bits >= 32;
      absl::SubstituteAndAppend(&code,
                                "{ .reg .b$0 weftc_item; .reg .b64 weftc_wide; mov.$1$0 "
                                "weftc_item, $2; cvt.u64.u$3 weftc_wide, weftc_item;"
                                "shl.b64 weftc_wide, weftc_wide, $4; or.b64 $5, $5, weftc_wide; }",
                                size, is_real ? "f" : "b", Print(items[at]), bits, at * bits, word);
    }
    return code;
  }

  bool Swap(uint32_t load, uint32_t store, uint32_t bytes) {
    // Registers that change on the way get their values back for another try.
    absl::btree_set<std::pair<std::string, uint32_t>> changing;
    for (const uint32_t at : Between(load, store)) {
      const Instruction* instruction = InstructionAt(at);
      if (instruction == nullptr) continue;
      const std::optional<Role> role = RoleOf(*instruction);
      if (role != Role::kArithmetic && role != Role::kCompute && role != Role::kBranch &&
          instruction->opcode != "ld")
        return false;
      for (const Operand* result : ResultsOf(*instruction)) {
        const std::optional<RegisterId> id = RegisterIn(entry_, *result);
        if (id && registers_[*id].definitions > 1 && DepthAt(id->first) == 0)
          changing.emplace(id->second, entry_.VariableOf(*result)->type.bits);
      }
    }
    if (DepthAt(load) != 0 || (edits_.contains(load) && !retried_.contains(load))) return false;
    const std::string name = absl::StrCat("weftc_try", load, "_");
    if (retried_.insert(load).second) {
      Instruction fresh = *InstructionAt(load);
      std::erase(fresh.modifiers, "volatile");
      fresh.modifiers.insert(fresh.modifiers.begin() + (fresh.Has("global") ? 1 : 0), "cv");
      const Statement statement = fresh;
      absl::SubstituteAndAppend(&declarations_, ".reg .b64 $0old; .reg .u32 $0pause;", name);
      edits_[load] = absl::Substitute(
          "mov.u32 $0pause, 16; $0again: $1 $2", name, Print(std::span(&statement, 1)),
          Join(ItemsOf(InstructionAt(load)->operands[0]), fresh, name + "old"));
    }
    std::string restore;
    for (const auto& [text, bits] : changing) {
      const std::string copy = absl::StrCat("weftc_saved", saved_++);
      const std::string type = bits == 1 ? "pred" : absl::StrCat("b", bits);
      absl::SubstituteAndAppend(&declarations_, ".reg .$0 $1;", type, copy);
      edits_[load].insert(0, absl::Substitute("mov.$0 $1, $2;", type, copy, text));
      absl::SubstituteAndAppend(&restore, "mov.$0 $1, $2;", type, text, copy);
    }
    const Instruction& instruction = *InstructionAt(store);
    // A thread that would change nothing needn't try, which spares a maximum most of its swaps. The
    // pauses keep thousands of threads from defeating each other.
    edits_[store] =
        absl::Substitute(R"({
        .reg .b64 weftc_new, weftc_place; .reg .pred weftc_done;
        $1 $2
        setp.eq.b64 weftc_done, weftc_new, $0old;
        @weftc_done bra weftc_stored;
        $3
        @weftc_done bra weftc_stored;
        nanosleep.u32 $0pause;
        min.u32 $0pause, $0pause, 262144;
        shl.b32 $0pause, $0pause, 1;
        $4
        bra $0again;
        weftc_stored: })",
                         name, Join(ItemsOf(instruction.operands[1]), instruction, "weftc_new"),
                         TakeAddress(instruction.operands[0], "weftc_place"),
                         CompareAndSwap(name + "old", bytes, SpaceAt(store)), restore);
    return true;
  }

  int DepthAt(uint32_t end) const {
    int depth = 0;
    for (uint32_t at = 0; at < end; ++at)
      depth += std::holds_alternative<OpenScope>(entry_.body[at]) -
               std::holds_alternative<CloseScope>(entry_.body[at]);
    return depth;
  }

  // An element of one or two bytes is swapped with the rest of its word.
  static std::string CompareAndSwap(std::string_view old, uint32_t bytes, std::string_view space) {
    if (bytes == 8) {
      return absl::Substitute(
          "atom$1.cas.b64 weftc_new, [weftc_place], $0, weftc_new; setp.eq.b64 weftc_done, "
          "weftc_new, $0;",
          old, space);
    }
    std::string code = absl::Substitute(
        ".reg .b32 weftc_from, weftc_to, weftc_cell, weftc_shift; cvt.u32.u64 weftc_from, $0; "
        "cvt.u32.u64 weftc_to, weftc_new;",
        old);
    if (bytes < 4) {
      absl::SubstituteAndAppend(&code, R"(
          cvt.u32.u64 weftc_shift, weftc_place; and.b32 weftc_shift, weftc_shift, 3; shl.b32 weftc_shift, weftc_shift, 3;
          and.b64 weftc_place, weftc_place, -4;
          atom$1.cas.b32 weftc_cell, [weftc_place], 0, 0;
          bfi.b32 weftc_from, weftc_from, weftc_cell, weftc_shift, $0;
          bfi.b32 weftc_to, weftc_to, weftc_cell, weftc_shift, $0;)",
                                8 * bytes, space);
    }
    return absl::StrCat(code, "atom", space,
                        ".cas.b32 weftc_cell, [weftc_place], weftc_from, weftc_to; setp.eq.b32 "
                        "weftc_done, weftc_cell, weftc_from;");
  }

  Function& entry_;
  const ControlFlow flow_;
  Values values_;
  std::vector<uint32_t> block_of_;
  absl::flat_hash_map<RegisterId, Register> registers_;
  absl::flat_hash_map<uint32_t, std::string> edits_;  // The code that replaces a statement.
  absl::flat_hash_set<uint32_t> retried_;             // The loads that a swap goes back to.
  std::string declarations_;
  int saved_ = 0;
};

}  // namespace

std::optional<uint32_t> MakeUpdatesAtomic(Function& entry, std::span<const Pointer> pointers) {
  return Rewriter(entry).Run(pointers);
}

}  // namespace weft::ptx
