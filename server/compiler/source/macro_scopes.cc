#include "server/compiler/source/macro_scopes.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/source/device_code.h"
#include "server/compiler/source/outline.h"

namespace weft {
namespace {

using Tokens = std::span<const Token>;
// The text of macros' definitions, by their names.
using Definitions = absl::btree_map<std::string_view, std::string>;

constexpr int kMaxIncludeDepth = 200;  // As compilers have it.

void AppendText(Tokens definition, std::string& text) {
  for (const Token& token : definition) absl::StrAppend(&text, token.text, " ");
  text += '\n';
}

// The macros of a module that the roots expand to.
Definitions MacrosReached(const Macros& macros, const absl::btree_set<std::string>& roots) {
  Definitions reached;
  std::vector<std::string_view> names(roots.begin(), roots.end());
  bool has_all = false;
  while (!names.empty()) {
    const auto macro = macros.all().find(names.back());
    names.pop_back();
    if (macro == macros.all().end() || macro->second.definitions.empty()) continue;
    const auto [entry, is_new] = reached.try_emplace(macro->first);
    if (!is_new) continue;
    for (const Tokens definition : macro->second.definitions) {
      AppendText(definition, entry->second);
      for (const Token& token : definition) names.push_back(token.text);
    }
    if ((macro->second.traits & kPastes) != 0 && !std::exchange(has_all, true)) {
      for (const auto& [name, other] : macros.all()) names.push_back(name);
    }
  }
  return reached;
}

// Follows a module's includes, and notes how the macros that each header uses are defined there.
class HeaderWalker {
 public:
  HeaderWalker(const SourceModule& module, const ParsedSource& parsed)
      : module_(module), parsed_(parsed), entered_(parsed.files.size()) {
    Walk(module.defines_file(), 0);
    Walk(module.main_file(), 0);
  }

  const absl::btree_map<size_t, Definitions>& by_header() const { return by_header_; }

 private:
  void Walk(size_t file, int depth) {
    if (entered_[file] || depth > kMaxIncludeDepth) return;
    entered_[file] = true;
    const Tokens tokens = parsed_.files[file];
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      if (tokens[at].kind == Token::Kind::kDirective && tokens[at] == "define") {
        AppendText(DirectiveAt(tokens, at), defined_[tokens[at + 1].text]);
      } else if (const std::optional<size_t> header = module_.Resolve(tokens[at], file)) {
        Walk(*header, depth + 1);
      }
    }
    if (depth == 0 || !IsGuarded(tokens)) return;
    Definitions& used = by_header_[file];
    for (const Token& token : tokens) {
      if (const auto found = defined_.find(token.text); found != defined_.end())
        used.insert(*found);
    }
  }

  const SourceModule& module_;
  const ParsedSource& parsed_;
  std::vector<bool> entered_;
  Definitions defined_;
  absl::btree_map<size_t, Definitions> by_header_;
};

std::string_view FirstDifference(const Definitions& a, const Definitions& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_a == a.end()) return in_b == b.end() ? "" : in_b->first;
  return in_b == b.end() ? in_a->first : std::min(in_a->first, in_b->first);
}

std::string Describe(const SourceModule& module) {
  return absl::StrCat(module.location().file, ":", module.location().line);
}

// The declarations of a shared header are compiled once, for the first module that includes it.
absl::Status CheckSharedHeaders(std::span<const SourceModule* const> modules,
                                std::span<const ParsedSource* const> parsed) {
  absl::flat_hash_map<size_t, std::pair<const SourceModule*, Definitions>> first_uses;
  for (size_t number = 0; number < modules.size(); ++number) {
    const SourceModule& module = *modules[number];
    const HeaderWalker walker(module, *parsed[number]);
    for (const auto& [file, used] : walker.by_header()) {
      const auto& [first, first_used] =
          first_uses.try_emplace(IdentityOf(parsed[number]->files[file]), &module, used)
              .first->second;
      const std::string_view macro = FirstDifference(first_used, used);
      if (macro.empty() || first == &module) continue;
      return MakeError(absl::StatusCode::kInvalidArgument, {.location = module.locations[file]},
                       absl::StrCat("this header uses the macro ", macro,
                                    ", which differs between ", Describe(*first), " and ",
                                    Describe(module), ", and one task uses both modules"),
                       "define the macro in the same way for both");
    }
  }
  return absl::OkStatus();
}

// Arranges for the macros to be defined before the tasks as they are at the end of the module.
void CarryOver(const ParsedSource& module, size_t number, const Definitions& macros,
               MacroScopes& scopes) {
  MacroScopes::Scope& scope = scopes.modules[number];
  for (size_t file = 0; file < module.files.size(); ++file) {
    const Tokens tokens = module.files[file];
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      const std::string_view name = tokens[at + 1].text;
      if (tokens[at].kind != Token::Kind::kDirective || tokens[at] != "define" ||
          !macros.contains(name)) {
        continue;
      }
      const std::string_view last = DirectiveAt(tokens, at).back().text;
      const std::string mark = absl::StrCat("weft_macro_", number, "_", name);
      const size_t value = scope.marks.size() + 1;
      scope.marks[{file, tokens[at].line}] =
          absl::Substitute("#undef $0\n#define $0 $1\n", mark, value);
      absl::SubstituteAndAppend(&scopes.before_tasks,
                                "#if $0 == $1\n#undef $2\n#define $3\n#endif\n", mark, value, name,
                                std::string_view(name.data(), last.data() + last.size()));
    }
  }
  for (const auto& [name, text] : macros) {
    absl::SubstituteAndAppend(&scope.after, "#ifndef $1\n#undef weft_macro_$0_$1\n#endif\n", number,
                              name);
  }
}

}  // namespace

bool IsGuarded(Tokens header) {
  const auto is_once = [](const Token& first, const Token& second) {
    return first.kind == Token::Kind::kDirective && first == "pragma" && second == "once";
  };
  return std::ranges::adjacent_find(header, is_once) != header.end() ||
         (!header.empty() && header[0].kind == Token::Kind::kDirective &&
          IsIncludeGuard(header, 0));
}

absl::StatusOr<MacroScopes> ScopeMacros(std::span<const SourceModule* const> modules,
                                        std::span<const ParsedSource* const> parsed,
                                        const absl::btree_set<std::string>& roots) {
  if (modules.size() > 1) WEFT_RETURN_IF_ERROR(CheckSharedHeaders(modules, parsed));
  MacroScopes scopes;
  absl::flat_hash_map<std::string_view, std::pair<const SourceModule*, std::string>> used;
  for (size_t number = 0; number < modules.size(); ++number) {
    const Definitions reached = MacrosReached(parsed[number]->macros, roots);
    for (const auto& [name, text] : reached) {
      const auto& [first, first_text] = used.try_emplace(name, modules[number], text).first->second;
      if (first_text == text) continue;
      return MakeError(absl::StatusCode::kInvalidArgument,
                       {.location = modules[number]->location()},
                       absl::StrCat("a task uses the macro ", name, ", which this module and ",
                                    Describe(*first), " define differently"),
                       "rename one of them");
    }
    MacroScopes::Scope& scope = scopes.modules.emplace_back();
    const bool is_last = number + 1 == modules.size();
    if (!is_last) CarryOver(*parsed[number], number, reached, scopes);
    for (const auto& [name, macro] : parsed[number]->macros.all()) {
      if (is_last && reached.contains(name)) continue;
      // One that was there before is CUDA's, such as __device__, which a file defines for other
      // compilers.
      absl::SubstituteAndAppend(&scope.before, "#ifdef $1\n#define weft_had_$0_$1\n#endif\n",
                                number, name);
      absl::SubstituteAndAppend(&scope.after, "#ifndef weft_had_$0_$1\n#undef $1\n#endif\n", number,
                                name);
    }
  }
  return scopes;
}

}  // namespace weft
