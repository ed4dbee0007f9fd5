#include "server/compiler/source/declarations.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Kind = Declaration::Kind;

constexpr size_t kMaxScopeBytes = 1024;
constexpr int kMaxClassNesting = 16;

// A token that is in no directive, with the number of brackets around it.
struct Word {
  const Token* token;
  int depth;

  std::string_view text() const { return token->text; }
};
using Words = std::span<const Word>;

// Leaves out directives, and what `#if 0` hides, which need not be C++.
std::vector<Word> WordsOf(std::span<const Token> tokens) {
  struct Condition {
    int depth;
    bool was_hidden;
  };
  std::vector<Condition> conditions;
  std::vector<Word> words;
  int depth = 0;
  bool hidden = false;
  for (size_t at = 0; at < tokens.size(); ++at) {
    const Token& token = tokens[at];
    if (token.kind == Token::Kind::kDirective) {
      const std::span<const Token> directive = DirectiveAt(tokens, at);
      at += directive.size();
      if (token.text.starts_with("if")) {
        conditions.push_back({depth, hidden});
        hidden |= directive.size() == 2 && directive[1] == "0";
      } else if (!conditions.empty() && (token.text.starts_with("el") || token == "endif")) {
        hidden = conditions.back().was_hidden;
        // Each branch may open the same bracket.
        if (token != "endif") depth = conditions.back().depth;
        if (token == "endif") conditions.pop_back();
      }
    } else if (!hidden) {
      if (IsAnyOf(token.text, {")", "]", "}"})) depth = std::max(0, depth - 1);
      words.push_back({&token, depth});
      depth += IsAnyOf(token.text, {"(", "[", "{"});
    }
  }
  return words;
}

// Reads the declaration at the start of some words.
class DeclarationReader {
 public:
  // For a member, `class_name` is that of its class.
  DeclarationReader(Words words, const Macros& macros, std::string_view class_name)
      : words_(words), depth_(words[0].depth), macros_(macros), class_name_(class_name) {}

  // Returns the number of its words.
  size_t Read() {
    for (; at_ < words_.size() && words_[at_].depth >= depth_ && !ended_; ++at_) {
      if (words_[at_].depth == depth_) ReadWord(Text(at_));
    }
    result_.tokens = {words_[0].token, words_[at_ - 1].token + 1};
    result_.kind = Classify();
    if (is_function_ && !may_be_variable()) result_.names.clear();
    if (!name_.empty()) result_.names.insert(result_.names.begin(), name_);
    return at_;
  }

  Declaration& result() { return result_; }
  bool is_function() const { return is_function_; }
  // Whether it may be a variable with a constructor's arguments, as `const int n(kStart);` is.
  bool may_be_variable() const {
    return is_function_ && !result_.has_body && !name_.empty() && !result_.is_constructor &&
           (traits_ & (kOnDevice | kConst | kConstexpr)) != 0;
  }
  // What is between the braces of the class that it defines, and that class's name.
  Words members() const { return members_; }
  std::string_view type_name() const { return type_name_; }
  // The variables of the host's that follow those braces.
  Words host_variables() const {
    const bool has_them = ended_ && !members_.empty() && !is_alias_ &&
                          (traits_ & (kOnDevice | kConst | kConstexpr)) == 0 &&
                          Text(at_ - 1) == ";";
    if (!has_them || members_.data() + members_.size() + 1 >= &words_[at_ - 1]) return {};
    return {members_.data() + members_.size() + 1, &words_[at_ - 1]};
  }
  const Token* open_brace() const { return open_brace_; }

 private:
  std::string_view Text(size_t at) const { return at < words_.size() ? words_[at].text() : ""; }
  bool IsPlainName(size_t at) const {
    return at < words_.size() && words_[at].token->is_name() && !IsTypeKeyword(Text(at)) &&
           !IsAttribute(Text(at));
  }

  // What is inside the bracket that opens at `open`.
  Words Inside(size_t open) const {
    size_t end = open + 1;
    while (end < words_.size() && words_[end].depth > depth_) ++end;
    return words_.subspan(open + 1, end - open - 1);
  }

  static void AddNames(Words words, std::vector<std::string_view>& names) {
    for (const Word& word : words) {
      if (word.token->is_name() && !IsTypeKeyword(word.text())) names.push_back(word.text());
    }
  }

  // With `#if A } #else } #endif`, a declaration ends twice.
  void End() { ended_ = at_ + 1 == words_.size() || words_[at_ + 1].depth <= depth_; }

  void ReadWord(std::string_view word) {
    if (words_[at_].token->kind == Token::Kind::kUnclosed) is_unclear_ = true;
    if (word == ";") return End();
    if (word == "{") return OpenBrace();
    if (word == "}") {
      open_brace_ = nullptr;
      if (result_.has_body) End();
    } else if (in_initializer_) {
      in_initializer_ = word != ",";
    } else if (angles_ > 0) {
      angles_ += (word == "<") - (word == ">");
      if (!template_name_.empty() && IsPlainName(at_)) result_.signature.push_back(word);
    } else if (word == "(") {
      OpenParenthesis();
    } else if (words_[at_].token->is_name()) {
      ReadName(word);
    } else if (!result_.is_operator || has_parameters_) {
      ReadSymbol(word);
    }
  }

  void ReadSymbol(std::string_view symbol) {
    if (symbol == "<" && !has_parameters_) {
      angles_ = 1;
      template_name_ = at_ > 0 && Text(at_ - 1) != "template" ? Text(at_ - 1) : "";
      result_.is_specialisation |=
          !is_alias_ && !type_name_.empty() && template_name_ == type_name_;
    }
    if (symbol == "=") in_initializer_ = true;
    if (symbol == "=" && has_parameters_) is_special_ = true;  // = default, or = delete.
    if (symbol == ":") after_colon_ = true;
    if (symbol == "*" && !has_parameters_) traits_ &= ~kConst;
    if (symbol == "~") result_.is_constructor = true;
  }

  void ReadName(std::string_view word) {
    const Macros::Macro* macro = macros_.Find(word);
    if (!has_parameters_ || macro != nullptr || IsAttribute(word)) {
      traits_ |= macros_.TraitsOf(word);
    }
    if (macro != nullptr && !macro->definitions.empty()) return ReadMacro(*macro);
    if (word == "operator") is_function_ = result_.is_operator = true;
    if (IsAnyOf(word, {"typedef", "using"})) is_alias_ = true;
    if (IsAnyOf(word, {"virtual", "override"})) is_special_ = true;
    if (word == "enum") is_enum_ = true;
    if (word == "static_assert") is_unclear_ = true;
    if (!IsPlainName(at_) || after_colon_) return;
    const bool names_type = (traits_ & kType) != 0 && (type_name_.empty() || Text(at_ - 1) == "::");
    if (names_type && !has_parameters_) {
      result_.is_in_std |= type_name_ == "std" && !is_alias_ && Text(0) == "template";
      type_name_ = word;
    }
    if (IsAnyOf(Text(at_ + 1), {"(", "=", "[", ";", "{", ":", ",", "final"}) ||
        IsAttribute(Text(at_ + 1)) || (names_type && !is_alias_ && Text(at_ + 1) == "<")) {
      result_.names.push_back(word);
    }
  }

  void ReadMacro(const Macros::Macro& macro) {
    if (Text(at_ + 1) == "(") {
      const Words arguments = Inside(at_ + 1);
      AddNames(arguments, result_.macro_arguments);
      for (const Word& word : arguments) argument_traits_ |= macros_.TraitsOf(word.text());
      at_ = std::min(at_ + arguments.size() + 2, words_.size() - 1);
      has_macro_call_ = true;
    }
    if ((macro.traits & kStatements) == 0 || Text(at_ + 1) == "{") return;
    stands_alone_ = true;
    End();
  }

  void OpenParenthesis() {
    if (at_ == 0 || IsAttribute(Text(at_ - 1)) || has_parameters_ || after_colon_) return;
    const Words inside = Inside(at_);
    if (result_.is_operator) {
      has_parameters_ = Text(at_ - 1) != "operator";
      return AddNames(inside, result_.signature);
    }
    if (!inside.empty() && IsAnyOf(inside[0].text(), {"*", "&"})) {  // As in `int (*f)(int)`.
      is_variable_ = true;
      return AddNames(inside, result_.names);
    }
    if (is_alias_ || is_variable_ || (!inside.empty() && StartsExpression(*inside[0].token))) {
      is_variable_ = true;
      return;
    }
    is_function_ = has_parameters_ = true;
    AddNames(inside, result_.signature);
    if (Text(at_ - 1) == ">") name_ = template_name_;
    if (IsPlainName(at_ - 1)) name_ = Text(at_ - 1);
    const bool repeats_class =
        at_ > 2 && Text(at_ - 2) == "::" && (Text(at_ - 3) == name_ || template_name_ == name_);
    result_.is_constructor |= !name_.empty() && (name_ == class_name_ || repeats_class);
  }

  void OpenBrace() {
    open_brace_ = words_[at_].token;
    if (in_initializer_) return;
    const bool follows_name = at_ > 0 && (IsPlainName(at_ - 1) || Text(at_ - 1) == ">");
    if (is_function_) {
      result_.has_body = !(after_colon_ && follows_name);  // Or else a member's initializer.
    } else if (is_enum_) {
      for (const Word& word : Inside(at_)) {
        const bool is_first = IsAnyOf((&word - 1)->text(), {"{", ","});
        if (is_first && word.depth == depth_ + 1) result_.names.push_back(word.text());
      }
    } else if ((traits_ & kType) != 0) {
      members_ = Inside(at_);
    } else {
      result_.has_body = !follows_name && (has_macro_call_ || Text(at_ - 1) != "]");
    }
    after_colon_ &= is_function_;
  }

  Kind Classify() const {
    if (!ended_ || is_unclear_) return Kind::kUnknown;
    if (Text(0) == "using" && Text(1) == "namespace" && at_ > 3) return Kind::kUsingNamespace;
    const bool is_marked = (traits_ & (kGlobal | kOnDevice | kConstexpr)) != 0;
    if ((stands_alone_ || (has_macro_call_ && result_.names.empty() && !result_.has_body)) &&
        !is_function_) {
      if (argument_traits_ != 0) return Kind::kUnknown;
      // A macro with braces and no function may open a namespace.
      const bool may_be_code =
          (traits_ & kFunctionBody) != 0 || (!stands_alone_ && (traits_ & kConst) == 0);
      const bool is_host_code = !is_marked && (traits_ & kType) == 0 && may_be_code;
      return is_host_code ? Kind::kHostFunction : Kind::kUnknown;
    }
    if (is_function_ || result_.has_body) {
      if (!is_marked) return is_special_ ? Kind::kTypeOrData : Kind::kHostFunction;
      if (name_.empty() && !result_.is_operator) return Kind::kUnknown;
      return (traits_ & kGlobal) != 0 ? Kind::kKernel : Kind::kDeviceFunction;
    }
    if (result_.names.empty()) return Kind::kUnknown;
    // As in `struct timeval start;`.
    const bool only_uses_type = !is_alias_ && std::ranges::none_of(words_.first(at_), [](auto& w) {
      return w.text() == "{";
    }) && !std::ranges::contains(result_.names, type_name_);
    const bool is_type = Text(0) == "namespace" || ((traits_ & kType) != 0 && !only_uses_type);
    return is_type || is_marked || (traits_ & kConst) != 0 ? Kind::kTypeOrData
                                                           : Kind::kHostVariable;
  }

  const Words words_;
  const int depth_;
  const Macros& macros_;
  const std::string_view class_name_;

  Declaration result_;
  size_t at_ = 0;
  Traits traits_ = 0;
  Traits argument_traits_ = 0;      // Those of its macros' arguments.
  std::string_view name_;           // Of a function.
  std::string_view type_name_;      // What follows `struct` or the like.
  std::string_view template_name_;  // What the last `<` follows.
  Words members_;
  const Token* open_brace_ = nullptr;
  int angles_ = 0;
  bool ended_ = false;
  bool in_initializer_ = false;
  bool after_colon_ = false;
  bool has_parameters_ = false;
  bool has_macro_call_ = false;
  bool is_function_ = false;
  bool is_variable_ = false;
  bool is_alias_ = false;
  bool is_enum_ = false;
  bool is_special_ = false;    // Leaving it out could change its class's layout or conversions.
  bool stands_alone_ = false;  // A macro ends it.
  bool is_unclear_ = false;
};

class FileSplitter {
 public:
  FileSplitter(ParsedSource& source, uint32_t file, std::vector<uint32_t>& maybe_variables)
      : source_(source), file_(file), maybe_variables_(maybe_variables) {}

  void Split() {
    const std::vector<Word> all = WordsOf(source_.files[file_]);
    for (Words words = all; !words.empty();) {
      while (!scopes_.empty() && words[0].depth < scopes_.back().depth) {
        scope_.resize(scopes_.back().outer_bytes);
        scopes_.pop_back();
      }
      size_t length = IsAnyOf(words[0].text(), {";", "}"}) ? 1 : OpenScope(words);
      if (length == 0) length = ReadAtNamespaceScope(words);
      words = words.subspan(length);
    }
  }

 private:
  struct Scope {
    int depth;
    size_t outer_bytes;
    bool has_c_linkage;
  };

  // Returns the number of words that open a namespace or an `extern "C"` block; 0 if none do.
  size_t OpenScope(Words words) {
    const size_t first = words[0].text() == "inline" ? 1 : 0;
    if (first == words.size() || !IsAnyOf(words[first].text(), {"namespace", "extern"})) return 0;
    const bool is_namespace = words[first].text() == "namespace";
    const Words rest = words.subspan(first + 1, std::min(kMaxScopeBytes, words.size() - first - 1));
    const auto brace = std::ranges::find_if(rest, [&](const Word& word) {
      return is_namespace ? !word.token->is_name() && word.text() != "::"
                          : word.token->kind != Token::Kind::kLiteral;
    });
    if (brace == rest.end() || brace->text() != "{") return 0;
    scopes_.push_back({brace->depth + 1, scope_.size(), rest[0].text() == "\"C\""});
    for (const Word& word : Words(rest.begin(), brace)) {
      if (!word.token->is_name()) continue;
      source_.namespaces.emplace_back(word.text(), file_);
      if (scope_.size() < kMaxScopeBytes) absl::StrAppend(&scope_, word.text(), "::");
    }
    return brace - words.begin() + 1;
  }

  size_t ReadAtNamespaceScope(Words words) {
    DeclarationReader reader(words, source_.macros, "");
    const size_t length = reader.Read();
    const auto count = [&](std::string_view brace) {
      return std::ranges::count(words.first(length), brace, &Word::text);
    };
    // The bracket that is left open may be a parenthesis inside the braces.
    if (reader.open_brace() != nullptr && count("{") > count("}")) {
      source_.unclosed_brace = {file_, reader.open_brace()->line};
    }
    const uint32_t position = Add(std::move(reader.result()), std::nullopt);
    if (reader.may_be_variable()) maybe_variables_.push_back(position);
    ReadMembers(reader.members(), reader.type_name(), position, 0);
    if (const Words variables = reader.host_variables(); !variables.empty()) {
      Add({.kind = Kind::kHostVariable,
           .tokens = {variables.front().token, variables.back().token + 1}},
          position);
    }
    return length;
  }

  void ReadMembers(Words words, std::string_view class_name, uint32_t parent, int nesting) {
    while (!words.empty() && nesting < kMaxClassNesting) {
      if (IsAnyOf(words[0].text(), {"public", "protected", "private", ":", ";"})) {
        words = words.subspan(1);
        continue;
      }
      DeclarationReader reader(words, source_.macros, class_name);
      words = words.subspan(reader.Read());
      if (reader.is_function()) {
        Add(std::move(reader.result()), parent);
      } else {
        ReadMembers(reader.members(), reader.type_name(), parent, nesting + 1);
      }
    }
  }

  uint32_t Add(Declaration declaration, std::optional<uint32_t> parent) {
    declaration.file = file_;
    declaration.parent = parent;
    if (declaration.kind == Kind::kKernel) declaration.scope = scope_;
    declaration.has_c_linkage = (!scopes_.empty() && scopes_.back().has_c_linkage) ||
                                (declaration.tokens.size() > 1 && declaration.tokens[1] == "\"C\"");
    declaration.is_in_std |= scope_.starts_with("std::");
    source_.declarations.push_back(std::move(declaration));
    return source_.declarations.size() - 1;
  }

  ParsedSource& source_;
  const uint32_t file_;
  std::vector<uint32_t>& maybe_variables_;
  std::vector<Scope> scopes_;
  std::string scope_;
};

std::vector<std::vector<Token>> TokenizeAll(std::span<const std::string> texts) {
  std::vector<std::vector<Token>> files;
  for (const std::string& text : texts) files.push_back(Tokenize(text));
  return files;
}

}  // namespace

bool IsAttribute(std::string_view word) {
  return (word.starts_with("__") && word.ends_with("__")) ||
         IsAnyOf(word, {"__declspec", "alignas", "decltype", "noexcept", "requires", "explicit"});
}

bool IsTypeKeyword(std::string_view word) {
  return IsAnyOf(
      word, {"auto",   "bool",      "char",          "class",  "concept",  "const",     "double",
             "enum",   "final",     "float",         "int",    "long",     "namespace", "operator",
             "short",  "signed",    "static_assert", "struct", "template", "typedef",   "typename",
             "union",  "unsigned",  "using",         "void",   "volatile", "static",    "extern",
             "inline", "constexpr", "friend"});
}

ParsedSource::ParsedSource(std::span<const std::string> all_texts)
    : texts(all_texts), files(TokenizeAll(texts)), macros(files) {
  std::vector<uint32_t> maybe_variables;
  for (uint32_t file = 0; file < files.size(); ++file) {
    FileSplitter(*this, file, maybe_variables).Split();
  }
  absl::flat_hash_set<std::string_view> defined, defined_on_device, declared_on_device;
  for (const Declaration& declaration : declarations) {
    if (declaration.names.empty()) continue;
    if (declaration.has_body) defined.insert(declaration.names[0]);
    if (declaration.kind == Kind::kKernel || declaration.kind == Kind::kDeviceFunction) {
      (declaration.has_body ? defined_on_device : declared_on_device).insert(declaration.names[0]);
    }
  }
  for (Declaration& declaration : declarations) {
    if (declaration.kind != Kind::kHostFunction || declaration.names.empty() ||
        declaration.parent) {
      continue;
    }
    // A definition needn't repeat its prototype's __device__, and the C functions that a device
    // has, such as printf, may be declared again.
    const std::string_view name = declaration.names[0];
    if (declaration.has_body
            ? declared_on_device.contains(name) && !defined_on_device.contains(name)
            : declaration.has_c_linkage && !defined.contains(name)) {
      declaration.kind = declaration.has_body ? Kind::kDeviceFunction : Kind::kTypeOrData;
    }
  }
  // Modules aren't linked, so a function that none of the files defines would be of no use.
  for (const uint32_t position : maybe_variables) {
    Declaration& declaration = declarations[position];
    if (declaration.kind != Kind::kKernel && !defined.contains(declaration.names[0])) {
      declaration.kind = Kind::kTypeOrData;
    }
  }
}

}  // namespace weft
