#include "server/compiler/source/outline.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Kind = Token::Kind;
using Tokens = std::span<const Token>;
using Words = absl::flat_hash_set<std::string_view>;

// Looking no further ahead than this keeps the work linear.
constexpr size_t kLookahead = 1024;
constexpr size_t kMaxNamespaceBytes = 1024;

bool IsAnyOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::contains(words, word);
}

bool IsAttribute(std::string_view word) {
  return IsAnyOf(word, {"__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__align__",
                        "__attribute__", "alignas", "decltype"});
}

bool IsKeyword(std::string_view word) {
  return IsAttribute(word) ||
         IsAnyOf(word, {"auto",     "bool",     "char",  "const",  "double",        "enum",
                        "final",    "float",    "int",   "long",   "namespace",     "noexcept",
                        "operator", "requires", "short", "sizeof", "static_assert", "struct",
                        "union",    "unsigned", "void"});
}

Tokens Ahead(Tokens tokens, size_t at) {
  return tokens.subspan(at, std::min(kLookahead, tokens.size() - at));
}

// The macros of all of a module's files.
struct Macros {
  Words all;
  Words with_code;                // Those that have a brace.
  Words global = {"__global__"};  // Those that stand for a keyword, and the keyword.
  Words device = {"__device__", "__managed__"};
};

void FindMacros(Tokens tokens, size_t origin, Macros& macros, Outline& outline) {
  for (size_t at = 0; at + 1 < tokens.size(); ++at) {
    if (tokens[at].kind != Kind::kDirective || tokens[at] != "define") continue;
    const std::string_view name = tokens[++at].text;
    macros.all.insert(name);
    outline.names.emplace(name, origin);
    bool pastes = false;
    for (; tokens[at].kind != Kind::kDirectiveEnd; ++at) {
      pastes |= tokens[at] == "#";
      if (tokens[at] == "{") macros.with_code.insert(name);
      for (Words* words : {&macros.global, &macros.device}) {
        if (words->contains(tokens[at].text)) words->insert(name);
      }
      if (macros.global.contains(name)) outline.macro_made_names.emplace(tokens[at].text);
    }
    outline.pastes_kernel_names |= pastes && macros.global.contains(name);
  }
}

// Whether the declaration with a specifier at `specifier` is of a variable that can change.
bool DeclaresMutableVariable(Tokens all, size_t specifier, const Macros& macros) {
  size_t start = specifier;
  while (start > 0 && specifier - start < 4 && all[start - 1].is_name()) --start;
  const Tokens tokens = Ahead(all, start);
  bool is_const = false;
  int template_depth = 0;
  for (size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view word = tokens[at].text;
    if (tokens[at].kind == Kind::kDirectiveEnd ||
        IsAnyOf(word, {"operator", "__shared__", "constexpr"})) {
      return false;
    }
    // What a template's arguments say is not said of the variable.
    template_depth = std::max(0, template_depth + (word == "<") - (word == ">"));
    if (template_depth > 0 && word != ";") continue;
    if (IsAnyOf(word, {"const", "__constant__", "*"})) is_const = word != "*";
    if (IsAnyOf(word, {";", "=", "[", "{"})) return !is_const;
    if (at + 1 == tokens.size()) break;
    if (word == "(") {
      // No parameter of a function starts so.
      const Token& next = tokens[at + 1];
      return next.kind == Kind::kNumber || next.kind == Kind::kLiteral ||
             IsAnyOf(next.text, {"*", "&", "-", "+", "~", "!", "(", "true", "false", "nullptr"});
    }
    // The arguments of a macro are no function's parameters either.
    const bool is_macro = macros.all.contains(word) && !macros.with_code.contains(word);
    if (IsAttribute(word) || (is_macro && tokens[at + 1] == "(")) {
      at = SkipParentheses(tokens, at + 1) - 1;
    }
  }
  return false;
}

// The name of the function that `tokens` go on to define; empty if they only declare it.
std::string_view DefinedFunction(Tokens tokens, const Macros& macros) {
  std::string_view name;
  for (size_t at = 0; at + 1 < tokens.size() && tokens[at] != ";"; ++at) {
    if (tokens[at] == "{") return name;
    if (!tokens[at].is_name()) continue;
    const bool is_call = tokens[at + 1] == "(";
    if (name.empty() && (is_call || tokens[at + 1] == "<") && !IsKeyword(tokens[at].text) &&
        !macros.all.contains(tokens[at].text)) {
      name = tokens[at].text;
    }
    if (is_call) at = SkipParentheses(tokens, at + 1) - 1;
  }
  return {};
}

class FileReader {
 public:
  FileReader(Tokens tokens, size_t origin, const Macros& macros, Outline& outline)
      : tokens_(tokens), origin_(origin), macros_(macros), outline_(outline) {}

  // Returns the line of a brace that is left open.
  std::optional<uint32_t> Read() {
    for (at_ = 0; at_ < tokens_.size(); ++at_) {
      const Token& token = tokens_[at_];
      if (token.is_name()) NoteTraits(token.text);
      if (token == "<" && Next(1) == "<" && Next(2) == "<") outline_.has_host_code = true;
      if (token.kind == Kind::kDirective) EnterDirective(token.text);
      if (in_directive_) {
        in_directive_ = token.kind != Kind::kDirectiveEnd;
      } else if (token.is_name()) {
        ReadName(token.text);
      } else if (token.kind == Kind::kSymbol) {
        ReadSymbol(token.text);
      }
    }
    return depth_.braces > 0 ? std::optional(outer_brace_line_) : std::nullopt;
  }

 private:
  struct Depth {
    int braces = 0;  // Other than a namespace's.
    int parentheses = 0;
  };

  std::string_view Next(size_t distance) const {
    return at_ + distance < tokens_.size() ? tokens_[at_ + distance].text : "";
  }
  std::string_view Previous(size_t distance) const {
    return at_ >= distance ? tokens_[at_ - distance].text : "";
  }
  void Declare(std::string_view name) { outline_.names.emplace(name, origin_); }

  void NoteTraits(std::string_view word) {
    outline_.knows_its_location |= RevealsLocation(word);
    if ((macros_.device.contains(word) && Previous(1) != "define" && Previous(1) != "ifdef" &&
         Previous(1) != "ifndef") ||
        (word == "static" && depth_.braces > 0)) {
      outline_.has_mutable_variables |= DeclaresMutableVariable(tokens_, at_, macros_);
    }
  }

  // Each branch of an #if may open the same bracket.
  void EnterDirective(std::string_view word) {
    in_directive_ = true;
    if (word.starts_with("if")) conditions_.push_back(depth_);
    if (conditions_.empty()) return;
    if (word.starts_with("el")) depth_ = conditions_.back();
    if (word == "endif") conditions_.pop_back();
  }

  void ReadName(std::string_view word) {
    if (depth_.braces > 0) {
      if (head_ == Head::kEnum && IsAnyOf(Previous(1), {"{", ","})) Declare(word);
      return;
    }
    if (depth_.parentheses > 0) {
      ReadArgument(word);
      return;
    }
    if (macros_.global.contains(word)) {
      const std::string_view name = DefinedFunction(Ahead(tokens_, at_), macros_);
      if (!name.empty()) outline_.kernels.insert(absl::StrCat(namespace_, name));
      head_ = Head::kKernel;
    }
    in_macro_call_ = macros_.all.contains(word);
    if (word == "namespace") head_ = Head::kNamespace;
    if (word == "enum") head_ = Head::kEnum;
    if (word == "operator") head_ = Head::kOperator;
    if (word == "main" && Next(1) == "(") outline_.has_host_code = true;
    if (head_ == Head::kNamespace && word != "namespace") absl::StrAppend(&opening_, word, "::");
    if (template_depth_ > 0 || IsKeyword(word)) return;
    if (head_ == Head::kNamespace ||
        (head_ != Head::kKernel && head_ != Head::kInitializer &&
         IsAnyOf(Next(1), {"(", "=", "[", ";", "{", ":", ",", "final"}))) {
      Declare(word);
    }
  }

  void ReadArgument(std::string_view word) {
    if (IsKeyword(word)) return;
    if (in_macro_call_) {
      Declare(word);
      outline_.macro_made_names.emplace(word);
    } else if (head_ == Head::kOperator && IsAnyOf(word.substr(word.size() - 1), {"2", "3", "4"})) {
      // Code that uses an operator on a vector type names nothing but the type.
      Declare(word);
      Declare(absl::StrCat("make_", word));
    }
  }

  void ReadSymbol(std::string_view symbol) {
    depth_.parentheses = std::max(0, depth_.parentheses + (symbol == "(") - (symbol == ")"));
    if (symbol == "{") return OpenBrace();
    if (symbol == "}") return CloseBrace();
    if (depth_.braces > 0 || depth_.parentheses > 0) return;
    if (symbol == ";") return EndDeclaration();
    if (symbol == ")" && in_macro_call_ && head_ == Head::kKernel && Next(1) != "{" &&
        !IsAnyOf(Next(1), {"void", "noexcept"})) {
      return EndDeclaration();
    }
    if (symbol == "<" && (template_depth_ > 0 || Previous(1) == "template")) ++template_depth_;
    if (symbol == ">" && template_depth_ > 0) --template_depth_;
    if (template_depth_ > 0) return;
    if (symbol == "=" && head_ == Head::kOther) head_ = Head::kInitializer;
    if (symbol == "," && head_ == Head::kInitializer) head_ = Head::kOther;
  }

  void OpenBrace() {
    if (depth_.braces > 0 || (head_ != Head::kNamespace && Previous(2) != "extern")) {
      if (depth_.braces++ == 0) outer_brace_line_ = tokens_[at_].line;
      return;
    }
    namespace_lengths_.push_back(namespace_.size());
    if (namespace_.size() + opening_.size() < kMaxNamespaceBytes) namespace_ += opening_;
    EndDeclaration();
  }

  void CloseBrace() {
    if (depth_.braces > 0) {
      if (--depth_.braces == 0 && depth_.parentheses == 0) EndDeclaration();
    } else if (!namespace_lengths_.empty()) {
      namespace_.resize(namespace_lengths_.back());
      namespace_lengths_.pop_back();
    }
  }

  void EndDeclaration() {
    head_ = Head::kOther;
    template_depth_ = 0;
    opening_.clear();
  }

  const Tokens tokens_;
  const size_t origin_;
  const Macros& macros_;
  Outline& outline_;

  size_t at_ = 0;
  Depth depth_;
  uint32_t outer_brace_line_ = 0;
  std::vector<Depth> conditions_;
  bool in_directive_ = false;
  std::string namespace_;  // "a::b::"
  std::vector<size_t> namespace_lengths_;

  // Of the declaration in progress at namespace scope.
  enum class Head { kOther, kNamespace, kEnum, kOperator, kKernel, kInitializer } head_{};
  std::string opening_;
  int template_depth_ = 0;
  bool in_macro_call_ = false;
};

}  // namespace

bool RevealsLocation(std::string_view name) {
  return IsAnyOf(name, {"assert", "__trap", "__LINE__", "__FILE__"});
}

Outline OutlineOf(std::span<const std::string> files) {
  Outline outline;
  Macros macros;
  std::vector<std::vector<Token>> tokens;
  for (const std::string& file : files) {
    FindMacros(tokens.emplace_back(Tokenize(file)), absl::HashOf(file), macros, outline);
  }
  for (size_t number = 0; number < files.size(); ++number) {
    FileReader reader(tokens[number], absl::HashOf(files[number]), macros, outline);
    if (const auto line = reader.Read()) outline.unclosed_brace = {number, *line};
  }
  return outline;
}

}  // namespace weft
