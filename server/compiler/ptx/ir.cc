#include "server/compiler/ptx/ir.h"

#include <algorithm>
#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace weft::ptx {
namespace {

template <typename AnyOperand, typename Visit>
void VisitWithItems(AnyOperand& operand, const Visit& visit) {
  visit(operand);
  for (AnyOperand& item : operand.items) VisitWithItems(item, visit);
}

void VisitOperands(auto& instruction, const auto& visit) {
  if (instruction.guard) visit(*instruction.guard);
  for (auto& operand : instruction.operands) VisitWithItems(operand, visit);
}

void VisitInstructions(auto& body, const auto& visit) {
  for (auto& statement : body) {
    if (auto* instruction = std::get_if<Instruction>(&statement)) visit(*instruction);
  }
}

}  // namespace

std::optional<Type> Type::Named(std::string_view name) {
  if (name == "pred") return Type{Kind::kPredicate, 1};
  if (name == "texref" || name == "samplerref" || name == "surfref") return Type{Kind::kOpaque, 64};
  constexpr std::pair<std::string_view, Kind> kPrefixes[] = {{"bf", Kind::kFloat},
                                                             {"f", Kind::kFloat},
                                                             {"b", Kind::kBits},
                                                             {"u", Kind::kUnsigned},
                                                             {"s", Kind::kSigned}};
  const uint32_t count = absl::ConsumeSuffix(&name, "x2") ? 2 : 1;
  for (const auto& [prefix, kind] : kPrefixes) {
    uint32_t bits = 0;
    if (name.starts_with(prefix) && absl::SimpleAtoi(name.substr(prefix.size()), &bits) &&
        bits >= 8 && bits <= 128 && std::has_single_bit(bits)) {
      return Type{kind, bits * count};
    }
  }
  return std::nullopt;
}

bool Instruction::Has(std::string_view modifier) const {
  return std::ranges::contains(modifiers, modifier);
}

std::optional<Type> Instruction::type() const {
  return modifiers.empty() ? std::nullopt : Type::Named(modifiers.back());
}

void Instruction::ForEachOperand(absl::FunctionRef<void(Operand&)> visit) {
  VisitOperands(*this, visit);
}

void Instruction::ForEachOperand(absl::FunctionRef<void(const Operand&)> visit) const {
  VisitOperands(*this, visit);
}

uint64_t Variable::bytes() const {
  uint64_t total = uint64_t{type.bits} / 8 * vector_length;
  if (!initializer.empty() && std::ranges::contains(extents, 0U)) {
    return type.bits / 8 * (std::ranges::count(initializer, ",") + 1);
  }
  for (const uint64_t extent : extents) total *= extent;
  return total;
}

const Directive* Function::Find(std::string_view directive) const {
  const auto found = std::ranges::find(directives, directive, &Directive::name);
  return found == directives.end() ? nullptr : &*found;
}

const Variable* Function::VariableOf(const Operand& operand) const {
  if (!operand.has_name()) return nullptr;
  if (operand.binding == Binding::kParameter) return &parameters[operand.declaration];
  if (operand.binding == Binding::kLocal) return &std::get<Variable>(body[operand.declaration]);
  return nullptr;
}

void Function::ForEachInstruction(absl::FunctionRef<void(Instruction&)> visit) {
  VisitInstructions(body, visit);
}

void Function::ForEachInstruction(absl::FunctionRef<void(const Instruction&)> visit) const {
  VisitInstructions(body, visit);
}

std::string_view NameOf(const Definition& definition) {
  if (const auto* function = std::get_if<Function>(&definition)) return function->name;
  if (const auto* variable = std::get_if<Variable>(&definition)) return variable->name;
  return "";
}

const Directive* Module::Find(std::string_view directive) const {
  for (const Definition& definition : definitions) {
    const auto* found = std::get_if<Directive>(&definition);
    if (found != nullptr && found->name == directive) return found;
  }
  return nullptr;
}

}  // namespace weft::ptx
