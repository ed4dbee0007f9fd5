#include "server/compiler/diagnostics.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/compiler/emit/generate.h"

namespace weft {
namespace {

constexpr size_t kMaxErrors = 4;
constexpr size_t kMaxLogBytes = 1 << 20;
constexpr size_t kMaxMessageBytes = 400;
constexpr size_t kNowhere = std::string_view::npos;

struct Diagnostic {
  std::optional<Location> location;
  std::string message;

  bool operator==(const Diagnostic&) const = default;
};

std::optional<uint32_t> LeadingNumber(std::string_view text) {
  uint32_t number = 0;
  const bool ok = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return ok ? std::optional(number) : std::nullopt;
}

// Reads "file:1:" and "file(1):" at a line's start, and "at line 1 of file" at its end.
std::optional<Location> UsersLocationIn(std::string_view line, const UnitText& text) {
  for (const auto& [label, file] : text.files()) {
    std::string_view rest = line;
    std::optional<uint32_t> number;
    if (absl::ConsumePrefix(&rest, label) && (rest.starts_with(':') || rest.starts_with('('))) {
      number = LeadingNumber(rest.substr(1));
    } else if (rest = line; absl::ConsumeSuffix(&rest, " of " + label)) {
      number = LeadingNumber(rest.substr(rest.rfind(' ') + 1));
    }
    if (number) return Location{file, *number};
  }
  return std::nullopt;
}

std::optional<std::string_view> ErrorIn(std::string_view line) {
  if (line.starts_with(' ') || line.starts_with("collect2") || line.contains("linker command")) {
    return std::nullopt;
  }
  for (const std::string_view mark : {"undefined reference to", "undefined symbol"}) {
    if (const size_t at = line.find(mark); at != kNowhere) return line.substr(at);
  }
  for (const std::string_view mark : {": error", ": fatal error", ": catastrophic error",
                                      "ptxas error", "ptxas fatal", "; error", "nvcc fatal"}) {
    const size_t at = line.find(mark);
    const size_t colon = at == kNowhere ? at : line.find(": ", at + mark.size());
    if (colon != kNowhere) return line.substr(colon + 2);
  }
  return std::nullopt;
}

std::string WithoutNoise(std::string_view message, const Unit& unit) {
  std::vector<std::pair<std::string, std::string>> noise = {
      {"#error directive: ", ""},        {"#error ", ""},
      {"static assertion failed: ", ""}, {"static assertion failed with ", ""},
      {" [-fpermissive]", ""},           {"weft_bundle_", "bundle "},
      {"weft_body", "the for_each body"}};
  for (const Unit::Member& member : unit.members) {
    const EntryNames names{member.key};
    noise.emplace_back(names.plain() + "_code::", "");
    noise.emplace_back(names.plain(), "the task");
  }
  message = absl::StripSuffix(message, ":");  // Lines of detail followed.
  return absl::StrReplaceAll(message.substr(0, message.find(" [with ")), noise)
      .substr(0, kMaxMessageBytes);
}

// An error inside a template is reported where the user's code instantiates it. GCC prints that
// place before the error, and the other compilers after it.
std::vector<Diagnostic> ReadLog(const Unit& unit, const UnitText& text, std::string_view log) {
  std::vector<Diagnostic> errors;
  std::optional<Location> instantiated_at;
  for (const std::string_view line : absl::StrSplit(log.substr(0, kMaxLogBytes), '\n')) {
    const std::optional<Location> location = UsersLocationIn(line, text);
    if (const std::optional<std::string_view> message = ErrorIn(line)) {
      if (errors.size() == 4 * kMaxErrors) break;
      errors.push_back({location ? location : instantiated_at, WithoutNoise(*message, unit)});
    } else if (line.contains(": In ") || line.contains(": At ")) {
      instantiated_at.reset();
    } else if (line.contains("   required from")) {
      if (!instantiated_at) instantiated_at = location;
    } else if (!errors.empty() && !errors.back().location && !line.contains("warning")) {
      errors.back().location = location;
    }
  }
  return errors;
}

// The task of the kernel whose text has that line, or else of the unit's only kernel.
std::string TaskAt(const Unit& unit, const Location& location) {
  for (const Unit::Member& member : unit.members) {
    const auto* for_each = std::get_if<ForEachKernel>(&member.kernel->code);
    const Location start = LocationOf(*member.kernel);
    if (for_each != nullptr && start.file == location.file && location.line >= start.line &&
        location.line - start.line <=
            std::ranges::count(absl::StripTrailingAsciiWhitespace(for_each->body), '\n')) {
      return member.kernel->task;
    }
  }
  return unit.members.size() == 1 ? unit.members[0].kernel->task : "";
}

// Returns the name that a message finds no declaration of; empty if it is about something else.
std::string_view MissingNameIn(std::string_view message) {
  const bool is_missing = message.contains("undefined") || message.contains("declared") ||
                          message.contains("no member") || message.contains("does not name");
  const size_t close = message.find_last_of("'\"", message.find("; did you mean"));
  if (!is_missing || close == kNowhere || close == 0) return "";
  const size_t open = message.find_last_of("'\":", close - 1);
  return open == kNowhere ? "" : message.substr(open + 1, close - open - 1);
}

std::string AdviceFor(const Unit& unit, const UnitText& text, std::string_view message) {
  const std::string_view missing = MissingNameIn(message);
  if (text.host_names().contains(missing)) {
    return absl::StrCat("\"", missing,
                        "\" is host code, which a task can't use; mark it __device__, "
                        "or __constant__ or constexpr if it is a constant");
  }
  const bool lacks_constructor =
      message.contains("constructor") || message.contains("no matching function");
  if ((lacks_constructor && text.has_host_constructors()) || message.contains("host function") ||
      message.contains("host variable")) {
    return "mark the functions and constructors that a task uses __device__";
  }
  if (!missing.empty() && !text.unknown_headers().empty()) {
    return absl::StrCat("if it comes from ", absl::StrJoin(text.unknown_headers(), " or "),
                        ", list that header's directory under the module's `include`");
  }
  if (message.contains("open source file") &&
      (message.contains("cooperative_groups") || message.contains("math_constants.h") ||
       message.contains("mma.h"))) {
    return "this header comes with the CUDA Toolkit; install that, or set WEFT_CUDA_HOME for weftd";
  }
  if (message.contains("open source file") || message.contains("No such file") ||
      message.contains("file not found")) {
    return "list the header's directory under the module's `include`";
  }
  if (message.contains("read-only") || message.contains("modifiable lvalue") ||
      message.contains("cannot assign to")) {
    return "what a task only reads is const; list data that it changes under `write` or `update`";
  }
  if (unit.toolchain == Toolchain::kHost && !missing.empty()) {
    return "a task that uses host code can't use CUDA's own functions and types";
  }
  if (unit.on_cpu && (message.contains(".target") || message.contains("cluster"))) {
    return "the CPU runs code as an sm_80 GPU does, with no clusters; run this task on a GPU";
  }
  return "";
}

absl::Status ExplainKernelName(const Kernel& kernel, std::string_view message) {
  const std::string& name = std::get<GlobalKernel>(kernel.code).name;
  return KernelError(
      kernel, absl::StrCat("the kernel \"", name, "\" or its symbols can't be found: ", message),
      message.contains("overloaded")
          ? "give a template its arguments, as in scale<float>, and overloads different names"
          : "give each name with its namespaces");
}

}  // namespace

absl::Status ExplainFailure(const Unit& unit, const UnitText& text, std::string_view log) {
  for (const SourceModule* module : unit.modules) {
    const auto& brace = module->outline.unclosed_brace;
    if (!brace || brace->file >= module->locations.size()) continue;
    const auto& [file, first_line] = module->locations[brace->file];
    return MakeError(absl::StatusCode::kInvalidArgument,
                     {.location = {file, first_line + brace->line}}, "this '{' is never closed");
  }
  const std::vector<Diagnostic> errors = ReadLog(unit, text, log);
  const auto first =
      std::ranges::find_if(errors, [](auto& error) { return error.location.has_value(); });
  if (first == errors.end()) {
    const std::string message(errors.empty() ? absl::StripAsciiWhitespace(log.substr(0, 2000))
                                             : errors[0].message);
    return KernelError(*unit.members[0].kernel, "compiling failed: " + message,
                       AdviceFor(unit, text, message));
  }
  const Location location = *first->location;
  if (location.file == kKernelNameFile && location.line - 1 < unit.members.size()) {
    const Kernel& kernel = *unit.members[location.line - 1].kernel;
    if (std::holds_alternative<GlobalKernel>(kernel.code)) {
      return ExplainKernelName(kernel, first->message);
    }
  }

  const std::string task = TaskAt(unit, location);
  std::string problem = absl::StrCat(task.empty() ? "" : "task \"" + task + "\": ", first->message);
  std::vector<Location> shown = {location};
  for (const Diagnostic& error : errors) {
    if (!error.location || error.location->file == kKernelNameFile ||
        std::ranges::contains(shown, *error.location) || shown.size() == kMaxErrors) {
      continue;
    }
    shown.push_back(*error.location);
    absl::StrAppend(&problem, "\n", error.location->file, ":", error.location->line, ": ",
                    error.message);
  }
  return MakeError(absl::StatusCode::kInvalidArgument, {.location = location, .task = task},
                   problem, AdviceFor(unit, text, first->message));
}

}  // namespace weft
