#include "server/compiler/source/device_code.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Kind = Declaration::Kind;
using Tokens = std::span<const Token>;
using Words = absl::flat_hash_set<std::string_view>;

// Calls `visit` with each stretch of the tokens that is in no directive.
void ForEachStretch(Tokens tokens, absl::FunctionRef<void(Tokens)> visit) {
  while (!tokens.empty()) {
    const size_t length =
        std::ranges::find(tokens, Token::Kind::kDirective, &Token::kind) - tokens.begin();
    if (length > 0) visit(tokens.first(length));
    if (length == tokens.size()) return;
    const size_t end = length + DirectiveAt(tokens, length).size() + 1;
    tokens = tokens.subspan(std::min(end, tokens.size()));
  }
}

void Erase(Tokens tokens, std::string_view replacement, TokenEditor& editor) {
  ForEachStretch(tokens, [&](Tokens stretch) {
    editor.Replace(stretch.front(), stretch.back(), std::exchange(replacement, ""));
  });
}

// Finds the declarations that some names lead to.
class Reach {
 public:
  Reach(std::span<const ParsedSource* const> modules, bool with_host_code)
      : modules_(modules), with_host_code_(with_host_code) {
    for (const ParsedSource* module : modules) Survey(*module);
    for (const ParsedSource* module : modules) {
      for (const Declaration& declaration : module->declarations) {
        if (declaration.parent) {
          if (!MayKeep(declaration)) {
            host_parts_[&module->declarations[*declaration.parent]].push_back(&declaration);
          }
        } else if (MayKeep(declaration)) {
          Register(declaration);
        }
      }
    }
    // The compiler calls these by itself, for a loop over a range or a structured binding.
    for (const std::string_view name : {"begin", "end", "get"}) Trigger(name);
  }

  void From(const absl::btree_set<std::string>& roots) {
    for (const std::string& name : roots) Mention(name);
    while (!unread_.empty()) {
      const Tokens tokens = unread_.back();
      unread_.pop_back();
      ForEachStretch(tokens, [&](Tokens stretch) { Read(stretch); });
    }
  }

  bool Keeps(const Declaration& declaration) const { return kept_.contains(&declaration); }
  const Names& names() const { return names_; }

  // The members of a class that are host code, and the host's variables that follow it.
  std::span<const Declaration* const> HostPartsOf(const Declaration& declaration) const {
    const auto found = host_parts_.find(&declaration);
    return found == host_parts_.end() ? std::span<const Declaration* const>() : found->second;
  }

  bool MayKeep(const Declaration& declaration) const {
    if (with_host_code_) return true;
    if (declaration.kind == Kind::kUsingNamespace) {
      const std::string_view name = NamespaceIn(declaration);
      return own_types_.contains(name) || IsAnyOf(name, {"std", "cub", "cuda", "thrust", "nvcuda",
                                                         "cooperative_groups", "weft"});
    }
    // Such as std::hash<Key>, whose template a device lacks.
    if (declaration.is_specialisation && declaration.is_in_std) return false;
    return !IsAnyKind(declaration, {Kind::kHostFunction, Kind::kHostVariable});
  }

 private:
  static std::string_view NamespaceIn(const Declaration& directive) {
    const Tokens name = directive.tokens.subspan(2);
    return name[name[0] == "::" ? 1 : 0].text;
  }

  void Survey(const ParsedSource& module) {
    for (const auto& [name, file] : module.namespaces) own_types_.insert(name);
    for (const Declaration& declaration : module.declarations) {
      if (declaration.kind == Kind::kTypeOrData && !declaration.parent) {
        own_types_.insert(declaration.names.begin(), declaration.names.end());
      }
    }
  }

  void Register(const Declaration& declaration) {
    if (declaration.kind == Kind::kUsingNamespace && NamespaceIn(declaration) == "std") {
      kept_.insert(&declaration);
      names_.emplace(kUsingNamespaceStd);
      return;
    }
    if (IsAnyKind(declaration, {Kind::kUnknown, Kind::kUsingNamespace}) ||
        declaration.is_operator) {
      return Keep(declaration);
    }
    candidates_.push_back(&declaration);
    for (const std::string_view name : declaration.names) triggers_[name].push_back(&declaration);
    // A library's template can find a function or a specialisation by the types that it takes.
    if (declaration.kind != Kind::kDeviceFunction && !declaration.is_specialisation) return;
    for (const std::string_view name : declaration.signature) {
      if (own_types_.contains(name)) triggers_[name].push_back(&declaration);
    }
  }

  static bool IsAnyKind(const Declaration& declaration, std::initializer_list<Kind> kinds) {
    return std::ranges::contains(kinds, declaration.kind);
  }

  void Keep(const Declaration& declaration) {
    if (!kept_.insert(&declaration).second) return;
    const Token* next = declaration.tokens.data();
    for (const Declaration* part : HostPartsOf(declaration)) {
      unread_.emplace_back(next, part->tokens.data());
      next = part->tokens.data() + part->tokens.size();
    }
    unread_.emplace_back(next, declaration.tokens.data() + declaration.tokens.size());
  }

  void Trigger(std::string_view name) {
    const auto found = triggers_.find(name);
    if (found == triggers_.end()) return;
    for (const Declaration* declaration : found->second) Keep(*declaration);
  }

  void Mention(std::string_view name) {
    if (!names_.emplace(name).second) return;
    Trigger(name);
    for (const ParsedSource* module : modules_) {
      const Macros::Macro* macro = module->macros.Find(name);
      if (macro == nullptr) continue;
      unread_.insert(unread_.end(), macro->definitions.begin(), macro->definitions.end());
      // Pasted tokens may name anything.
      if ((macro->traits & kPastes) == 0) continue;
      for (const Declaration* declaration : std::exchange(candidates_, {})) Keep(*declaration);
    }
  }

  void Read(Tokens tokens) {
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (!tokens[at].is_name()) continue;
      Mention(tokens[at].text);
      if (const std::string name = StdNameAt(tokens, at); !name.empty()) names_.insert(name);
    }
  }

  const std::span<const ParsedSource* const> modules_;
  const bool with_host_code_;
  Words own_types_;  // With the namespaces, constants and variables.
  absl::flat_hash_map<const Declaration*, std::vector<const Declaration*>> host_parts_;
  absl::flat_hash_map<std::string_view, std::vector<const Declaration*>> triggers_;
  std::vector<const Declaration*> candidates_;

  absl::flat_hash_set<const Declaration*> kept_;
  std::vector<Tokens> unread_;
  Names names_;
};

// A class that loses a constructor must not become an aggregate or gain a default constructor, or
// device code that calls the lost one would compile and mean something else.
std::string StandInFor(const Declaration& part, size_t number) {
  if (!part.is_constructor || std::ranges::contains(part.tokens, "~", &Token::text)) return "";
  return absl::StrCat("__device__ ", part.names[0], "(::weft::HostOnly<", number, ">&);");
}

std::vector<std::string> CutDown(const ParsedSource& module, const Reach& reach) {
  std::vector<TokenEditor> editors(module.texts.begin(), module.texts.end());
  for (const Declaration& declaration : module.declarations) {
    if (declaration.parent) continue;
    TokenEditor& editor = editors[declaration.file];
    if (!reach.Keeps(declaration)) {
      Erase(declaration.tokens, "", editor);
      continue;
    }
    size_t number = 0;
    for (const Declaration* part : reach.HostPartsOf(declaration)) {
      Erase(part->tokens, StandInFor(*part, number++), editor);
    }
  }
  std::vector<std::string> kept;
  for (TokenEditor& editor : editors) kept.push_back(std::move(editor).Finish());
  return kept;
}

// Reads the conditions around the code that was kept.
class ConditionReader {
 public:
  explicit ConditionReader(DeviceCode& code) : code_(code) {}

  void Read(std::span<const std::string> texts) {
    for (const std::string& text : texts) ReadFile(Tokenize(text));
    code_.tests_unset_macro |= std::ranges::any_of(
        tested_, [&](std::string_view name) { return !always_defined_.contains(name); });
  }

 private:
  struct Condition {
    std::vector<std::string_view> names;
    bool is_guard = false;
    bool matters = false;
  };

  void ReadFile(Tokens tokens) {
    open_.assign(1, {.is_guard = true});
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (tokens[at].kind != Token::Kind::kDirective) {
        open_.back().matters |= tokens[at].is_name();
        continue;
      }
      const Tokens directive = DirectiveAt(tokens, at);
      if (directive[0].text.starts_with("if")) {
        open_.push_back({.is_guard = open_.back().is_guard && IsIncludeGuard(tokens, at)});
      }
      ReadDirective(directive);
      at += directive.size();
    }
  }

  void ReadDirective(Tokens directive) {
    const std::string_view word = directive[0].text;
    Condition& inner = open_.back();
    if (word == "define" && directive.size() > 1) {
      inner.matters |= code_.names.contains(directive[1].text);
      if (inner.is_guard) always_defined_.insert(directive[1].text);
    } else if (word.starts_with("if") || word.starts_with("elif")) {
      for (const Token& token : directive.subspan(1)) {
        if (token.is_name() && !inner.is_guard) inner.names.push_back(token.text);
      }
    } else if (word == "endif" && open_.size() > 1) {
      const Condition closed = std::move(inner);
      open_.pop_back();
      open_.back().matters |= closed.matters;
      for (const std::string_view name : closed.names) {
        code_.tested_macros.emplace(name);
        const bool is_compilers = name.starts_with('_') || name.starts_with("CUDA") ||
                                  IsAnyOf(name, {"defined", "true", "false", "NDEBUG"});
        if (closed.matters && !is_compilers) tested_.insert(name);
      }
    }
  }

  DeviceCode& code_;
  std::vector<Condition> open_;
  Words tested_;
  Words always_defined_;
};

}  // namespace

DeviceCode KeepDeviceCode(std::span<const ParsedSource* const> modules,
                          const absl::btree_set<std::string>& roots, bool with_host_code) {
  Reach reach(modules, with_host_code);
  reach.From(roots);
  DeviceCode code = {.names = reach.names()};
  for (size_t number = 0; number < modules.size(); ++number) {
    code.texts.push_back(CutDown(*modules[number], reach));
    ConditionReader(code).Read(code.texts.back());
    for (const Declaration& declaration : modules[number]->declarations) {
      if (reach.MayKeep(declaration)) continue;
      code.has_host_constructors |= declaration.is_constructor && declaration.parent &&
                                    reach.Keeps(modules[number]->declarations[*declaration.parent]);
      for (const std::string_view name : declaration.names) code.host_names.emplace(name);
    }
  }
  return code;
}

std::string KeepDirectives(std::string_view text) {
  TokenEditor editor(text);
  Erase(Tokenize(text), "", editor);
  return std::move(editor).Finish();
}

bool IsIncludeGuard(Tokens tokens, size_t at) {
  const Tokens test = DirectiveAt(tokens, at);
  const size_t next = at + test.size() + 1;
  if (next >= tokens.size() || tokens[next].kind != Token::Kind::kDirective) return false;
  const Tokens definition = DirectiveAt(tokens, next);
  const bool is_negative = test[0] == "ifndef" || (test.size() > 1 && test[1] == "!");
  if (!is_negative || definition[0] != "define" || definition.size() < 2 ||
      !std::ranges::contains(test, definition[1].text, &Token::text)) {
    return false;
  }
  // `#ifndef N`, `#define N 1` and `#endif` give N a default.
  const size_t after = next + definition.size() + 1;
  return after < tokens.size() && tokens[after] != "endif" &&
         (definition.size() == 2 || (at == 0 && definition.size() == 3 && definition[2] == "1"));
}

}  // namespace weft
