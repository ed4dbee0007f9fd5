#include "server/compiler/rewrite/relocate.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/status_macros.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/names.h"
#include "server/compiler/ptx/parser.h"
#include "server/compiler/ptx/verifier.h"
#include "server/compiler/rewrite/parameters.h"
#include "server/compiler/rewrite/snippets.h"
#include "server/protocol/toolchain.h"

namespace weft::ptx {
namespace {

struct PlaceRegister {
  std::string_view special;
  std::string_view own;
};
constexpr PlaceRegister kPlaceRegisters[] = {
    {"%ctaid.x", "weft_block_x"}, {"%ctaid.y", "weft_block_y"}, {"%ctaid.z", "weft_block_z"},
    {"%nctaid.x", "weft_grid_x"}, {"%nctaid.y", "weft_grid_y"}, {"%nctaid.z", "weft_grid_z"}};

// Returns null unless the operand is one of those special registers.
const PlaceRegister* AsPlace(const Operand& operand) {
  if (!operand.has_name() || operand.binding != Binding::kSpecial) return nullptr;
  const auto* found = std::ranges::find(kPlaceRegisters, operand.text, &PlaceRegister::special);
  return found == std::end(kPlaceRegisters) ? nullptr : found;
}

bool IsOfTheRuntime(std::string_view name) {
  return name == "vprintf" || name == "__assertfail" || name == "malloc" || name == "free";
}

absl::Status Refuse(std::string_view reason) { return absl::FailedPreconditionError(reason); }

absl::Status CheckCode(const Function& function) {
  absl::Status status;
  for (const Statement& statement : function.body) {
    const auto* variable = std::get_if<Variable>(&statement);
    const auto* label = std::get_if<Label>(&statement);
    if ((variable != nullptr && variable->name.starts_with("weft_")) ||
        (label != nullptr && label->name.starts_with("weft_"))) {
      status = Refuse("it has a name that is Weft's");
    }
    if (variable != nullptr && (variable->space == "global" || variable->space == "const")) {
      status = Refuse("it declares a variable that outlives its launch");
    }
  }
  function.ForEachInstruction([&](const Instruction& instruction) {
    if (RoleOf(instruction) == Role::kLaunch) status = Refuse("it concerns its launch");
    if (!function.is_entry && instruction.Has("param::entry")) {
      status = Refuse("a function reads the kernel's parameters");
    }
    instruction.ForEachOperand([&](const Operand& operand) {
      if (!operand.has_name() || operand.binding != Binding::kSpecial) return;
      const std::optional<Scope> scope = SpecialRegisterScope(WithoutComponent(operand.text));
      const bool is_plain_read =
          instruction.opcode == "mov" && instruction.type() && instruction.type()->bits == 32 &&
          &operand == &instruction.operands[1] && AsPlace(operand) != nullptr;
      if (scope == Scope::kLaunch || scope == Scope::kEntry ||
          (scope == Scope::kPlaceInGrid && !is_plain_read)) {
        status = Refuse(absl::StrCat("it reads ", operand.text));
      }
    });
  });
  return status;
}

// The copy is in another file, and has variables of its own.
absl::Status CheckNeed(const Definition& definition, const Destination& destination) {
  if (const auto* function = std::get_if<Function>(&definition)) {
    const bool is_foreign = function->linkage == ".extern" && !IsOfTheRuntime(function->name);
    return is_foreign ? Refuse(absl::StrCat("it calls ", function->name)) : CheckCode(*function);
  }
  const auto& variable = std::get<Variable>(definition);
  const bool may_change = variable.space == "global" ||
                          (variable.space == "const" && destination.has_changing_constants);
  return may_change && !IsCompilersVariable(variable.name)
             ? Refuse(absl::StrCat("it uses the variable ", variable.name))
             : absl::OkStatus();
}

class Relocator {
 public:
  Relocator(const Closure& kernel, const Destination& destination)
      : kernel_(kernel),
        destination_(destination),
        place_(absl::StrCat("weft_place_", destination.prefix)) {
    for (const Definition* definition : kernel.needs) {
      if (!IsExternal(*definition)) renamed_.insert(NameOf(*definition));
    }
  }

  absl::StatusOr<Relocated> Run() && {
    for (const Definition* definition : kernel_.needs) {
      if (IsExternal(*definition)) {
        result_.externals.push_back(*definition);
      } else {
        std::visit([&](auto& copy) { Adapt(copy); }, result_.needs.emplace_back(*definition));
      }
    }
    Function entry = *kernel_.entry;
    entry.ForEachInstruction([&](Instruction& instruction) {
      instruction.ForEachOperand([&](Operand& operand) {
        Rename(operand);
        if (const PlaceRegister* place = AsPlace(operand)) operand.text = place->own;
      });
    });
    WEFT_ASSIGN_OR_RETURN(result_.argument_words, MoveParameters(entry, destination_));
    result_.body = std::move(entry.body);
    DropLineInformation(result_.body);
    if (result_.shares_its_place) SharePlace();
    return std::move(result_);
  }

 private:
  static bool IsExternal(const Definition& definition) {
    const auto* function = std::get_if<Function>(&definition);
    return function != nullptr && function->linkage == ".extern";
  }

  void Rename(std::string& name) const {
    if (renamed_.contains(name)) name.insert(0, destination_.prefix);
  }
  void Rename(Operand& operand) const {
    if (operand.has_name() && operand.binding == Binding::kModule) Rename(operand.text);
  }

  void Adapt(Directive&) const {}

  void Adapt(Variable& variable) const {
    Rename(variable.name);
    for (std::string& token : variable.initializer) Rename(token);
  }

  void Adapt(Function& function) {
    Rename(function.name);
    function.ForEachInstruction([&](Instruction& instruction) {
      instruction.ForEachOperand([&](Operand& operand) { Rename(operand); });
      const PlaceRegister* place =
          instruction.opcode == "mov" ? AsPlace(instruction.operands[1]) : nullptr;
      if (place == nullptr) return;
      result_.shares_its_place = true;
      instruction.opcode = "ld";
      instruction.modifiers = {"shared", "b32"};
      instruction.operands[1] = {Operand::Kind::kAddress, place_, 4 * (place - kPlaceRegisters)};
    });
    DropLineInformation(function.body);
  }

  // Every thread stores the same values before it reads any, so no barrier is needed.
  void SharePlace() {
    std::string stores;
    for (const PlaceRegister& place : kPlaceRegisters) {
      absl::SubstituteAndAppend(&stores, "st.shared.b32 [$0+$1], $2;", place_,
                                4 * (&place - kPlaceRegisters), place.own);
    }
    const std::vector<Statement> statements = ParseStatements(stores);
    result_.body.insert(result_.body.begin(), statements.begin(), statements.end());
    result_.needs.insert(result_.needs.begin(),
                         Parse(absl::StrCat(".shared .b32 ", place_, "[6];")).definitions[0]);
  }

  const Closure& kernel_;
  const Destination& destination_;
  const std::string place_;  // The variable that SharePlace sets.
  absl::flat_hash_set<std::string_view> renamed_;
  Relocated result_;
};

}  // namespace

absl::StatusOr<Relocated> Relocate(const Closure& kernel, const Destination& destination) {
  for (const Directive& directive : kernel.entry->directives) {
    constexpr std::string_view kHarmless[] = {"maxntid", "reqntid", "minnctapersm", "maxnreg",
                                              "pragma"};
    if (!std::ranges::contains(kHarmless, directive.name)) {
      return Refuse(absl::StrCat("it has the directive .", directive.name));
    }
  }
  WEFT_RETURN_IF_ERROR(CheckCode(*kernel.entry));
  for (const Definition* definition : kernel.needs) {
    WEFT_RETURN_IF_ERROR(CheckNeed(*definition, destination));
  }
  return Relocator(kernel, destination).Run();
}

std::string DeclareLaunchRegisters(uint32_t words) {
  std::string text = ".reg .u64 weft_arguments;";
  if (words > 0) absl::StrAppend(&text, ".reg .b64 weft_word<", words, ">;");
  for (const PlaceRegister& place : kPlaceRegisters)
    absl::StrAppend(&text, ".reg .u32 ", place.own, ";");
  return text;
}

absl::Status VerifyRewritten(Function& entry, Relocated& relocated) {
  absl::flat_hash_set<std::string_view> names;
  std::vector<Function*> functions = {&entry};
  for (std::vector<Definition>* definitions : {&relocated.needs, &relocated.externals}) {
    for (Definition& definition : *definitions) {
      names.insert(NameOf(definition));
      if (auto* function = std::get_if<Function>(&definition)) functions.push_back(function);
    }
  }
  for (Function* function : functions) {
    BindNames(*function);
    const absl::Status status =
        Verify(*function, [&](std::string_view name) { return names.contains(name); });
    if (!status.ok())
      return absl::InternalError(absl::StrCat("after a rewrite, ", status.message()));
  }
  return absl::OkStatus();
}

}  // namespace weft::ptx
