#include "server/compiler/emit/unit_text.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "server/compiler/source/tokens.h"
#include "server/compiler/source/volatile_elements.h"

namespace weft {
namespace {

using Tokens = std::span<const Token>;

constexpr size_t kMaxDeclarationTokens = 256;

// The prelude that takes a header's place; empty if it needs none. Each serves one toolchain.
std::optional<std::string_view> StandIn(std::string_view header, Toolchain toolchain) {
  struct Row {
    std::string_view header;
    const char* host;  // Null where the real header serves.
    const char* nvrtc;
  };
  static constexpr Row kRows[] = {
      {"cuda.h", "", ""},
      {"cuda_runtime.h", "", ""},
      {"cuda_runtime_api.h", "", ""},
      {"device_launch_parameters.h", "", ""},
      {"device_functions.h", "", ""},
      {"math_functions.h", "", ""},
      {"vector_functions.h", "", ""},
      {"vector_types.h", "", ""},
      {"cuda_fp16.h", "cpu/half.h", nullptr},
      {"cuda_bf16.h", "cpu/half.h", nullptr},
      {"cuComplex.h", "cpu/cu_complex.h", nullptr},
      {"math_constants.h", "cpu/math_constants.h", nullptr},
      {"cooperative_groups.h", "cpu/cooperative_groups.h", nullptr},
      {"cooperative_groups/reduce.h", "cpu/cooperative_groups.h", nullptr},
      {"cooperative_groups/scan.h", "cpu/cooperative_groups.h", nullptr},
      {"assert.h", nullptr, ""},
      {"cassert", nullptr, ""},
      {"stddef.h", nullptr, ""},
      {"cstddef", nullptr, ""},
      {"stdio.h", nullptr, ""},
      {"cstdio", nullptr, ""},
      {"stdlib.h", nullptr, ""},
      {"string.h", nullptr, ""},
      {"cstring", nullptr, ""},
      {"math.h", nullptr, "constants.h"},
      {"stdint.h", nullptr, "standard.h"},
      {"cstdint", nullptr, "standard.h"},
      {"float.h", nullptr, "constants.h"},
      {"cfloat", nullptr, "constants.h"},
      {"limits.h", nullptr, "constants.h"},
      {"climits", nullptr, "constants.h"},
      {"cmath", nullptr, "cuda/std_math.h"},
      {"cstdlib", nullptr, "cuda/std_math.h"},
  };
  const auto row = std::ranges::find(kRows, header, &Row::header);
  if (toolchain == Toolchain::kNvcc || row == std::end(kRows)) return std::nullopt;
  const char* prelude = toolchain == Toolchain::kHost ? row->host : row->nvrtc;
  return prelude == nullptr ? std::nullopt : std::optional<std::string_view>(prelude);
}

std::optional<std::string_view> GpuOnlyLibrary(std::string_view header) {
  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"cub/", "CUB"},
      {"thrust/", "Thrust"},
      {"cuda/", "libcu++"},
      {"mma.h", "tensor core code"},
      {"curand", "cuRAND"},
      {"cuda_", "this part of CUDA"},
      {"cooperative_groups/", "this part of CUDA"}};
  for (const auto& [prefix, library] : kPrefixes) {
    if (header.starts_with(prefix)) return library;
  }
  return std::nullopt;
}

// What follows the '#' in place of an include of a header that isn't the module's own.
std::optional<std::string> ForeignInclude(std::string_view header, Toolchain toolchain) {
  if (header.starts_with('/') || header.contains("..")) {
    return absl::StrCat("error the header <", header, "> is not among those sent with the module");
  }
  if (const std::optional<std::string_view> prelude = StandIn(header, toolchain)) {
    return prelude->empty() ? ""
                            : absl::StrCat("include \"server/compiler/prelude/", *prelude, "\"");
  }
  if (const auto library = GpuOnlyLibrary(header); library && toolchain == Toolchain::kHost) {
    return absl::StrCat("error the CPU cannot run ", *library, " (", header, ")");
  }
  return std::nullopt;
}

// `extern __shared__ T name[];` becomes a reference to the block's memory.
void BindDynamicShared(Tokens tokens, TokenEditor& editor) {
  const auto ends = [](const Token& token) {
    return token == ";" || token == "{" || token.kind == Token::Kind::kDirectiveEnd;
  };
  tokens = tokens.first(std::min(tokens.size(), kMaxDeclarationTokens));
  const size_t end = std::ranges::find_if(tokens, ends) - tokens.begin();
  if (end == tokens.size() ||
      std::ranges::none_of(tokens.first(end), [](const Token& t) { return t == "__shared__"; })) {
    return;
  }
  editor.Replace(tokens[0], "static");
  std::string_view name;
  for (size_t at = 1; at <= end; ++at) {
    if (at + 2 < end && tokens[at].is_name() && tokens[at + 1] == "[") {
      name = tokens[at].text;
      editor.Replace(tokens[at], absl::StrCat("(&", name, ")"));
    } else if (!name.empty() && (at == end || tokens[at] == ",")) {
      editor.Replace(tokens[at], absl::StrCat(" = ::weft::cpu::DynamicShared<decltype(",
                                              std::exchange(name, {}), ")>()", tokens[at].text));
    }
  }
}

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

// How many tokens an asm statement with instructions has; 0 if they start no such thing.
size_t InlinePtxLength(Tokens tokens) {
  if (tokens[0] != "asm" && tokens[0] != "__asm__" && tokens[0] != "__asm") return 0;
  const size_t open = tokens.size() > 1 && tokens[1].is_name() ? 2 : 1;
  if (open + 2 >= tokens.size() || tokens[open] != "(") return 0;
  const bool is_empty = tokens[open + 1] == "\"\"" && tokens[open + 2].kind == Token::Kind::kSymbol;
  return is_empty ? 0 : SkipParentheses(tokens, open);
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
  absl::StrAppend(&source_, "\n", Rewrite(text, location, "", {}));
}

std::string UnitText::Rewrite(std::string_view text, const Location& location,
                              std::string_view own_name, const HeaderPaths& paths) {
  const std::vector<Token> all = Tokenize(text);
  TokenEditor editor(text);
  Replacements replacements;
  if (toolchain_ == Toolchain::kHost) replacements = WatchVolatileElements(all);
  AddRenamedKernels(all, renamed_, replacements);
  for (size_t at = 0; at < all.size(); ++at) {
    const Token& token = all[at];
    if (const auto found = replacements.find(at); found != replacements.end()) {
      editor.Replace(token, found->second);
    }
    if (!token.header().empty()) {
      const std::filesystem::path header = token.header();
      auto own = paths.find(
          (std::filesystem::path(own_name).parent_path() / header).lexically_normal().string());
      if (own == paths.end()) own = paths.find(header.lexically_normal().string());
      const std::optional<std::string> directive =
          own != paths.end() ? absl::StrCat("include \"", own->second, "\"")
                             : ForeignInclude(header.native(), toolchain_);
      if (directive) editor.Replace(all[at - 1], token, *directive);
    }
    if (token.kind == Token::Kind::kUnclosed) {
      editor.Replace(token, "static_assert(false, \"this comment or string is never closed\");");
    }
    if (toolchain_ != Toolchain::kHost) continue;
    if (token == "extern") BindDynamicShared(Tokens(all).subspan(at), editor);
    if (const size_t length = InlinePtxLength(Tokens(all).subspan(at)); length != 0) {
      const Location where = {location.file, location.line + token.line};
      // A header that two modules share must come out the same.
      const auto known = std::ranges::find(inline_ptx_, where);
      const std::string function = absl::StrCat(kInlinePtxFunction, known - inline_ptx_.begin());
      if (known == inline_ptx_.end()) inline_ptx_.push_back(where);
      at += length - 1;
      editor.Replace(token, all[at],
                     absl::StrCat("({ void ", function, "(); ", function, "(); })"));
    }
  }
  // The blank line ends a final backslash's reach.
  return absl::StrCat(LineDirective(location), std::move(editor).Finish(), "\n\n");
}

absl::Status UnitText::AppendModule(const SourceModule& module) {
  const size_t header_count = module.texts.size() - 1;
  HeaderPaths paths;
  const auto path_of = [&](size_t number) {
    return DigestOf(module.texts[number], module.locations[number].file) + ".h";
  };
  for (size_t number = 0; number < header_count; ++number) {
    paths.emplace(module.names[number], path_of(number));
  }
  for (size_t number = 0; number < header_count; ++number) {
    const Location& location = module.locations[number];
    const std::string text = Rewrite(module.texts[number], location, module.names[number], paths);
    if (headers_.emplace(path_of(number), text).first->second != text) {
      return MakeError(absl::StatusCode::kInvalidArgument, {.location = location},
                       "this header includes different files in two modules that one task uses",
                       "give the modules the same `include` directories");
    }
  }
  MoveTo(module.location());
  absl::StrAppend(&source_, module.options.directives,
                  Rewrite(module.texts.back(), module.location(), "", paths));
  return absl::OkStatus();
}

}  // namespace weft
