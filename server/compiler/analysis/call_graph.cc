#include "server/compiler/analysis/call_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/compiler/ptx/verifier.h"

namespace weft::ptx {

void Closure::ForEachFunction(absl::FunctionRef<void(const Function&)> visit) const {
  visit(*entry);
  for (const Definition* definition : needs) {
    const auto* function = std::get_if<Function>(definition);
    if (function != nullptr && function->has_body) visit(*function);
  }
}

CallGraph::CallGraph(const Module& module) {
  for (const Definition& definition : module.definitions) {
    if (const std::string_view name = NameOf(definition); !name.empty()) {
      by_name_[name].push_back(&definition);
    }
  }
}

absl::StatusOr<Closure> CallGraph::ClosureOf(std::string_view entry) const {
  Closure closure;
  if (const auto found = by_name_.find(entry); found != by_name_.end()) {
    closure.entry = std::get_if<Function>(found->second.back());
  }
  if (closure.entry == nullptr || !closure.entry->is_entry || !closure.entry->has_body) {
    return absl::NotFoundError(absl::StrCat("there is no kernel ", entry));
  }
  absl::flat_hash_set<std::string_view> seen;
  bool takes_address = false;
  const auto reach = [&](std::string_view name, bool is_called) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return;
    const auto* function = std::get_if<Function>(found->second.back());
    takes_address |= function != nullptr && (!is_called || function->is_entry);
    if (!seen.insert(name).second) return;
    closure.needs.insert(closure.needs.end(), found->second.begin(), found->second.end());
  };
  const auto read = [&](const Function& function) {
    function.ForEachInstruction([&](const Instruction& instruction) {
      instruction.ForEachOperand([&](const Operand& operand) {
        if (!operand.has_name() || operand.binding != Binding::kModule) return;
        reach(operand.text, instruction.opcode == "call");
      });
    });
    return Verify(function, [&](std::string_view name) { return by_name_.contains(name); });
  };
  WEFT_RETURN_IF_ERROR(read(*closure.entry));
  for (size_t at = 0; at < closure.needs.size(); ++at) {
    if (const auto* function = std::get_if<Function>(closure.needs[at])) {
      WEFT_RETURN_IF_ERROR(read(*function));
      continue;
    }
    for (const std::string& token : std::get<Variable>(*closure.needs[at]).initializer) {
      reach(token, /*is_called=*/false);
    }
  }
  if (takes_address) return absl::InvalidArgumentError("it takes the address of a function");
  std::ranges::sort(closure.needs);
  return closure;
}

}  // namespace weft::ptx
