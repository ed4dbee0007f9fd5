#include "server/compiler/ptx/printer.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::ptx {
namespace {

std::string Join(std::span<const Operand> operands, std::string_view separator = ", ") {
  return absl::StrJoin(operands, separator,
                       [](std::string* text, const Operand& operand) { *text += Print(operand); });
}

std::string Declarator(const Variable& variable) {
  std::string text = absl::StrCat(variable.linkage, variable.linkage.empty() ? "." : " .",
                                  variable.space, variable.qualifiers, " ", variable.name);
  if (variable.register_count != 0) absl::StrAppend(&text, "<", variable.register_count, ">");
  for (const uint64_t extent : variable.extents) {
    absl::StrAppend(&text, "[", extent == 0 ? "" : absl::StrCat(extent), "]");
  }
  if (variable.initializer.empty()) return text;
  return absl::StrCat(text, " = ", absl::StrJoin(variable.initializer, ""));
}

std::string Parameters(std::span<const Variable> parameters) {
  const auto append = [](std::string* text, const Variable& one) { *text += Declarator(one); };
  return absl::StrCat("(", absl::StrJoin(parameters, ", ", append), ")");
}

std::string Line(const Instruction& instruction) {
  std::string text = instruction.guard ? absl::StrCat("@", Print(*instruction.guard), " ") : "";
  text += instruction.opcode;
  for (const std::string& modifier : instruction.modifiers) absl::StrAppend(&text, ".", modifier);
  absl::StrAppend(&text, instruction.operands.empty() ? "" : " ", Join(instruction.operands),
                  ";\n");
  return text;
}

std::string Line(const Variable& variable) { return Declarator(variable) + ";\n"; }
std::string Line(const Directive& directive) { return directive.text + "\n"; }
std::string Line(const Label& label) { return label.name + ":\n"; }
std::string Line(OpenScope) { return "{\n"; }
std::string Line(CloseScope) { return "}\n"; }

std::string Line(const Function& function) {
  const std::span<const Variable> all = function.parameters;
  std::string text = absl::StrCat(function.linkage, function.linkage.empty() ? "" : " ",
                                  function.is_entry ? ".entry " : ".func ");
  if (function.result_count != 0)
    absl::StrAppend(&text, Parameters(all.first(function.result_count)), " ");
  absl::StrAppend(&text, function.name, Parameters(all.subspan(function.result_count)), "\n");
  for (const Directive& directive : function.directives) text += Line(directive);
  return function.has_body ? absl::StrCat(text, "{\n", Print(function.body), "}\n") : text + ";\n";
}

}  // namespace

std::string Print(const Operand& operand) {
  using enum Operand::Kind;
  if (operand.kind == kVector) return absl::StrCat("{", Join(operand.items), "}");
  if (operand.kind == kList) return absl::StrCat("(", Join(operand.items), ")");
  if (operand.kind == kPair) return Join(operand.items, "|");
  std::string text = absl::StrCat(operand.is_negated ? "!" : "", operand.text);
  if (operand.kind == kAddress && text.empty()) {
    absl::StrAppend(&text, static_cast<uint64_t>(operand.offset));
  } else if (operand.offset != 0) {
    absl::StrAppend(&text, "+", operand.offset);
  }
  if (operand.kind != kAddress) return text;
  return absl::StrCat("[", text, operand.items.empty() ? "" : ", ", Join(operand.items), "]");
}

std::string Print(std::span<const Statement> statements) {
  std::string text;
  for (const Statement& statement : statements) {
    text += std::visit([](const auto& one) { return Line(one); }, statement);
  }
  return text;
}

std::string Print(const Definition& definition) {
  return std::visit([](const auto& one) { return Line(one); }, definition);
}

std::string Print(const Module& module) {
  std::string text;
  for (const Definition& definition : module.definitions) text += Print(definition);
  return text;
}

}  // namespace weft::ptx
