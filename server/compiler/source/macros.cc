#include "server/compiler/source/macros.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

Traits TraitsOfKeyword(std::string_view word) {
  if (word == "__global__") return kGlobal;
  if (IsAnyOf(word, {"__device__", "__managed__"})) return kOnDevice | kDeviceMemory;
  if (IsAnyOf(word, {"__constant__", "__shared__"})) return kOnDevice;
  if (word == "const") return kConst;
  if (IsAnyOf(word, {"constexpr", "consteval"})) return kConstexpr;
  if (IsAnyOf(word, {"struct", "class", "union", "enum", "typedef", "using", "concept"})) {
    return kType;
  }
  return 0;
}

Traits OwnTraits(std::span<const Token> definition) {
  Traits traits = 0;
  bool in_initializer = false;
  for (size_t at = 0; at < definition.size(); ++at) {
    const std::string_view word = definition[at].text;
    const std::string_view next = at + 1 < definition.size() ? definition[at + 1].text : "";
    // In `template <class T>`, `class` defines nothing.
    if (word != "class" || at == 0 || !IsAnyOf(definition[at - 1].text, {"<", ","})) {
      traits |= TraitsOfKeyword(word) & (in_initializer ? ~kConst : ~0);
    }
    in_initializer = word == "=" || (in_initializer && word != ";");
    if (IsAnyOf(word, {"{", "}", ";"})) traits |= kStatements;
    if (word == "#" && next == "#") traits |= kPastes;
    if ((word == ")" && next == "{") || (word == "template" && next != "<")) {
      traits |= kFunctionBody;
    }
  }
  return traits;
}

}  // namespace

std::span<const Token> DirectiveAt(std::span<const Token> tokens, size_t at) {
  const auto rest = tokens.subspan(at);
  return {rest.begin(), std::ranges::find(rest, Token::Kind::kDirectiveEnd, &Token::kind)};
}

Macros::Macros(std::span<const std::vector<Token>> files) {
  for (const std::vector<Token>& tokens : files) {
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (tokens[at].kind != Token::Kind::kDirective) continue;
      const std::span<const Token> directive = DirectiveAt(tokens, at);
      if (directive.size() < 2 || !directive[1].is_name()) continue;
      if (directive[0] == "undef") macros_.try_emplace(directive[1].text);
      if (directive[0] != "define") continue;
      Macro& macro = macros_[directive[1].text];
      macro.traits |= OwnTraits(macro.definitions.emplace_back(directive.subspan(2)));
    }
  }
  PropagateTraits();
}

// A macro gains each trait at most once, so the work is linear.
void Macros::PropagateTraits() {
  absl::flat_hash_map<const Macro*, std::vector<Macro*>> users;
  std::vector<const Macro*> changed;
  for (auto& [name, macro] : macros_) {
    changed.push_back(&macro);
    for (const std::span<const Token> definition : macro.definitions) {
      for (const Token& token : definition) {
        if (const Macro* used = Find(token.text)) users[used].push_back(&macro);
      }
    }
  }
  while (!changed.empty()) {
    const Macro* used = changed.back();
    changed.pop_back();
    for (Macro* user : users[used]) {
      if ((used->traits & ~user->traits) == 0) continue;
      user->traits |= used->traits;
      changed.push_back(user);
    }
  }
}

const Macros::Macro* Macros::Find(std::string_view name) const {
  const auto found = macros_.find(name);
  return found == macros_.end() ? nullptr : &found->second;
}

Traits Macros::TraitsOf(std::string_view word) const {
  const Macro* macro = Find(word);
  return TraitsOfKeyword(word) | (macro == nullptr ? 0 : macro->traits);
}

}  // namespace weft
