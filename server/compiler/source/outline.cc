#include "server/compiler/source/outline.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Kind = Declaration::Kind;
using Tokens = std::span<const Token>;

// Looking no further ahead than this keeps the work linear.
constexpr size_t kLookahead = 1024;

class VariableFinder {
 public:
  explicit VariableFinder(const ParsedSource& source) : macros_(source.macros) {
    for (const Declaration& declaration : source.declarations) {
      if (declaration.has_body) defined_.insert(declaration.names.begin(), declaration.names.end());
    }
  }

  // `static` makes such a variable only inside braces.
  bool HasMutableVariable(Tokens tokens, bool in_braces) const {
    for (size_t at = 0; at < tokens.size(); ++at) {
      in_braces |= tokens[at] == "{";
      const bool is_tested = at > 0 && tokens[at - 1].kind == Token::Kind::kDirective;
      if (((macros_.TraitsOf(tokens[at].text) & kDeviceMemory) != 0 && !is_tested) ||
          (in_braces && tokens[at] == "static")) {
        if (DeclaresMutableVariable(tokens, at)) return true;
      }
    }
    return false;
  }

 private:
  // Whether the declaration with a specifier at `specifier` is of a variable that can change.
  bool DeclaresMutableVariable(Tokens all, size_t specifier) const {
    size_t start = specifier;
    while (start > 0 && specifier - start < 4 && all[start - 1].is_name()) --start;
    const Tokens tokens = all.subspan(start, std::min(kLookahead, all.size() - start));
    bool is_const = false;
    int template_depth = 0;
    for (size_t at = 0; at < tokens.size(); ++at) {
      const std::string_view word = tokens[at].text;
      if (tokens[at].kind == Token::Kind::kDirectiveEnd ||
          IsAnyOf(word, {"operator", "__shared__", "constexpr"})) {
        return false;
      }
      // What a template's arguments say is not said of the variable.
      template_depth = std::max(0, template_depth + (word == "<") - (word == ">"));
      if (template_depth > 0 && word != ";") continue;
      if (IsAnyOf(word, {"const", "__constant__", "*"})) is_const = word != "*";
      if (IsAnyOf(word, {";", "=", "[", "{"})) return !is_const;
      if (at + 1 == tokens.size()) break;
      if (word == "(") return !is_const && HasInitializerAt(tokens, at);
      // The arguments of a macro are no function's parameters.
      const Macros::Macro* macro = macros_.Find(word);
      const bool is_specifier =
          macro != nullptr ? (macro->traits & kStatements) == 0 : IsAttribute(word);
      if (is_specifier && tokens[at + 1] == "(") at = SkipParentheses(tokens, at + 1) - 1;
    }
    return false;
  }

  // Whether the parenthesis at `open` belongs to a variable, as in `int level(kStart);`.
  bool HasInitializerAt(Tokens tokens, size_t open) const {
    const Token& first = tokens[open + 1];
    if (StartsExpression(first) || first == "*" || first == "&") return true;
    const size_t end = SkipParentheses(tokens, open);
    return open > 0 && first.is_name() && !IsTypeKeyword(first.text) && end < tokens.size() &&
           IsAnyOf(tokens[end].text, {";", ","}) && !defined_.contains(tokens[open - 1].text) &&
           macros_.Find(tokens[open - 1].text) == nullptr;
  }

  const Macros& macros_;
  absl::flat_hash_set<std::string_view> defined_;  // The functions that have a body.
};

void FindVariables(const ParsedSource& source, Outline& outline) {
  const VariableFinder finder(source);
  for (const auto& [name, macro] : source.macros.all()) {
    for (const Tokens definition : macro.definitions) {
      outline.has_mutable_variables |= finder.HasMutableVariable(definition, /*in_braces=*/true);
    }
  }
  for (const Declaration& declaration : source.declarations) {
    if (declaration.parent || declaration.kind == Kind::kHostVariable) continue;
    (declaration.kind == Kind::kHostFunction ? outline.has_host_statics
                                             : outline.has_mutable_variables) |=
        finder.HasMutableVariable(declaration.tokens, /*in_braces=*/false);
  }
}

void AddMacros(const ParsedSource& source, std::span<const size_t> identities, Outline& outline) {
  for (size_t file = 0; file < source.files.size(); ++file) {
    const Tokens tokens = source.files[file];
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      outline.knows_its_location |= RevealsLocation(tokens[at].text);
      if (tokens[at].kind == Token::Kind::kDirective && tokens[at] == "define") {
        outline.names.emplace(tokens[at + 1].text, identities[file]);
      }
    }
  }
  for (const auto& [name, macro] : source.macros.all()) {
    if ((macro.traits & kGlobal) == 0) continue;
    outline.pastes_kernel_names |= (macro.traits & kPastes) != 0;
    for (const Tokens definition : macro.definitions) {
      for (const Token& token : definition) outline.macro_made_names.emplace(token.text);
    }
  }
}

void AddDeclaration(const Declaration& declaration, size_t identity, Outline& outline) {
  const auto declare = [&](std::string_view name) { outline.names.emplace(name, identity); };
  if (declaration.kind == Kind::kKernel) {
    if (declaration.has_body) {
      outline.kernels.insert(absl::StrCat(declaration.scope, declaration.names[0]));
    }
    return;
  }
  if (declaration.kind == Kind::kUsingNamespace) return;
  std::ranges::for_each(declaration.names, declare);
  for (const std::string_view name : declaration.macro_arguments) {
    declare(name);
    outline.macro_made_names.emplace(name);
  }
  if (!declaration.is_operator) return;
  // Code that uses an operator on a vector type names nothing but the type.
  for (const std::string_view name : declaration.signature) {
    if (!IsAnyOf(name.substr(name.size() - 1), {"2", "3", "4"})) continue;
    declare(name);
    declare(absl::StrCat("make_", name));
  }
}

}  // namespace

bool RevealsLocation(std::string_view name) {
  return IsAnyOf(name, {"assert", "__trap", "__LINE__", "__FILE__"});
}

size_t IdentityOf(Tokens file) {
  size_t hash = 0;
  for (const Token& token : file) {
    if (token.kind != Token::Kind::kHeaderName) hash = absl::HashOf(hash, token.text);
  }
  return hash;
}

Outline OutlineOf(std::span<const std::string> files) {
  const ParsedSource source(files);
  std::vector<size_t> identities;
  std::ranges::transform(source.files, std::back_inserter(identities), IdentityOf);
  Outline outline = {.unclosed_brace = source.unclosed_brace};
  FindVariables(source, outline);
  AddMacros(source, identities, outline);
  for (const auto& [name, file] : source.namespaces) outline.names.emplace(name, identities[file]);
  for (const Declaration& declaration : source.declarations) {
    if (!declaration.parent) AddDeclaration(declaration, identities[declaration.file], outline);
  }
  return outline;
}

}  // namespace weft
