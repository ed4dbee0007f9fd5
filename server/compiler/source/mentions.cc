#include "server/compiler/source/mentions.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/compiler/source/outline.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Names = absl::flat_hash_set<std::string_view>;

bool IsQualified(std::span<const Token> tokens, size_t at) {
  return at > 0 && tokens[at - 1] == "::";
}

class MentionFinder {
 public:
  explicit MentionFinder(const Kernel& kernel) : kernel_(kernel) {}

  absl::Status operator()(const ForEachKernel& code) {
    Names own(kIndexNames, kIndexNames + code.rank);
    for (const BodyName& name : code.names) {
      for (const std::string_view part : absl::StrSplit(name.name, '.')) {
        WEFT_RETURN_IF_ERROR(CheckName(part));
      }
      own.insert(std::string_view(name.name).substr(0, name.name.find('.')));
      WEFT_RETURN_IF_ERROR(AddType(name.type));
      if (name.kind == BodyName::Kind::kReduce) WEFT_RETURN_IF_ERROR(AddOperator(name.op));
    }
    return AddCode(code.body, LocationOf(kernel_), own);
  }

  absl::Status operator()(const FusedKernel& code) {
    for (const auto* members : {&code.loops, &code.tail}) {
      for (const FusedKernel::Member& member : *members) WEFT_RETURN_IF_ERROR((*this)(member.code));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const FoldKernel& code) {
    WEFT_RETURN_IF_ERROR(AddType(code.type));
    return AddOperator(code.op);
  }

  absl::Status operator()(const GlobalKernel& code) {
    for (const SymbolUse& symbol : code.symbols) WEFT_RETURN_IF_ERROR(AddName(symbol.name));
    return AddName(code.name);
  }

  absl::Status operator()(const CaptureFunction&) { return absl::OkStatus(); }

  Mentions Take() { return std::move(mentions_); }

 private:
  absl::Status CheckName(std::string_view name) const {
    if (IsCppName(name)) return absl::OkStatus();
    return KernelError(kernel_, absl::StrCat("\"", absl::CHexEscape(name), "\" is not a C++ name"));
  }

  absl::Status AddType(const ElementType& type) {
    if (type.dtype == DType::kF16) mentions_.names.insert("__half");
    if (type.dtype == DType::kBf16) mentions_.names.insert("__nv_bfloat16");
    if (IsComplex(type.dtype)) mentions_.names.insert("weft");
    if (type.dtype != DType::kStruct) return absl::OkStatus();
    return AddName(type.struct_name);
  }

  absl::Status AddName(std::string_view name) {
    WEFT_RETURN_IF_ERROR(CheckName(name));
    return AddCode(name, LocationOf(kernel_), {});
  }

  absl::Status AddOperator(const Operator& op) {
    if (op.combine.empty()) {
      if (Names{"sum", "product", "min", "max", "and", "or", "xor"}.contains(op.name)) {
        return absl::OkStatus();
      }
      return KernelError(kernel_, absl::StrCat("operator \"", op.name, "\" has no `combine`"));
    }
    WEFT_RETURN_IF_ERROR(AddCode(op.identity, LocationOf(op), {}));
    return AddCode(op.combine, LocationOf(op), {"a", "b"});
  }

  absl::Status AddCode(std::string_view code, const Location& location, Names own) {
    const std::string text = CleanText(code);
    const std::vector<Token> tokens = Tokenize(text);
    WEFT_RETURN_IF_ERROR(CheckBrackets(tokens, location));
    const Names before_a_use = {"return",    "else",   "do",       "case",      "const",
                                "constexpr", "static", "volatile", "struct",    "namespace",
                                "sizeof",    "using",  "enum",     "typename",  "not",
                                "and",       "or",     "typedef",  "__shared__"};
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (tokens[at].is_name() && (!own.contains(tokens[at].text) || IsQualified(tokens, at))) {
        mentions_.words.emplace(tokens[at].text);
      }
      if (std::string name = StdNameAt(tokens, at); !name.empty())
        mentions_.words.insert(std::move(name));
    }
    for (size_t at = 0; at < tokens.size(); ++at) {
      const Token& token = tokens[at];
      mentions_.has_directives |= token.kind == Token::Kind::kDirective && token != "pragma";
      if (!token.is_name() || own.contains(token.text)) continue;
      mentions_.knows_its_location |= RevealsLocation(token.text);
      const Token& previous = tokens[at == 0 ? 0 : at - 1];
      if (at > 0 && (previous == "." || (at > 1 && previous == "::" && tokens[at - 2] == "weft"))) {
        continue;
      }
      const bool is_declared = at > 0 && at + 1 < tokens.size() && previous.is_name() &&
                               !before_a_use.contains(previous.text) &&
                               (tokens[at + 1] == "=" || tokens[at + 1] == ";");
      if (is_declared) {
        own.insert(token.text);
      } else {
        mentions_.names.emplace(token.text);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckBrackets(const std::vector<Token>& tokens, const Location& location) const {
    const auto refuse = [&](const Token& token, std::string_view problem) {
      return MakeError(
          absl::StatusCode::kInvalidArgument,
          {.location = {location.file, location.line + token.line}, .task = kernel_.task}, problem);
    };
    constexpr std::string_view kOpening = "([{";
    constexpr std::string_view kClosing = ")]}";
    std::vector<Token> open;
    for (const Token& token : tokens) {
      if (token.kind == Token::Kind::kUnclosed) {
        return refuse(token, "this comment or string is never closed");
      }
      if (token.kind != Token::Kind::kSymbol) continue;
      if (kOpening.contains(token.text)) open.push_back(token);
      if (!kClosing.contains(token.text)) continue;
      if (open.empty()) {
        return refuse(token, absl::StrCat("this '", token.text, "' has nothing to close"));
      }
      if (kOpening.find(open.back().text) != kClosing.find(token.text)) break;
      open.pop_back();
    }
    if (open.empty()) return absl::OkStatus();
    return refuse(open.back(), absl::StrCat("this '", open.back().text, "' is never closed"));
  }

  const Kernel& kernel_;
  Mentions mentions_;
};

}  // namespace

absl::StatusOr<Mentions> MentionsOf(const Kernel& kernel) {
  MentionFinder finder(kernel);
  WEFT_RETURN_IF_ERROR(std::visit(finder, kernel.code));
  return finder.Take();
}

Location LocationOf(const Kernel& kernel) {
  if (kernel.location.file.empty() && std::holds_alternative<ForEachKernel>(kernel.code)) {
    return {kernel.task.empty() ? "for_each" : "task " + kernel.task,
            std::max(kernel.location.line, 1U)};
  }
  return kernel.location;
}

Location LocationOf(const Operator& op) {
  return op.location.file.empty() ? Location{"operator " + op.name, 1} : op.location;
}

absl::Status KernelError(const Kernel& kernel, std::string_view problem, std::string_view advice) {
  return MakeError(
      absl::StatusCode::kInvalidArgument, {.location = kernel.location, .task = kernel.task},
      kernel.task.empty() ? problem : absl::StrCat("task \"", kernel.task, "\": ", problem),
      advice);
}

}  // namespace weft
