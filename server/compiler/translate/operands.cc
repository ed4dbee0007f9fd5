#include "server/compiler/translate/operands.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;

constexpr std::pair<std::string_view, std::string_view> kSpecialRegisters[] = {
    {"WARP_SZ", "kWarpLanes"},
    {"%laneid", "thread.lane()"},
    {"%warpid", "thread.number() / kWarpLanes"},
    {"%nwarpid", "64"},
    {"%smid", "0"},
    {"%nsmid", "1"},
    {"%lanemask_eq", "1U << thread.lane()"},
    {"%lanemask_lt", "~(~0U << thread.lane())"},
    {"%lanemask_le", "~(~1U << thread.lane())"},
    {"%lanemask_ge", "~0U << thread.lane()"},
    {"%lanemask_gt", "~1U << thread.lane()"},
    // A GPU's clock ticks about once a nanosecond.
    {"%clock", "thread.services->nanoseconds()"},
    {"%clock64", "thread.services->nanoseconds()"},
    {"%clock_hi", "thread.services->nanoseconds() >> 32"},
    {"%globaltimer", "thread.services->nanoseconds()"},
    {"%globaltimer_lo", "thread.services->nanoseconds()"},
    {"%globaltimer_hi", "thread.services->nanoseconds() >> 32"},
    {"%dynamic_smem_size", "thread.dynamic_shared_bytes"},
    {"%reserved_smem_offset_1", "64"},
    {"%envreg1", "thread.grid_workspace >> 32"},
    {"%envreg2", "thread.grid_workspace"}};

}  // namespace

const Operand& Operands::at(size_t position) {
  static const auto& kMissing = *new Operand{Kind::kUnknown};
  return position < instruction_->operands.size() ? instruction_->operands[position] : kMissing;
}

std::string Operands::Refuse() {
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      "the instruction ", instruction_->opcode, instruction_->modifiers.empty() ? "" : ".",
      absl::StrJoin(instruction_->modifiers, "."))));
  return "";
}

bool Operands::IsRegister(const Operand& operand, uint32_t bits) const {
  const Variable* variable = function_.VariableOf(operand);
  return variable != nullptr && variable->space == "reg" &&
         (bits == 0 || variable->type.bits == bits);
}

Operands::Register Operands::RegisterOf(const Operand& operand) {
  const Variable* variable = IsRegister(operand) ? function_.VariableOf(operand) : nullptr;
  const auto type = variable == nullptr ? std::nullopt : CppType::Holding(variable->type);
  if (!type || variable->vector_length != 1 || operand.text.contains('.')) return {Refuse(), kU32};
  if (operand.binding == Binding::kParameter) {
    const std::string name = absl::StrCat("p", operand.declaration);
    declarations_[name] = absl::Substitute("$0$1 $2 = Parameter<$0>(parameters, $3);", type->name,
                                           operand.declaration < function_.result_count ? "&" : "",
                                           name, operand.declaration);
    return {name, *type};
  }
  // What follows the declared name is a register's number.
  const std::string name =
      absl::StrCat("r", operand.declaration, "_", operand.text.substr(variable->name.size()));
  declarations_.try_emplace(name, absl::StrCat(type->name, " ", name, " = 0;"));
  return {name, *type};
}

std::string Operands::ReadSpecial(const Operand& operand) {
  const std::string_view name = WithoutComponent(operand.text);
  const std::string_view component = std::string_view(operand.text).substr(name.size());
  if (std::ranges::contains(std::array{"%tid", "%ntid", "%ctaid", "%nctaid"}, name) &&
      std::ranges::contains(std::array{".x", ".y", ".z"}, component)) {
    return absl::StrCat("thread.", name.substr(1), component);
  }
  uses_grid_workspace_ |= name.starts_with("%envreg");
  for (const auto& [known, value] : kSpecialRegisters) {
    if (known == operand.text) return std::string(value);
  }
  status_.Update(absl::InvalidArgumentError(absl::StrCat("code that reads ", operand.text)));
  return "";
}

std::string Operands::LocalAddress(const Operand& operand, const Variable& variable) {
  if (operand.binding == Binding::kParameter) {
    return function_.is_entry ? absl::StrCat("((char*)arguments + ",
                                             ArgumentOffset(function_, operand.declaration), ")")
                              : absl::StrCat("parameters[", operand.declaration, "]");
  }
  std::string name = absl::StrCat("m", operand.declaration);
  declarations_[name] =
      absl::Substitute("alignas($0) char $1[$2];",
                       std::clamp<uint64_t>(std::bit_ceil<uint64_t>(variable.alignment), 16, 4096),
                       name, std::max<uint64_t>(variable.bytes(), 1));
  return name;
}

Symbol Operands::SymbolOf(const Operand& operand) {
  const Variable* variable = function_.VariableOf(operand);
  if (!operand.has_name() || IsRegister(operand) ||
      (variable == nullptr && operand.binding != Binding::kModule)) {
    return {Refuse()};
  }
  if (variable != nullptr && (variable->space == "param" || variable->space == "local")) {
    return {LocalAddress(operand, *variable)};
  }
  absl::StatusOr<Symbol> symbol =
      variable == nullptr ? symbols_.Use(operand.text) : symbols_.Use(*variable, &function_);
  status_.Update(symbol.status());
  return std::move(symbol).value_or(Symbol());
}

std::string Operands::Read(const Operand& operand, const CppType& type) {
  if (operand.kind == Kind::kNumber) {
    const std::optional<std::string> number = NumberAs(operand.text, type);
    return number ? *number : Refuse();
  }
  if (operand.kind != Kind::kName) return Refuse();
  if (operand.binding == Binding::kSpecial) {
    return absl::StrCat("As<", type.name, ">(", ReadSpecial(operand), ")");
  }
  if (!IsRegister(operand)) {
    const Symbol symbol = SymbolOf(operand);
    if (type.bits != 64 && !symbol.is_shared) return Refuse();
    return absl::Substitute("As<$0>(U64($1) + $2)", type.name, symbol.address, operand.offset);
  }
  auto [text, held] = RegisterOf(operand);
  if (operand.is_negated) text.insert(0, "!");
  if (operand.offset != 0) text = absl::Substitute("$0($1 + $2)", held.name, text, operand.offset);
  return Reinterpret(text, held, type);
}

std::string Operands::Write(const Operand& operand, const CppType& type, std::string_view value) {
  if (operand.kind != Kind::kName) return Refuse();
  if (operand.text == "_") return absl::StrCat("(void)(", value, "); ");
  const auto [name, held] = RegisterOf(operand);
  return absl::StrCat(name, " = ", Reinterpret(value, type, held), "; ");
}

std::string Operands::Pointer(const Operand& operand, bool is_shared) {
  if (operand.kind != Kind::kAddress || !operand.items.empty()) return Refuse();
  std::string base = "0";
  if (IsRegister(operand)) {
    if (!is_shared && !IsRegister(operand, 64)) return Refuse();
    base = RegisterOf(operand).name;
  } else if (operand.has_name()) {
    const Symbol symbol = SymbolOf(operand);
    base = symbol.address;
    is_shared = symbol.is_shared;
  }
  // The sum of a shared address and its offset may wrap around.
  return absl::Substitute(is_shared ? "((char*)thread.shared + U32($0 + $1))" : "((char*)$0 + $1)",
                          base, operand.offset);
}

std::string Operands::PointerTo(const Operand& operand) {
  return IsRegister(operand) ? "(char*)&" + RegisterOf(operand).name : SymbolOf(operand).address;
}

std::string Operands::Declarations() const {
  std::string text;
  for (const auto& [name, declaration] : declarations_) absl::StrAppend(&text, declaration, "\n");
  return text;
}

}  // namespace weft::ptx
