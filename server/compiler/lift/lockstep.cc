#include "server/compiler/lift/lockstep.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

// The registers that may differ from item to item, while those take the same jumps.
absl::flat_hash_set<RegisterId> Varying(const Function& entry, std::span<const Known> known,
                                        const LiftRequest& request) {
  const ArgumentLoads arguments(entry);
  const uint64_t last_word =
      ArgumentOffset(entry, entry.parameters.size()) / kArgumentAlignment - 1;
  absl::flat_hash_set<RegisterId> varying;
  for (bool grew = true; std::exchange(grew, false);) {
    for (size_t at = 0; at < entry.body.size(); ++at) {
      const auto* instruction = std::get_if<Instruction>(&entry.body[at]);
      if (instruction == nullptr || !known[at].may_run) continue;
      const std::vector<const Operand*> results = ResultsOf(*instruction);
      if (results.size() == 1 && !instruction->guard && known[at].result &&
          known[at].result->is_constant())
        continue;
      const auto argument = arguments.SourceOf(*instruction);
      const uint64_t word = argument ? argument->at / kArgumentAlignment : 0;
      bool varies = argument ? word >= request.words && word == last_word - request.item_dimension
                             : !IsPure(*instruction);
      instruction->ForEachOperand([&](const Operand& operand) {
        const std::optional<RegisterId> id = RegisterIn(entry, operand);
        const bool is_place =
            operand.text.starts_with("%tid") || operand.text.starts_with("%ctaid");
        varies |= id ? varying.contains(*id) && !std::ranges::contains(results, &operand)
                     : is_place && operand.text.back() == "xyz"[request.item_dimension];
      });
      for (const Operand* result : results) {
        if (const std::optional<RegisterId> id = RegisterIn(entry, *result); id && varies)
          grew |= varying.insert(*id).second;
      }
    }
  }
  return varying;
}

}  // namespace

bool IsNeverTaken(const Function& entry, std::span<const Known> known, size_t jump) {
  const std::optional<Operand>& guard = std::get<Instruction>(entry.body[jump]).guard;
  if (!known[jump].may_run || !guard) return !known[jump].may_run;
  for (size_t at = jump; at-- > 0 && !std::holds_alternative<Label>(entry.body[at]);) {
    const auto* instruction = std::get_if<Instruction>(&entry.body[at]);
    const std::vector<const Operand*> results =
        instruction == nullptr ? std::vector<const Operand*>() : ResultsOf(*instruction);
    const auto sets_guard = [&](const Operand* result) {
      return RegisterIn(entry, *result) == RegisterIn(entry, *guard);
    };
    if (std::ranges::none_of(results, sets_guard)) continue;
    return results.size() == 1 && !instruction->guard &&
           known[at].result == LinearForm::Constant(guard->is_negated ? 1 : 0);
  }
  return false;
}

size_t StatementsInLockstep(const Function& entry, std::span<const Known> known,
                            const LiftRequest& request) {
  const absl::flat_hash_set<RegisterId> varying = Varying(entry, known, request);
  size_t end = entry.body.size();
  std::vector<std::pair<size_t, size_t>> jumps;  // What each one spans.
  for (size_t at = 0; at < entry.body.size(); ++at) {
    const auto* jump = std::get_if<Instruction>(&entry.body[at]);
    if (jump == nullptr || (RoleOf(*jump) != Role::kBranch && RoleOf(*jump) != Role::kEnd) ||
        IsNeverTaken(entry, known, at))
      continue;
    const size_t target = RoleOf(*jump) == Role::kEnd ? at : jump->operands[0].declaration;
    jumps.emplace_back(std::min(at, target), std::max(at, target));
    const std::optional<RegisterId> guard =
        jump->guard ? RegisterIn(entry, *jump->guard) : std::nullopt;
    if (guard && varying.contains(*guard)) end = std::min(end, at);
  }
  // No jump may lead into or out of the part in lockstep.
  std::ranges::sort(jumps, std::greater());
  for (const auto& [first, last] : jumps) end = first < end && last >= end ? first : end;
  return end;
}

}  // namespace weft::ptx
