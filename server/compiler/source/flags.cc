#include "server/compiler/source/flags.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

absl::Status Refuse(const Module& module, std::string_view problem, std::string_view advice) {
  return MakeError(absl::StatusCode::kInvalidArgument, {.location = module.location}, problem,
                   advice);
}

bool AddMacro(std::string_view directive, std::string_view name, std::string_view value,
              ModuleOptions& options) {
  const std::string line = absl::StrCat(name, " ", value);
  const std::vector<Token> tokens = Tokenize(line);
  if (name.empty() || tokens.empty() || !tokens[0].is_name() ||
      tokens[0] != name.substr(0, name.find('(')) || tokens.back().kind == Token::Kind::kUnclosed ||
      absl::StripAsciiWhitespace(line).ends_with('\\') ||
      line.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos) {
    return false;
  }
  absl::StrAppend(&options.directives, "#undef ", tokens[0].text, "\n");
  if (directive == "define") absl::StrAppend(&options.directives, "#define ", line, "\n");
  return true;
}

bool AddFlag(std::string_view flag, ModuleOptions& options) {
  const std::pair<std::string_view, std::string_view> halves =
      absl::StrSplit(flag, absl::MaxSplits('=', 1));
  auto [name, value] = halves;
  if (absl::ConsumePrefix(&name, "-D")) {
    return AddMacro("define", name, flag.contains('=') ? value : "1", options);
  }
  if (absl::ConsumePrefix(&name, "-U")) return AddMacro("undef", name, "", options);
  if (!absl::ConsumePrefix(&name, "--") && !absl::ConsumePrefix(&name, "-")) return false;
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::contains(names, name);
  };
  int number = 0;
  if (name == "std" && absl::ConsumePrefix(&value, "c++")) {
    options.standard = value == "20" ? 20 : 17;  // The preludes need 17.
    return value == "11" || value == "14" || value == "17" || value == "20";
  }
  if (is({"arch", "gpu-architecture"})) {
    // Weft compiles for the GPU at hand, so only a suffix changes anything.
    if (value == "native") return true;
    const bool is_specific = absl::ConsumeSuffix(&value, "a");
    const bool is_valid =
        (absl::ConsumePrefix(&value, "sm_") || absl::ConsumePrefix(&value, "compute_")) &&
        absl::SimpleAtoi(value, &number) && number > 0;
    options.architecture = is_specific ? number : 0;
    return is_valid;
  }
  if (is({"use_fast_math", "extra-device-vectorization", "restrict"}) && value.empty()) {
    options.cuda_flags.push_back(absl::StrCat("--", name));
  } else if (is({"fmad", "ftz", "prec-div", "prec-sqrt"}) &&
             (value == "true" || value == "false")) {
    options.cuda_flags.push_back(absl::StrCat("--", name, "=", value));
  } else if (name == "maxrregcount" && absl::SimpleAtoi(value, &number) && number > 0) {
    options.cuda_flags.push_back(absl::StrCat("--maxrregcount=", number));
  } else if (is({"lineinfo", "generate-line-info"}) && value.empty()) {
    options.cuda_flags.emplace_back("--generate-line-info");
  } else {
    // These change nothing that Weft doesn't do anyway.
    return is({"O2", "O3", "w", "expt-relaxed-constexpr", "extended-lambda", "expt-extended-lambda",
               "device-int128"}) &&
           value.empty();
  }
  return true;
}

}  // namespace

absl::StatusOr<ModuleOptions> CheckOptions(const Module& module) {
  ModuleOptions options;
  for (const auto& [name, value] : module.defines) {
    if (!AddMacro("define", name, value, options)) {
      return Refuse(module, absl::StrCat("\"", absl::CHexEscape(name), "\" can't be defined so"),
                    "a define is a macro's name and one line of C++");
    }
  }
  for (const std::string& flag : module.flags) {
    if (!AddFlag(flag, options)) {
      return Refuse(module,
                    absl::StrCat("a module can't have the flag \"", absl::CHexEscape(flag), "\""),
                    "use --use_fast_math, --fmad=, --ftz=, --prec-div=, --prec-sqrt= (true or "
                    "false), --maxrregcount=N, --extra-device-vectorization, --restrict, "
                    "-lineinfo, -arch=sm_90a, --std=c++17, --std=c++20, -DNAME=VALUE or -UNAME");
    }
  }
  return options;
}

}  // namespace weft
