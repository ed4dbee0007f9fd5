#include "server/compiler/source/simple_code.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Words = std::initializer_list<std::string_view>;
using Reach = BodyName::Reach;

constexpr std::string_view kIndices = "ijkl";
// A simple body is compiled five times over, with several elements of each array in registers.
constexpr size_t kMaxBodyTokens = 2048;
constexpr size_t kMaxNames = 32;

bool IsAnyOf(const Token& token, Words words) { return std::ranges::contains(words, token.text); }

// Names with two underscores are the compiler's. These are its pure functions and its types.
bool IsPureIntrinsic(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {
      "__device__",  "__forceinline__", "__h",    "__nv_bfloat16", "__bfloat16", "__f",
      "__double",    "__int",           "__uint", "__ll2",         "__ull2",     "__longlong",
      "__dadd",      "__dsub",          "__dmul", "__ddiv",        "__drcp",     "__dsqrt",
      "__exp",       "__log",           "__sinf", "__cosf",        "__tanf",     "__powf",
      "__saturatef", "__popc",          "__clz",  "__brev",        "__mul",      "__umul"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// Tokens with their brackets matched. Past either end there is an empty token.
class Code {
 public:
  explicit Code(std::string_view source) : text_(CleanText(source)), tokens_(Tokenize(text_)) {
    partners_.resize(tokens_.size(), -1);
    std::vector<int> open;
    for (int at = 0; at < size(); ++at) {
      if (Opens(at)) open.push_back(at);
      if (!Closes(at) || open.empty()) continue;
      partners_[at] = open.back();
      partners_[open.back()] = at;
      open.pop_back();
    }
  }
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  std::string_view text() const { return text_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  const Token& operator[](int at) const {
    static constexpr Token kNothing = {Token::Kind::kSymbol, "", 0};
    return at < 0 || at >= size() ? kNothing : tokens_[at];
  }
  bool Opens(int at) const { return IsAnyOf((*this)[at], {"(", "[", "{"}); }
  bool Closes(int at) const { return IsAnyOf((*this)[at], {")", "]", "}"}); }
  int PartnerOf(int bracket) const { return partners_[bracket]; }
  // What follows the token, or its whole bracket.
  int Next(int at) const { return std::max(at, PartnerOf(at)) + 1; }

  // Whether the token and the next are written with nothing between them.
  bool Touches(int at) const {
    return (*this)[at].text.data() + (*this)[at].text.size() == (*this)[at + 1].text.data();
  }

  // "=" or "+=", but not "==" or "<=".
  bool Assigns(int at) const {
    return (*this)[at] == "=" && (*this)[at + 1] != "=" &&
           !IsAnyOf((*this)[at - 1], {"=", "!", "<", ">"});
  }

  // Whether a value or a type surely ends here, so that no expression begins with the next token.
  bool EndsOperand(int at) const {
    const Token& token = (*this)[at];
    if (token != ")") {
      return token.kind == Token::Kind::kNumber || token == "]" || IsPlainName(token);
    }
    const int open = PartnerOf(at);
    if (IsAnyOf((*this)[open - 1], {"if", "switch", "constexpr"})) return false;
    if (IsPlainName((*this)[open - 1])) return true;
    // It is not known which names are types, so only arithmetic shows that this is no cast.
    bool computes = (*this)[at - 1].kind == Token::Kind::kNumber;
    for (int inner = open + 1; inner < at; inner = Next(inner)) {
      if ((*this)[inner] == "<") break;
      computes |= IsAnyOf((*this)[inner], {"+", "-", "/", "%", "^", "|"});
    }
    return computes;
  }

 private:
  // Not a keyword that an expression may follow.
  static bool IsPlainName(const Token& token) {
    return token.is_name() &&
           !IsAnyOf(token, {"return", "else", "case", "sizeof", "and", "or", "not", "xor", "bitor",
                            "compl", "not_eq", "noexcept"});
  }

  std::string text_;
  std::vector<Token> tokens_;
  std::vector<int> partners_;
};

// Neither the address of anything nor a cast to a reference: with those an element leads to its
// neighbours.
bool IsHarmlessAmpersand(const Code& code, int at) {
  if (code[at - 1] == "&" && code.Touches(at - 1)) return code[at - 2] != "&";
  const bool doubled = code[at] == "and" || (code[at + 1] == "&" && code.Touches(at));
  const Token& next = code[at + (doubled && code[at] == "&" ? 2 : 1)];
  const bool operand_follows = next.is_name() || next.kind == Token::Kind::kNumber ||
                               IsAnyOf(next, {"(", "~", "!", "-", "="});
  return operand_follows &&
         (doubled || next.kind == Token::Kind::kNumber || next == "~" || code.EndsOperand(at - 1));
}

Objection ExamineName(const Code& code, int at) {
  const Token& name = code[at];
  if (IsAnyOf(name, {"for", "while", "do", "goto"})) return "has a loop";
  const bool refused =
      IsAnyOf(name, {"threadIdx", "blockIdx",     "blockDim", "gridDim", "asm",    "volatile",
                     "extern",    "decltype",     "typeof",   "bitand",  "printf", "assert",
                     "malloc",    "free",         "new",      "delete",  "clock",  "clock64",
                     "throw",     "operator",     "struct",   "union",   "enum",   "typedef",
                     "using",     "thread_local", "_Pragma",  "and_eq",  "or_eq",  "xor_eq"}) ||
      (name == "class" && !IsAnyOf(code[at - 1], {"<", ","})) || name.text.starts_with("weft_") ||
      (name.text.starts_with("__") && !IsPureIntrinsic(name.text)) ||
      (name == "weft" && !IsAnyOf(code[at + 2], {"uniform", "normal", "c64", "c128"}));
  if (refused) return absl::StrCat("uses `", name.text, "`");
  return std::nullopt;
}

// What holds for bodies, operators and modules alike.
Objection ExamineTokens(const Code& code) {
  for (const std::string_view spelling : {"\\", "<%", "%:", "<:"}) {
    if (code.text().contains(spelling)) return absl::StrCat("has `", spelling, "`");
  }
  for (int at = 0; at < code.size(); ++at) {
    const Token& token = code[at];
    if ((code.Opens(at) || code.Closes(at)) && code.PartnerOf(at) < 0) return "has an odd bracket";
    if ((token == "&" || token == "and") && !IsHarmlessAmpersand(code, at)) {
      return "may take an address";
    }
    const bool may_be_lambda =
        token == "[" && (code[at - 1] == "auto" || !code.EndsOperand(at - 1));
    if (may_be_lambda || (token == "(" && code[at + 1] == "{")) {
      return "has a lambda, or statements in an expression";
    }
    if (!token.is_name()) continue;
    if (Objection objection = ExamineName(code, at)) return objection;
  }
  return std::nullopt;
}

Objection ExamineUsersText(const Code& code, const MacroNames& macros) {
  for (int at = 0; at < code.size(); ++at) {
    const Token& token = code[at];
    if (token.kind == Token::Kind::kDirective) return "has a preprocessor directive";
    if (token == "static") return "uses `static`";
    if (macros.contains(token.text)) return absl::StrCat("uses the macro ", token.text);
  }
  return ExamineTokens(code);
}

Objection ExamineModuleText(const Code& code, const SourceModule& module) {
  int depth = 0;
  for (int at = 0; at < code.size(); ++at) {
    const Token& token = code[at];
    depth += (token == "{") - (token == "}");
    if (token == "static" && depth > 0) return "uses `static` in a function";
    if (token.kind == Token::Kind::kHeaderName && !module.headers.contains(token.header())) {
      return absl::StrCat("includes ", token.text);
    }
    if (token.kind != Token::Kind::kDirective) continue;
    if (token == "pragma" && code[at + 1] != "once") return "has a #pragma";
    if (token != "define") continue;
    for (int word = at + 2; word < code.size() && code[word].kind != Token::Kind::kDirectiveEnd;
         ++word) {
      if (code[word].kind != Token::Kind::kNumber && !IsAnyOf(code[word], {"-", "+", "."})) {
        return absl::StrCat("defines ", code[at + 1].text, " as more than a number");
      }
    }
  }
  return ExamineTokens(code);
}

// A body that has passed ExamineUsersText: it has no types, lambdas or loops of its own.
class BodyReader {
 public:
  BodyReader(const Code& code, const ForEachKernel& kernel) : code_(code), kernel_(kernel) {
    for (const BodyName& name : kernel.names) {
      if (name.rank > 0) arrays_[name.name];
    }
  }

  // An index that stands in an expression is being used. Anywhere else it may be being declared.
  bool MayShadowAnIndex() const {
    int depth = 0;
    std::optional<int> expression_depth;
    for (int at = 0; at < code_.size(); ++at) {
      depth += code_.Opens(at) - code_.Closes(at);
      const bool ends = code_[at] == ";" || code_[at] == ",";
      if (expression_depth && depth < *expression_depth + ends) expression_depth.reset();
      if (expression_depth) continue;
      if (IsIndex(code_[at])) return true;
      if (code_.Assigns(at) || code_[at] == "return") expression_depth = depth;
      if (code_[at] == "(" && HoldsOnlyExpressions(at)) {
        at = code_.PartnerOf(at);
        --depth;
      }
    }
    return false;
  }

  void FindAccesses() {
    int depth = 0;
    bool may_have_returned = false;
    int next_target = 0;  // Where an assignment that surely happens could start.
    for (int at = 0; at < code_.size(); ++at) {
      depth += code_.Opens(at) - code_.Closes(at);
      may_have_returned |= code_[at] == "return";
      if (code_[at] == ";") ++statement_;
      if (depth == 0 && IsAnyOf(code_[at], {";", "}"})) next_target = at + 1;
      const auto array = arrays_.find(code_[at].text);
      if (array == arrays_.end()) continue;
      if (code_[at + 1] == "." && IsAnyOf(code_[at + 2], {"extent", "size"})) continue;
      const bool own = HasOwnIndices(at + 1);
      const bool assigned = own && at == next_target && !may_have_returned &&
                            code_.Assigns(code_.PartnerOf(at + 1) + 1);
      if (assigned) next_target = code_.PartnerOf(at + 1) + 2;
      Note(array->second, own, assigned);
    }
  }

  Reach ReachOf(const BodyName& name) const {
    // A bundle's member is never found, and is left alone like an array that isn't used.
    if (name.kind == BodyName::Kind::kReduce || name.rank == 0 || name.rank != kernel_.rank) {
      return Reach::kAnywhere;
    }
    return arrays_.at(name.name).reach.value_or(Reach::kAnywhere);
  }

 private:
  struct Accesses {
    std::optional<Reach> reach;
    int first_statement = 0;
  };

  void Note(Accesses& array, bool own, bool assigned) const {
    if (!own) {
      array.reach = Reach::kAnywhere;
    } else if (!array.reach) {
      array = {assigned ? Reach::kAssigned : Reach::kOwnElement, statement_};
    } else if (array.reach == Reach::kAssigned && array.first_statement == statement_) {
      array.reach = Reach::kOwnElement;
    }
  }

  bool IsIndex(const Token& token) const {
    return token.text.size() == 1 && kIndices.substr(0, kernel_.rank).contains(token.text);
  }

  bool HasOwnIndices(int at) const {
    for (uint32_t d = 0; d < kernel_.rank; ++d, at += 2) {
      if (code_[at] != (d == 0 ? "(" : ",") || code_[at + 1] != kIndices.substr(d, 1)) return false;
    }
    return kernel_.rank > 0 && code_[at] == ")";
  }

  // The arguments of an array or of a member function, or a condition that declares nothing.
  bool HoldsOnlyExpressions(int open) const {
    if (code_[open - 2] == "." || arrays_.contains(code_[open - 1].text)) return true;
    if (!IsAnyOf(code_[open - 1], {"if", "switch"})) return false;
    for (int at = open + 1; at < code_.PartnerOf(open); at = code_.Next(at)) {
      if (code_.Assigns(at) || IsAnyOf(code_[at], {";", "{"})) return false;
    }
    return true;
  }

  const Code& code_;
  const ForEachKernel& kernel_;
  absl::flat_hash_map<std::string_view, Accesses> arrays_;
  int statement_ = 0;
};

}  // namespace

void AddMacrosOf(const SourceModule& module, MacroNames& macros) {
  const auto add = [&](std::string_view text) {
    const std::vector<Token> tokens = Tokenize(text);
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      if (tokens[at].kind == Token::Kind::kDirective && IsAnyOf(tokens[at], {"define", "undef"})) {
        macros.emplace(tokens[at + 1].text);
      }
    }
  };
  for (const std::string& text : module.texts) add(text);
}

Objection ExamineModule(const SourceModule& module) {
  if (module.needs_nvcc || !module.options.cuda_flags.empty() || module.options.architecture != 0)
    return "has a compiler or flags";
  if (module.outline.has_mutable_variables) return "has variables";
  for (const std::string& text : module.texts) {
    if (Objection objection = ExamineModuleText(Code(text), module)) return objection;
  }
  return std::nullopt;
}

Objection ExamineOperator(const Operator& op, const ElementType& type, const MacroNames& macros) {
  if (type.dtype == DType::kStruct) return "has elements that are structs";
  if (!op.commutative) return "reduces with an operator that isn't commutative";
  for (const std::string* text : {&op.identity, &op.combine}) {
    if (const Objection objection = ExamineUsersText(Code(*text), macros)) {
      return absl::StrCat("reduces with an operator that ", *objection);
    }
  }
  return std::nullopt;
}

Objection ExamineBody(ForEachKernel& kernel, const MacroNames& macros) {
  for (const BodyName& name : kernel.names) {
    if (Objection objection = ExamineOperator(name.op, name.type, macros)) return objection;
    if (Objection objection = ExamineUsersText(Code(name.name), macros)) return objection;
  }
  for (const char& index : kIndices) {
    if (macros.contains(std::string_view(&index, 1))) return "has an index that is a macro";
  }
  const Code code(kernel.body);
  if (code.size() > kMaxBodyTokens || kernel.names.size() > kMaxNames) return "is too large";
  if (Objection objection = ExamineUsersText(code, macros)) return objection;
  BodyReader reader(code, kernel);
  if (reader.MayShadowAnIndex()) return "may declare one of its indices again";
  reader.FindAccesses();
  for (BodyName& name : kernel.names) name.reach = reader.ReachOf(name);
  return std::nullopt;
}

}  // namespace weft
