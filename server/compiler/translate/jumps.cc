// Branches, calls and the ends of a function.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;

// The list of targets is the statement after its own label.
std::string WriteIndexedBranch(Operands& operands) {
  const std::vector<Statement>& body = operands.function().body;
  const Operand& list = operands.at(1);
  const auto* targets = list.binding == Binding::kLabel && list.declaration + 1 < body.size()
                            ? std::get_if<Directive>(&body[list.declaration + 1])
                            : nullptr;
  if (targets == nullptr || targets->name != "branchtargets") return operands.Refuse();
  absl::flat_hash_map<std::string_view, size_t> positions;
  for (size_t at = 0; at < body.size(); ++at) {
    const auto* label = std::get_if<Label>(&body[at]);
    // Of several labels with one name, each in its own scope, the next after the list is meant.
    if (label == nullptr) continue;
    const auto [known, is_new] = positions.emplace(label->name, at);
    if (known->second < list.declaration) known->second = at;
  }
  std::string text = absl::StrCat("switch (", operands.Read(0, kU32), ") { ");
  for (size_t number = 0; number < targets->arguments.size(); ++number) {
    const auto found = positions.find(targets->arguments[number]);
    if (found == positions.end()) return operands.Refuse();
    absl::StrAppend(&text, "case ", number, ": goto ", LabelAt(found->second), "; ");
  }
  return text + "default: Trap(thread, false); } ";
}

// call (results), function, (arguments), where either list may be missing.
std::string WriteCall(Operands& operands) {
  const size_t position = operands.at(0).kind == Kind::kList ? 1 : 0;
  std::string numbers;
  std::vector<std::string> pointers;
  for (const size_t list : {size_t{0}, position + 1}) {
    if (operands.at(list).kind != Kind::kList) continue;
    for (const Operand& item : operands.at(list).items) {
      if (item.kind == Kind::kNumber) {
        absl::SubstituteAndAppend(&numbers, "U64 n$0 = $1; ", pointers.size(),
                                  operands.Read(item, kU64));
      }
      pointers.push_back(item.kind == Kind::kNumber ? absl::StrCat("(char*)&n", pointers.size())
                                                    : operands.PointerTo(item));
    }
  }
  const Operand& target = operands.at(position);
  std::string function;
  if (operands.IsRegister(target)) {
    function = absl::StrCat("((Function)", operands.Read(target, kU64), ")");
  } else {
    const Symbol symbol = operands.SymbolOf(target);
    if (symbol.function == nullptr || symbol.function->parameters.size() != pointers.size()) {
      return operands.Refuse();
    }
    function = symbol.address;
  }
  pointers.emplace_back("nullptr");  // An array can't be empty.
  return absl::Substitute(
      "{ $0char* const all[] = {$1}; $2(thread, all); } if (thread.has_exited) return; ", numbers,
      absl::StrJoin(pointers, ", "), function);
}

}  // namespace

Statements WriteJump(const Instruction& instruction, Operands& operands) {
  const std::string& opcode = instruction.opcode;
  if (opcode == "bra") {
    const Operand& target = operands.at(0);
    if (target.binding != Binding::kLabel) return operands.Refuse();
    return absl::StrCat("goto ", LabelAt(target.declaration), "; ");
  }
  if (opcode == "brx") return WriteIndexedBranch(operands);
  if (opcode == "call") return WriteCall(operands);
  if (opcode == "ret") return "return; ";
  if (opcode == "exit") return "thread.has_exited = true; return; ";
  if (IsIn(opcode, "trap brkpt")) {
    return absl::Substitute("Trap(thread, $0); ", operands.uses_grid_workspace());
  }
  return std::nullopt;
}

}  // namespace weft::ptx
