#include "server/compiler/emit/unit_text.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/compiler/emit/headers.h"
#include "server/compiler/source/macro_scopes.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Tokens = std::span<const Token>;
using Replacements = absl::flat_hash_map<size_t, std::string>;  // By the position of a token.

void AddRenamedKernels(Tokens tokens, std::span<const std::string> names,
                       Replacements& replacements) {
  if (names.empty()) return;
  bool in_head = false;
  int depth = 0;
  for (size_t at = 0; at + 1 < tokens.size(); ++at) {
    const Token& token = tokens[at];
    in_head = token == "__global__" || (in_head && token != "{" && token != ";");
    depth = in_head ? depth + (token == "(") - (token == ")") : 0;
    if (in_head && depth == 0 && (tokens[at + 1] == "(" || tokens[at + 1] == "<") &&
        std::ranges::contains(names, token.text)) {
      replacements[at] = absl::StrCat(token.text, UnitText::kRenamedSuffix);
    }
  }
}

std::string HeaderName(size_t module, size_t file) {
  return absl::StrCat("weft_header_", module, "_", file);
}

}  // namespace

void UnitText::Append(std::string_view generated) { source_ += generated; }

void UnitText::MoveTo(const Location& location) {
  absl::StrAppend(&source_, "\n", LineDirective(location));
}

std::string UnitText::LineDirective(const Location& location) {
  if (!with_locations_) return "";
  std::string label = location.file.substr(0, 1000);
  // Compilers print these in their own ways, or not at all.
  std::ranges::replace_if(
      label, [](char c) { return !absl::ascii_isprint(c) || c == '"' || c == '\\' || c == '?'; },
      '_');
  while (files_.emplace(label, location.file).first->second != location.file) label += '_';
  return absl::StrCat("#line ", std::clamp(location.line, 1U, 1U << 30), " \"", label, "\"\n");
}

void UnitText::AppendUsersText(std::string_view text, const Location& location) {
  absl::StrAppend(&source_, "\n", Rewrite(text, location, nullptr));
}

std::string UnitText::Rewrite(std::string_view text, const Location& location,
                              const ModuleFile* source) {
  const std::vector<Token> all = Tokenize(text);
  TokenEditor editor(text);
  Replacements replacements;
  AddRenamedKernels(all, renamed_, replacements);
  const Token* directive = all.data();
  for (size_t at = 0; at < all.size(); ++at) {
    const Token& token = all[at];
    if (const auto found = replacements.find(at); found != replacements.end()) {
      editor.Replace(token, found->second);
    }
    if (token.kind == Token::Kind::kDirective) directive = &token;
    if (token.kind == Token::Kind::kDirectiveEnd && source != nullptr &&
        !source->scope.marks.empty()) {
      // A branch that is skipped skips its #line too, so one follows every directive.
      const auto mark = source->scope.marks.find({source->file, directive->line});
      editor.Replace(
          token, absl::StrCat("\n", mark == source->scope.marks.end() ? "" : mark->second, "#line ",
                              location.line + token.line + 1));
    }
    if (const auto own =
            source == nullptr ? std::nullopt : source->module.Resolve(token, source->file)) {
      editor.Replace(token, absl::StrCat("\"", HeaderName(source->number, *own), ".h\""));
    } else if (!token.header().empty()) {
      const ForeignHeader header = TreatForeignHeader(token, toolchain_, code_);
      if (header.directive) editor.Replace(all[at - 1], token, *header.directive);
      left_out_host_code_ |= header.directive == "";
      if (header.is_unknown) unknown_headers_.emplace(token.text);
    }
    if (token.kind == Token::Kind::kUnclosed) {
      editor.Replace(token, "static_assert(false, \"this comment or string is never closed\");");
    }
  }
  // The blank line ends a final backslash's reach.
  return absl::StrCat(LineDirective(location), std::move(editor).Finish(), "\n\n");
}

absl::Status UnitText::AppendModules(std::span<const std::string_view> preludes,
                                     std::span<const SourceModule* const> modules,
                                     const absl::btree_set<std::string>& roots) {
  std::deque<ParsedSource> owner;
  std::vector<const ParsedSource*> parsed;
  for (const SourceModule* module : modules) parsed.push_back(&owner.emplace_back(module->texts));
  WEFT_ASSIGN_OR_RETURN(const MacroScopes scopes, ScopeMacros(modules, parsed, roots));
  code_ = KeepDeviceCode(parsed, roots, /*with_host_code=*/toolchain_ == Toolchain::kHost);
  left_out_host_code_ = std::ranges::any_of(
      code_.host_names, [&](const std::string& name) { return code_.names.contains(name); });
  if (toolchain_ == Toolchain::kNvcc) {
    code_.host_names.clear();
    code_.has_host_constructors = false;
    for (size_t number = 0; number < modules.size(); ++number) {
      code_.texts[number] = modules[number]->texts;
    }
  }

  // Code that was written for NVRTC often brings its own parts of namespace std.
  const bool has_own_std = std::ranges::any_of(parsed, [](const ParsedSource* source) {
    return std::ranges::any_of(source->declarations, [](const Declaration& declaration) {
      return declaration.is_in_std && !declaration.is_specialisation;
    });
  });
  for (const std::string_view name : preludes) source_ += IncludePrelude(name);
  if (!has_own_std) source_ += StandardLibraryFor(code_, toolchain_);
  for (const std::string_view name : {"CUDA_VERSION", "CUDART_VERSION", "__linux__", "__unix__"}) {
    if (code_.names.contains(name) || code_.tested_macros.contains(name))
      source_ += IncludePrelude("versions.h");
  }

  for (size_t number = 0; number < modules.size(); ++number) {
    // An earlier module may have given a constant such as M_PI another value.
    if (number > 0)
      absl::StrAppend(&source_, "#undef WEFT_CONSTANTS\n", IncludePrelude("constants.h"));
    AppendModule(*modules[number], *parsed[number], scopes.modules[number], number);
  }
  source_ += scopes.before_tasks;
  return absl::OkStatus();
}

void UnitText::AppendModule(const SourceModule& module, const ParsedSource& parsed,
                            const MacroScopes::Scope& scope, size_t number) {
  const auto name_of = [&](size_t file) { return HeaderName(number, file); };
  const auto rewrite = [&](std::string_view text, size_t file) {
    const ModuleFile source = {module, scope, number, file};
    return Rewrite(text, module.locations[file], &source);
  };
  const std::vector<std::string>& texts = code_.texts[number];
  std::vector<std::pair<size_t, std::string>> marks;
  for (size_t file = 0; file < module.defines_file(); ++file) {
    std::string text = rewrite(texts[file], file);
    if (IsGuarded(parsed.files[file])) {
      const size_t identity = IdentityOf(parsed.files[file]);
      marks.emplace_back(identity, absl::StrCat("defined(", name_of(file), ")"));
      text = absl::StrCat("#define ", name_of(file), "\n", text);
      // If an earlier module has compiled the header, this one needs only its macros.
      if (const auto earlier = read_marks_.find(identity); earlier != read_marks_.end()) {
        text =
            absl::StrCat("#if ", absl::StrJoin(earlier->second, " || "), "\n",
                         rewrite(KeepDirectives(texts[file]), file), "#else\n", text, "#endif\n");
      }
    }
    headers_[name_of(file) + ".h"] = std::move(text);
  }
  for (auto& [identity, mark] : marks) read_marks_[identity].push_back(std::move(mark));
  source_ += scope.before;
  for (const size_t file : {module.defines_file(), module.main_file()})
    source_ += rewrite(texts[file], file);
  source_ += scope.after;
}

}  // namespace weft
