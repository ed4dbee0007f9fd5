#include "client/jobfile/document.h"

#include <algorithm>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/formats/file.h"
#include "client/transport/error.h"

namespace weft::client {
namespace {

constexpr std::string_view kValuesOfData[] = {"data", "", "values"};

// The parser often stumbles a line after the cause, and some causes can't be seen.
std::string SyntaxAdvice(std::string_view text, uint32_t error_line) {
  uint32_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (++number > error_line) break;
    if (line.starts_with("```")) return absl::StrCat("remove the Markdown fence on line ", number);
    if (number + 1 < error_line) continue;
    if (line.contains("\u00A0")) {
      return absl::StrCat("line ", number, " has a no-break space; type a plain one");
    }
    if (line.substr(0, line.find_first_not_of(" \t")).contains('\t')) {
      return absl::StrCat("line ", number, " is indented with a tab; use spaces");
    }
  }
  return "check the indentation and the brackets, and put in quotes any value that has \": \", or "
         "that has a comma or a bracket inside { } or [ ]";
}

// JSON escapes a character past U+FFFF as two surrogates, which the parser refuses.
std::string JoinSurrogates(std::string_view text) {
  const auto half_at = [text](size_t at, uint32_t first) -> std::optional<uint32_t> {
    uint32_t unit = 0;
    if (at + 6 > text.size() || text.substr(at, 2) != "\\u" ||
        !absl::SimpleHexAtoi(text.substr(at + 2, 4), &unit) || unit - first >= 0x400) {
      return std::nullopt;
    }
    return unit - first;
  };
  std::string joined;
  size_t copied = 0;
  for (size_t at = text.find('\\'); at != text.npos; at = text.find('\\', at + 2)) {
    const std::optional<uint32_t> high = half_at(at, 0xD800);
    const std::optional<uint32_t> low = half_at(at + 6, 0xDC00);
    if (!high || !low) continue;
    absl::StrAppend(&joined, text.substr(copied, at - copied), "\\U",
                    absl::Hex(0x10000 + (*high << 10) + *low, absl::kZeroPad8));
    copied = at + 12;
  }
  joined.append(text.substr(copied));
  return joined;
}

Refusal Describe(const yaml::ParseError& error, std::string_view text, std::string_view file) {
  using enum yaml::ParseError::Kind;
  uint32_t line = error.line;
  const auto refusal = [&](std::string problem, std::string advice = "") {
    return Refusal{.file = ValidUtf8(file),
                   .line = line,
                   .problem = std::move(problem),
                   .advice = std::move(advice)};
  };
  switch (error.kind) {
    case kStrayText:
      return refusal("this isn't valid YAML: " + error.detail);
    case kEmpty:
      return refusal("the file is empty", "list data and tasks");
    case kSecondDocument:
      return refusal("a second document starts here", "keep one job a file");
    case kTooDeep:
      return refusal(absl::StrCat("lists and maps nest more than ", yaml::kMaxDepth, " deep"));
    case kTooManyAliases:
      return refusal(
          absl::StrCat("aliases expand to more than ", yaml::kMaxAliasedNodes, " values"),
          "say what repeats with for, repeat or fill");
    default:
      line = std::min<uint32_t>(line, std::ranges::count(text, '\n') + !text.ends_with('\n'));
      return refusal("this isn't valid YAML: " + error.detail, SyntaxAdvice(text, line));
  }
}

}  // namespace

Document::Document(std::string_view source, std::string_view file) try : yaml
  ::Document(JoinSurrogates(source), ValidUtf8(file), yaml::Keys::kResolved, kValuesOfData) {}
catch (const yaml::ParseError& error) {
  throw Describe(error, source, file);
}

absl::Status StatusOf(const Refusal& refusal) {
  const std::string problem =
      refusal.subject.empty() ? refusal.problem : refusal.subject + ": " + refusal.problem;
  v1::Error error = ErrorOf(FileError(refusal.file, refusal.line, problem, refusal.advice));
  error.set_code(static_cast<int>(refusal.code));
  error.set_task(refusal.task);
  error.set_data(refusal.data);
  return ToStatus(error);
}

v1::Location LocationOf(const Node& node) {
  v1::Location location;
  location.set_file(*node.file);
  location.set_line(node.line);
  return location;
}

}  // namespace weft::client
