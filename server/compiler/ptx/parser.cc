#include "server/compiler/ptx/parser.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/compiler/ptx/lexer.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;

constexpr int kMaxOperandDepth = 3;

bool IsAnyOf(std::string_view token, std::initializer_list<std::string_view> tokens) {
  return std::ranges::contains(tokens, token);
}

bool IsLinkage(std::string_view token) {
  return IsAnyOf(token, {".extern", ".visible", ".weak", ".common"});
}

bool IsSpace(std::string_view token) {
  return IsAnyOf(token, {".reg", ".param", ".shared", ".local", ".const", ".global"});
}

bool IsNumber(std::string_view token) { return !token.empty() && absl::ascii_isdigit(token[0]); }

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Module ReadModule() {
    Module module;
    while (!lexer_.next().empty()) ReadDefinition(module.definitions);
    return module;
  }

  // Reads up to the brace that closes the body, and returns whether there is one.
  bool ReadBody(std::vector<Statement>& body) {
    for (int depth = 0; !lexer_.next().empty();) {
      if (lexer_.Take("{")) {
        ++depth;
        body.emplace_back(OpenScope{});
      } else if (lexer_.Take("}")) {
        if (depth-- == 0) return true;
        body.emplace_back(CloseScope{});
      } else if (lexer_.next().starts_with('.')) {
        ReadDeclaration(body);
      } else if (!lexer_.Take(";")) {
        ReadLabelOrInstruction(body);
      }
    }
    return false;
  }

 private:
  void ReadDefinition(std::vector<Definition>& definitions) {
    if (lexer_.Take(";")) return;
    const Lexer start = lexer_;
    const std::string_view linkage = IsLinkage(lexer_.next()) ? lexer_.Take() : "";
    if (IsAnyOf(lexer_.next(), {".entry", ".func"})) {
      Function function = {.linkage = std::string(linkage), .is_entry = lexer_.Take() == ".entry"};
      if (ReadFunction(function)) {
        BindNames(function);
        definitions.emplace_back(std::move(function));
      } else {
        definitions.emplace_back(SkipUnknown(start.position(), /*ends_at_brace=*/true));
      }
      return;
    }
    lexer_ = start;
    ReadDeclaration(definitions);
  }

  bool ReadFunction(Function& function) {
    if (!function.is_entry && lexer_.Take("(") && !ReadParameters(function.parameters))
      return false;
    function.result_count = function.parameters.size();
    if (!IsIdentifier(lexer_.next())) return false;
    function.name = lexer_.Take();
    if (lexer_.Take("(") && !ReadParameters(function.parameters)) return false;
    while (lexer_.next().size() > 1 && lexer_.next().starts_with('.') && !StartsDefinition()) {
      const size_t begin = lexer_.position();
      Directive& directive = function.directives.emplace_back(std::string(lexer_.Take().substr(1)));
      while (IsNumber(lexer_.next()) || lexer_.next().starts_with('"')) {
        directive.arguments.emplace_back(lexer_.Take());
        lexer_.Take(",");
      }
      if (directive.name == "pragma") lexer_.Take(";");
      directive.text = lexer_.Since(begin);
    }
    function.has_body = lexer_.Take("{");
    if (function.has_body) return ReadBody(function.body);
    return lexer_.Take(";") || StartsDefinition();
  }

  bool StartsDefinition() const {
    return IsLinkage(lexer_.next()) || IsSpace(lexer_.next()) ||
           IsAnyOf(lexer_.next(), {".entry", ".func"});
  }

  bool ReadParameters(std::vector<Variable>& parameters) {
    if (lexer_.Take(")")) return true;
    do {
      Variable& parameter = parameters.emplace_back();
      if (!ReadQualifiers(parameter) || !ReadDeclarator(parameter)) return false;
    } while (lexer_.Take(","));
    return lexer_.Take(")");
  }

  // Appends variables or a directive, to a body or to a module.
  template <typename Item>
  void ReadDeclaration(std::vector<Item>& items) {
    const size_t begin = lexer_.position();
    if (!IsLinkage(lexer_.next()) && !IsSpace(lexer_.next())) {
      items.emplace_back(ReadDirective());
      return;
    }
    Variable common = {.linkage = std::string(IsLinkage(lexer_.next()) ? lexer_.Take() : ""),
                       .begin = begin};
    std::vector<Variable> variables;
    bool is_valid = ReadQualifiers(common);
    while (is_valid && (variables.empty() || lexer_.Take(","))) {
      is_valid = ReadDeclarator(variables.emplace_back(common));
    }
    if (!is_valid || !lexer_.Take(";")) {
      items.emplace_back(SkipUnknown(begin, /*ends_at_brace=*/false));
      return;
    }
    for (Variable& variable : variables) {
      variable.end = lexer_.taken_end();
      items.emplace_back(std::move(variable));
    }
  }

  bool ReadQualifiers(Variable& variable) {
    constexpr size_t kMaxQualifierBytes = 256;
    if (!IsSpace(lexer_.next())) return false;
    variable.space = lexer_.Take().substr(1);
    bool has_type = false;
    bool is_pointer = false;  // The alignment that follows .ptr is that of what it points at.
    while (lexer_.next().starts_with('.') && variable.qualifiers.size() < kMaxQualifierBytes) {
      const std::string_view word = lexer_.Take().substr(1);
      absl::StrAppend(&variable.qualifiers, " .", word);
      is_pointer |= word == "ptr";
      if (const std::optional<Type> type = Type::Named(word)) {
        variable.type = *type;
        has_type = true;
      } else if (IsAnyOf(word, {"v2", "v4", "v8"})) {
        variable.vector_length = word[1] - '0';
      } else if (word == "align") {
        const std::optional<uint64_t> alignment = TakeInteger();
        if (!alignment) return false;
        absl::StrAppend(&variable.qualifiers, " ", *alignment);
        if (!is_pointer) variable.alignment = std::min<uint64_t>(*alignment, UINT32_MAX);
      } else if (word == "attribute") {
        if (!lexer_.Take("(") || !lexer_.Take(".managed") || !lexer_.Take(")")) return false;
        variable.qualifiers += "(.managed)";
      }
    }
    return has_type;
  }

  bool ReadDeclarator(Variable& variable) {
    if (!IsIdentifier(lexer_.next())) return false;
    variable.name = lexer_.Take();
    if (lexer_.Take("<")) {
      variable.register_count = std::min<uint64_t>(TakeInteger().value_or(0), UINT32_MAX);
      return lexer_.Take(">") && variable.register_count != 0;
    }
    while (lexer_.Take("[")) {
      variable.extents.push_back(TakeInteger().value_or(0));
      if (!lexer_.Take("]")) return false;
    }
    if (!lexer_.Take("=")) return true;
    for (int depth = 0;
         !IsAnyOf(lexer_.next(), {"", ";"}) && (depth > 0 || lexer_.next() != ",");) {
      const std::string_view token = variable.initializer.emplace_back(lexer_.Take());
      depth += IsAnyOf(token, {"{", "("}) - IsAnyOf(token, {"}", ")"});
    }
    return !variable.initializer.empty();
  }

  std::optional<uint64_t> TakeInteger() {
    const std::optional<uint64_t> value = IntegerIn(lexer_.next());
    if (value) lexer_.Take();
    return value;
  }

  Directive ReadDirective() {
    const size_t begin = lexer_.position();
    const std::string_view word = lexer_.next();
    const bool ends_with_line = IsAnyOf(word, {".file", ".loc"});
    const bool ends_with_list = IsAnyOf(word, {".version", ".target", ".address_size"});
    if (!ends_with_line && !ends_with_list && !IsAnyOf(word, {".pragma", ".branchtargets"})) {
      if (word == "}") lexer_.Take();  // It closes nothing.
      Directive unknown = SkipUnknown(begin, /*ends_at_brace=*/word == ".section");
      if (word == ".section") unknown.name = "section";
      return unknown;
    }
    Directive directive = {std::string(lexer_.Take().substr(1))};
    if (ends_with_line) {
      while (!lexer_.next().empty() && !lexer_.next_starts_line()) lexer_.Take();
    } else {
      do {
        directive.arguments.emplace_back(lexer_.Take());
      } while (lexer_.Take(","));
      if (!ends_with_list && !lexer_.Take(";")) return SkipUnknown(begin, /*ends_at_brace=*/false);
    }
    directive.text = lexer_.Since(begin);
    return directive;
  }

  // Takes the rest of the statement that starts at `begin`.
  Directive SkipUnknown(size_t begin, bool ends_at_brace) {
    for (int depth = 0; !lexer_.next().empty() && (depth > 0 || lexer_.next() != "}");) {
      const std::string_view token = lexer_.Take();
      depth += (token == "{") - (token == "}");
      if (depth == 0 && (token == ";" || (ends_at_brace && token == "}"))) break;
    }
    return {.text = std::string(lexer_.Since(begin))};
  }

  void ReadLabelOrInstruction(std::vector<Statement>& body) {
    const size_t begin = lexer_.position();
    Instruction instruction;
    if (lexer_.Take("@")) {
      const bool is_negated = lexer_.Take("!");
      if (IsIdentifier(lexer_.next())) {
        instruction.guard = {.text = std::string(lexer_.Take()), .is_negated = is_negated};
      }
    }
    if (!IsIdentifier(lexer_.next())) {
      body.emplace_back(SkipUnknown(begin, /*ends_at_brace=*/false));
      return;
    }
    const size_t word_begin = lexer_.position();
    const std::string_view word = lexer_.Take();
    if (!instruction.guard && lexer_.Take(":")) {
      body.emplace_back(Label{std::string(word)});
      return;
    }
    instruction.modifiers = absl::StrSplit(word, '.');
    instruction.opcode = std::move(instruction.modifiers.front());
    instruction.modifiers.erase(instruction.modifiers.begin());
    instruction.opcode_end = word_begin + instruction.opcode.size();
    while (lexer_.next().size() > 1 && lexer_.next().starts_with('.')) {
      instruction.modifiers.emplace_back(
          lexer_.Take().substr(1));  // Spaces may stand between them.
    }
    if (lexer_.next() != ";") {
      do {
        instruction.operands.push_back(ReadWholeOperand());
      } while (lexer_.Take(","));
    }
    if (lexer_.Take(";")) {
      body.emplace_back(std::move(instruction));
    } else {
      body.emplace_back(SkipUnknown(begin, /*ends_at_brace=*/false));
    }
  }

  Operand ReadWholeOperand() {
    const Lexer start = lexer_;
    Operand operand;
    if (ReadOperand(operand, 0)) {
      if (lexer_.Take("|")) {
        operand = {.kind = Kind::kPair, .items = {std::move(operand), {}}};
        if (!ReadOperand(operand.items[1], 0)) operand.kind = Kind::kUnknown;
      }
      if (operand.kind != Kind::kUnknown && IsAnyOf(lexer_.next(), {",", ";"})) return operand;
    }
    lexer_ = start;
    for (int depth = 0; !IsAnyOf(lexer_.next(), {"", ";"}) &&
                        (depth > 0 || !IsAnyOf(lexer_.next(), {",", "}"}));) {
      const std::string_view token = lexer_.Take();
      depth += IsAnyOf(token, {"{", "(", "["}) - IsAnyOf(token, {"}", ")", "]"});
    }
    return {.kind = Kind::kUnknown, .text = std::string(lexer_.Since(start.position()))};
  }

  bool ReadOperand(Operand& operand, int depth) {
    if (depth == kMaxOperandDepth) return false;
    if (lexer_.Take("{")) return ReadItems(operand, Kind::kVector, "}", depth);
    if (lexer_.Take("(")) return ReadItems(operand, Kind::kList, ")", depth);
    if (lexer_.Take("[")) {
      operand.kind = Kind::kAddress;
      if (const std::optional<uint64_t> address = TakeInteger()) {
        operand.offset = static_cast<int64_t>(*address);
      } else if (!ReadNameAndOffset(operand)) {
        return false;
      }
      return lexer_.Take(",") ? ReadItems(operand, Kind::kAddress, "]", depth) : lexer_.Take("]");
    }
    const bool is_negative = lexer_.Take("-");
    if (IsNumber(lexer_.next())) {
      operand = {Kind::kNumber, absl::StrCat(is_negative ? "-" : "", lexer_.Take())};
      return true;
    }
    operand.is_negated = lexer_.Take("!");
    return !is_negative && ReadNameAndOffset(operand);
  }

  bool ReadItems(Operand& operand, Kind kind, std::string_view closing, int depth) {
    operand.kind = kind;
    if (lexer_.Take(closing)) return kind == Kind::kList;
    do {
      if (!ReadOperand(operand.items.emplace_back(), depth + 1)) return false;
    } while (lexer_.Take(","));
    return lexer_.Take(closing);
  }

  bool ReadNameAndOffset(Operand& operand) {
    if (!IsIdentifier(lexer_.next())) return false;
    operand.text = lexer_.Take();
    const bool has_plus = lexer_.Take("+");
    const bool has_minus = lexer_.Take("-");
    if (!has_plus && !has_minus) return true;
    const std::optional<uint64_t> offset = TakeInteger();
    operand.offset = static_cast<int64_t>(has_minus ? 0 - offset.value_or(0) : offset.value_or(0));
    return offset.has_value();
  }

  Lexer lexer_;
};

}  // namespace

Module Parse(std::string_view text) { return Parser(text).ReadModule(); }

std::vector<Statement> ParseStatements(std::string_view text) {
  std::vector<Statement> statements;
  Parser(text).ReadBody(statements);
  return statements;
}

}  // namespace weft::ptx
