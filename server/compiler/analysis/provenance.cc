#include "server/compiler/analysis/provenance.h"

#include <algorithm>

#include "core/graph/kernel.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

using Origin = Provenance::Origin;

// Returns whether that added anything.
bool Include(Origin& origin, const Origin& more, bool as_pointer = true) {
  bool grew = !std::ranges::includes(origin.words, more.words);
  if (grew) {
    Provenance::Words both;
    std::ranges::set_union(origin.words, more.words, std::back_inserter(both));
    origin.words = std::move(both);
  }
  if (as_pointer && more.may_be_loaded) grew |= !std::exchange(origin.may_be_loaded, true);
  if (as_pointer && more.may_be_named) grew |= !std::exchange(origin.may_be_named, true);
  return grew;
}

Origin WordsOver(uint64_t begin, uint64_t bytes) {
  Origin origin;
  const uint64_t end = std::min(begin + std::min(bytes, kMaxArgumentBytes), kMaxArgumentBytes);
  for (uint64_t word = begin / kArgumentAlignment; begin < end && word * kArgumentAlignment < end;
       ++word) {
    origin.words.push_back(word);
  }
  return origin;
}

// Whether an operand of the instruction can be the pointer that its result points near.
bool CarriesPointer(const Instruction& instruction, const Operand& operand) {
  constexpr std::string_view kScaling[] = {"mul", "shl", "shr", "div", "rem", "cvt"};
  if (instruction.opcode == "mad") return &operand == &instruction.operands.back();
  if (instruction.opcode == "weft") return &operand == &instruction.operands[1];
  return !std::ranges::contains(kScaling, instruction.opcode);
}

}  // namespace

Provenance::Provenance(const Function& function) : function_(function), arguments_(function) {
  absl::flat_hash_map<RegisterId, std::vector<std::pair<RegisterId, bool>>> users;
  function.ForEachInstruction([&](const Instruction& instruction) {
    const std::vector<const Operand*> results = ResultsOf(instruction);
    for (size_t at = 0; at < results.size(); ++at) {
      const std::optional<RegisterId> result = RegisterIn(function, *results[at]);
      const Variable* variable = function.VariableOf(*results[at]);
      if (!result || variable->type.kind == Type::Kind::kPredicate ||
          arguments_.OnlyServesLoads(instruction))
        continue;
      if (const std::optional<ArgumentLoads::Source> source = arguments_.SourceOf(instruction)) {
        const uint64_t bytes = instruction.type()->bits / 8 * variable->vector_length;
        Include(origins_[*result], WordsOver(source->at + at * bytes, bytes));
        continue;
      }
      const bool is_joined = instruction.opcode == "mov" && !instruction.operands[1].items.empty();
      const bool is_whole = instruction.opcode != "ld" || instruction.type()->bits >= 64;
      if (variable->type.bits >= 64 && is_whole && (!IsPure(instruction) || is_joined))
        origins_[*result].may_be_loaded = true;
      instruction.ForEachOperand([&](const Operand& operand) {
        if (std::ranges::contains(results, &operand) || operand.kind != Operand::Kind::kName)
          return;
        if (const std::optional<RegisterId> source = RegisterIn(function, operand)) {
          users[*source].emplace_back(*result, CarriesPointer(instruction, operand));
        } else if (operand.binding != Binding::kSpecial) {
          origins_[*result].may_be_named = true;
        }
      });
    }
  });
  std::vector<RegisterId> changed;
  for (const auto& [id, origin] : origins_) changed.push_back(id);
  while (!changed.empty()) {
    const RegisterId id = changed.back();
    changed.pop_back();
    const Origin origin = origins_[id];
    for (const auto& [user, as_pointer] : users[id]) {
      if (Include(origins_[user], origin, as_pointer)) changed.push_back(user);
    }
  }
}

Origin Provenance::Of(const Operand& operand) const {
  Origin origin;
  if (const std::optional<RegisterId> id = RegisterIn(function_, operand)) {
    if (const auto found = origins_.find(*id); found != origins_.end()) origin = found->second;
    // A function may take a pointer in a register.
    origin.may_be_loaded |= operand.binding == Binding::kParameter;
  } else if (operand.binding == Binding::kParameter && function_.is_entry) {
    origin = WordsOver(ArgumentOffset(function_, operand.declaration),
                       function_.parameters[operand.declaration].bytes());
  }
  for (const Operand& item : operand.items) Include(origin, Of(item));
  return origin;
}

Provenance::Words Provenance::EscapesIn(const Instruction& instruction) const {
  if (arguments_.SourceOf(instruction) || arguments_.OnlyServesLoads(instruction) ||
      instruction.opcode.starts_with("prefetch"))
    return {};
  const bool has_address =
      std::ranges::contains(instruction.operands, Operand::Kind::kAddress, &Operand::kind);
  const std::optional<GlobalAccess> access = GlobalAccessOf(instruction);
  Origin escaping;
  for (size_t at = ResultsOf(instruction).empty() ? 0 : 1; at < instruction.operands.size(); ++at) {
    const Operand& operand = instruction.operands[at];
    const bool is_parameter = operand.binding == Binding::kParameter;
    const bool escapes = operand.kind == Operand::Kind::kAddress && !is_parameter
                             ? !access && MayBeGlobal(instruction)
                             : has_address || instruction.opcode == "call" || is_parameter;
    if (escapes) Include(escaping, Of(operand));
  }
  return escaping.words;
}

}  // namespace weft::ptx
