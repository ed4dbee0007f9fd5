#include "server/compiler/analysis/provenance.h"

#include <algorithm>

#include "core/graph/kernel.h"

namespace weft::ptx {
namespace {

// Returns whether that added any.
bool Include(Provenance::Words& words, const Provenance::Words& more) {
  if (std::ranges::includes(words, more)) return false;
  Provenance::Words both;
  std::ranges::set_union(words, more, std::back_inserter(both));
  words = std::move(both);
  return true;
}

Provenance::Words WordsOver(uint64_t begin, uint64_t bytes) {
  Provenance::Words words;
  const uint64_t end = std::min(begin + std::min(bytes, kMaxArgumentBytes), kMaxArgumentBytes);
  for (uint64_t word = begin / kArgumentAlignment; begin < end && word * kArgumentAlignment < end;
       ++word) {
    words.push_back(word);
  }
  return words;
}

}  // namespace

Provenance::Provenance(const Function& entry) : entry_(entry) {
  absl::flat_hash_map<RegisterId, std::vector<RegisterId>> users;
  entry.ForEachInstruction([&](const Instruction& instruction) {
    const std::vector<const Operand*> results = ResultsOf(instruction);
    for (size_t at = 0; at < results.size(); ++at) {
      const std::optional<RegisterId> result = RegisterIn(entry, *results[at]);
      if (!result || entry.VariableOf(*results[at])->type.kind == Type::Kind::kPredicate) continue;
      if (const std::optional<uint64_t> begin = ArgumentLoadedBy(entry, instruction)) {
        const uint64_t bytes =
            instruction.type()->bits / 8 * entry.VariableOf(*results[at])->vector_length;
        Include(words_[*result], WordsOver(*begin + at * bytes, bytes));
        continue;
      }
      instruction.ForEachOperand([&](const Operand& operand) {
        if (std::ranges::contains(results, &operand) || operand.kind == Operand::Kind::kAddress)
          return;
        if (const std::optional<RegisterId> source = RegisterIn(entry, operand))
          users[*source].push_back(*result);
      });
    }
  });
  std::vector<RegisterId> changed;
  for (const auto& [id, words] : words_) changed.push_back(id);
  while (!changed.empty()) {
    const RegisterId id = changed.back();
    changed.pop_back();
    const Words words = words_[id];
    for (const RegisterId& user : users[id]) {
      if (Include(words_[user], words)) changed.push_back(user);
    }
  }
}

Provenance::Words Provenance::Of(const Operand& operand) const {
  Words words;
  if (const std::optional<RegisterId> id = RegisterIn(entry_, operand)) {
    if (const auto found = words_.find(*id); found != words_.end()) words = found->second;
  } else if (operand.binding == Binding::kParameter) {
    words = WordsOver(ArgumentOffset(entry_, operand.declaration),
                      entry_.parameters[operand.declaration].bytes());
  }
  for (const Operand& item : operand.items) Include(words, Of(item));
  return words;
}

}  // namespace weft::ptx
