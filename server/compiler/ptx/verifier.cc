#include "server/compiler/ptx/verifier.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/printer.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;
using Problem = std::optional<std::string_view>;

class Verifier {
 public:
  Verifier(const Function& function, absl::FunctionRef<bool(std::string_view)> is_defined)
      : function_(function), is_defined_(is_defined) {}

  Problem operator()(const Instruction& instruction) const {
    const std::optional<Role> role = RoleOf(instruction);
    if (!role) return "an unknown instruction";
    Problem problem;
    instruction.ForEachOperand([&](const Operand& operand) {
      if (operand.kind == Kind::kUnknown) problem = "an operand of an unknown form";
      if (operand.has_name() && operand.binding == Binding::kModule && !is_defined_(operand.text)) {
        problem = "an undeclared name";
      }
    });
    if (problem) return problem;
    if (instruction.guard && !IsRegisterOf(*instruction.guard, 1))
      return "a guard that is no predicate";
    if (role == Role::kBranch) return CheckBranch(instruction);
    if (role == Role::kArithmetic) return CheckArithmetic(instruction);
    if (instruction.opcode == "ld" || instruction.opcode == "st") return CheckAccess(instruction);
    if (instruction.opcode == "mov" && instruction.operands.size() != 2) return kWrongOperands;
    return std::nullopt;
  }

  Problem operator()(const Directive& directive) const {
    return directive.name.empty() ? Problem("an unknown statement") : std::nullopt;
  }
  Problem operator()(const Variable& variable) {
    return Declare(variable.register_count == 0 ? variable.name : variable.name + "<>");
  }
  Problem operator()(const Label& label) { return Declare(label.name); }
  Problem operator()(OpenScope) {
    scopes_.emplace_back();
    return std::nullopt;
  }
  Problem operator()(CloseScope) {
    if (scopes_.size() == 1) return "a scope that was never opened";
    scopes_.pop_back();
    return std::nullopt;
  }

 private:
  static constexpr std::string_view kWrongOperands = "the wrong operands";

  Problem Declare(std::string name) {
    return scopes_.back().insert(std::move(name)).second ? std::nullopt
                                                         : Problem("a name that is declared twice");
  }

  bool IsRegisterOf(const Operand& operand, uint32_t bits) const {
    const Variable* variable = function_.VariableOf(operand);
    return variable != nullptr && variable->space == "reg" && variable->type.bits == bits;
  }

  Problem CheckBranch(const Instruction& branch) const {
    const bool is_indexed = branch.opcode == "brx";
    if (branch.operands.size() != (is_indexed ? 2 : 1)) return kWrongOperands;
    const Operand& target = branch.operands.back();
    if (target.kind != Kind::kName || target.binding != Binding::kLabel)
      return "a jump to no label";
    if (!is_indexed) return std::nullopt;
    const size_t next = target.declaration + 1;
    const auto* list =
        next < function_.body.size() ? std::get_if<Directive>(&function_.body[next]) : nullptr;
    return list != nullptr && list->name == "branchtargets" ? std::nullopt
                                                            : Problem(kWrongOperands);
  }

  Problem CheckArithmetic(const Instruction& instruction) const {
    const std::optional<Type> type = instruction.type();
    if (!type || instruction.operands.size() < 2) return kWrongOperands;
    const bool fit = std::ranges::all_of(instruction.operands, [&](const Operand& operand) {
      return operand.kind == Kind::kNumber || function_.VariableOf(operand) == nullptr ||
             IsRegisterOf(operand, type->bits);
    });
    return fit ? std::nullopt : Problem("a register of the wrong size");
  }

  Problem CheckAccess(const Instruction& access) const {
    const size_t address = access.opcode == "ld" ? 1 : 0;
    const std::optional<Type> type = access.type();
    if (!type || access.operands.size() < 2 || access.operands[address].kind != Kind::kAddress) {
      return kWrongOperands;
    }
    const Operand& value = access.operands[1 - address];
    const auto fits = [&](const Operand& item) {
      const Variable* variable = function_.VariableOf(item);
      return variable == nullptr ? item.kind == Kind::kNumber || item.binding == Binding::kSpecial
                                 : item.kind == Kind::kName && variable->type.bits >= type->bits;
    };
    const bool fit =
        value.kind == Kind::kVector ? std::ranges::all_of(value.items, fits) : fits(value);
    return fit ? std::nullopt : Problem("a register of the wrong size");
  }

  const Function& function_;
  const absl::FunctionRef<bool(std::string_view)> is_defined_;
  std::vector<absl::flat_hash_set<std::string>> scopes_{1};
};

}  // namespace

absl::Status Verify(const Function& function,
                    absl::FunctionRef<bool(std::string_view)> is_defined) {
  Verifier verifier(function, is_defined);
  for (const Statement& statement : function.body) {
    if (const Problem problem = std::visit(verifier, statement)) {
      return absl::InvalidArgumentError(
          absl::StrCat(function.name, " has ", *problem, ": ",
                       absl::StripAsciiWhitespace(Print(std::span(&statement, 1)))));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::ptx
