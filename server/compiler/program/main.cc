// weft-compile: one compilation, as toolchain.h describes. Its caller sets its limits.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/graph/error.h"
#include "server/compiler/files.h"
#include "server/compiler/program/nvrtc.h"
#include "server/compiler/program/ptx_commands.h"
#include "server/compiler/ptx/parser.h"
#include "server/protocol/toolchain.h"
#include "server/sandbox/enter.h"

namespace weft {
namespace {

using Words = std::vector<std::string>;

std::string Setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

// Returns `name` itself if none of the directories has such a program.
std::string FindProgram(const std::string& name, const Words& directories) {
  if (name.contains('/')) return name;
  for (const std::string& directory : directories) {
    std::string path = absl::StrCat(directory, "/", name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return name;
}

Words SearchPath() { return absl::StrSplit(Setting("PATH"), ':', absl::SkipEmpty()); }

// The child stays in this process's group, so that it is killed with it.
absl::Status Run(Words command, const Words& more = {}) {
  command.insert(command.end(), more.begin(), more.end());
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  if (posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ) != 0) {
    return absl::NotFoundError(absl::StrCat("the compiler \"", command[0], "\" can't be run"));
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0 ? absl::OkStatus() : absl::InvalidArgumentError("");
}

absl::Status WithAdvice(const absl::Status& status, std::string_view advice) {
  return absl::IsNotFound(status) ? MakeError(status.code(), {}, status.message(), advice) : status;
}

// `prepare` runs in the sandbox, before the compiler.
absl::Status RunHostCompiler(bool identify, const Words& flags, absl::Status (*prepare)()) {
  const std::string chosen = Setting("WEFT_CXX");
  Words command = {chosen.empty() ? "c++" : chosen, "-xc++", "-I.", "-O3", "-march=native",
                   "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math",
                   // PTX's memory has no types, and nvcc lets braces narrow.
                   "-fno-strict-aliasing", "-Wno-narrowing",
                   // A GPU's limit, which a fiber's stack has room for.
                   "-Werror=frame-larger-than=524288", "-fno-stack-protector", "-U_FORTIFY_SOURCE",
                   "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-pipe"};
  constexpr std::string_view kAdvice = "install g++ or clang++, or set WEFT_CXX for weftd";
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({FindProgram(command[0], SearchPath())}));
  if (identify) {
    std::cout << absl::StrJoin(command, " ") << std::endl;
    WEFT_RETURN_IF_ERROR(WithAdvice(Run(command, {"-E", "-dM", "/dev/null"}), kAdvice));
    if (Run(command, {kLimitRangeAnalysis, "-fsyntax-only", "/dev/null"}).ok())
      std::cout << kLimitRangeAnalysis;
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(prepare());
  // What no entry reaches is dropped, and whatever else is undefined is an error.
  command.insert(command.end(), {"-shared", "-Wl,--gc-sections,-z,defs,--as-needed", "-o",
                                 kUnitBinary, kUnitSource});
  return WithAdvice(Run(command, flags), kAdvice);
}

absl::Status UseHostCompiler(bool identify, const Words& flags) {
  return RunHostCompiler(identify, flags, absl::OkStatus);
}

std::string FindNvcc() {
  Words directories = SearchPath();
  if (const std::string home = Setting("WEFT_CUDA_HOME"); !home.empty()) {
    directories.insert(directories.begin(), home + "/bin");
  }
  directories.emplace_back("/usr/local/cuda/bin");
  return FindProgram("nvcc", directories);
}

// nvcc can't be asked for a mangled name. So each expression initialises a pointer, whose value is
// read from the PTX and then removed from it.
absl::Status BuildWithNvcc(const std::string& nvcc, const Words& flags) {
  constexpr std::string_view kPointer = "weft_address_";
  WEFT_ASSIGN_OR_RETURN(std::string source, ReadWholeFile(kUnitSource));
  WEFT_ASSIGN_OR_RETURN(const std::string expressions, ReadWholeFile(kUnitExpressions));
  Words names;
  for (const std::string_view expression : absl::StrSplit(expressions, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&source, "\n#line 1 \"", kUnitSource, "\"\n__device__ const void* ", kPointer,
                    names.size(), " = (const void*)", expression, ";\n");
    names.emplace_back();
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitSource, source));
  WEFT_RETURN_IF_ERROR(Run({nvcc, "-I.", "--expt-relaxed-constexpr", "--extended-lambda", "-ptx",
                            "-o", kUnitPtx, kUnitSource},
                           flags));
  WEFT_ASSIGN_OR_RETURN(const std::string ptx, ReadWholeFile(kUnitPtx));
  std::string kept;
  size_t copied = 0;
  const ptx::Module module = ptx::Parse(ptx);
  for (const ptx::Definition& definition : module.definitions) {
    const auto* pointer = std::get_if<ptx::Variable>(&definition);
    size_t number = 0;
    if (pointer == nullptr || !pointer->name.starts_with(kPointer) ||
        !absl::SimpleAtoi(pointer->name.substr(kPointer.size()), &number) ||
        number >= names.size()) {
      continue;
    }
    // The value is `name` or `generic(name)`.
    for (const std::string& token : pointer->initializer) {
      if (token != ")") names[number] = token;
    }
    kept.append(ptx, copied, pointer->begin - std::min(copied, pointer->begin));
    copied = pointer->end;
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitNames, absl::StrJoin(names, "\n") + "\n"));
  WEFT_RETURN_IF_ERROR(WritePinned(kept.append(ptx, copied)));
  if (std::ranges::any_of(
          flags, [](std::string_view flag) { return flag.starts_with(kVirtualArchitecture); }))
    return WriteWholeFile(kUnitBinary, "");
  return Run({nvcc, "-cubin", kAssemblerFusesNothing, "-o", kUnitBinary, kUnitPtx}, flags);
}

absl::Status UseNvcc(bool identify, const Words& flags) {
  const std::string nvcc = FindNvcc();
  const std::string chosen = Setting("NVCC_CCBIN");
  WEFT_RETURN_IF_ERROR(
      EnterCompilerSandbox({nvcc, FindProgram(chosen.empty() ? "gcc" : chosen, SearchPath())}));
  if (identify) std::cout << kAssemblerFusesNothing << std::endl;
  return WithAdvice(identify ? Run({nvcc, "--version"}) : BuildWithNvcc(nvcc, flags),
                    "`compiler: nvcc` needs nvcc in WEFT_CUDA_HOME/bin, on weftd's PATH or in "
                    "/usr/local/cuda/bin");
}

absl::Status UseNvrtc(bool identify, const Words& flags) {
  WEFT_ASSIGN_OR_RETURN(const Nvrtc nvrtc, Nvrtc::Load());
  if (identify) {
    std::cout << nvrtc.Identity();
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({nvrtc.path()}));
  WEFT_ASSIGN_OR_RETURN(const std::string source, ReadWholeFile(kUnitSource));
  WEFT_ASSIGN_OR_RETURN(const std::string lines, ReadWholeFile(kUnitExpressions));
  const Words expressions = absl::StrSplit(lines, '\n', absl::SkipEmpty());
  WEFT_ASSIGN_OR_RETURN(const Nvrtc::Output output, nvrtc.Compile(source, expressions, flags));
  std::cout << output.log;
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitNames, absl::StrJoin(output.names, "\n") + "\n"));
  WEFT_RETURN_IF_ERROR(WritePinned(output.ptx));
  return WriteWholeFile(kUnitBinary, output.cubin);
}

absl::Status UsePtx(bool identify, const Words&) {
  return identify ? absl::OkStatus() : ReadPtxModule();
}

absl::Status Main(const Words& words) {
  if (words.size() >= 2 && words[0] == "rewrite") return MakeVariants(std::span(words).subspan(2));
  if (words.size() >= 2 && words[0] == "instrument")
    return InstrumentKernels(std::span(words).subspan(2));
  if (words.size() == 2 && words[0] == "summarise") return SummariseKernels();
  if (words.size() == 2 && words[0] == "lift") return LiftKernels();
  if (words.size() >= 2 && words[0] == "finish")
    return FinishSpecialised(std::span(words).subspan(2));
  setenv("LC_ALL", "C", /*replace=*/1);  // The log is parsed.
  setenv("TMPDIR", std::filesystem::current_path().c_str(), /*replace=*/1);
  if (words.size() >= 2 && words[0] == "translate") {
    // Translated code needs nothing of C++'s library, and links faster without it.
    Words flags = {"-std=c++17", "-w", "-fno-exceptions", "-nodefaultlibs", "-lm", "-lc", "-lgcc"};
    flags.insert(flags.end(), words.begin() + 2, words.end());
    return RunHostCompiler(/*identify=*/false, flags, TranslateForCpu);
  }
  if (words.size() >= 2 && (words[0] == "identify" || words[0] == "build")) {
    constexpr absl::Status (*kUses[])(bool, const Words&) = {UseHostCompiler, UseNvrtc, UseNvcc,
                                                             UsePtx};
    for (size_t number = 0; number < std::size(kUses); ++number) {
      if (words[1] != kToolchainNames[number]) continue;
      return kUses[number](words[0] == "identify", {words.begin() + 2, words.end()});
    }
  }
  return absl::FailedPreconditionError(
      "usage: weft-compile identify|build|rewrite|summarise|lift|finish|instrument|translate "
      "host|nvrtc|nvcc|ptx "
      "[FLAG]...\n"
      "  weftd runs this program; `weft run` compiles a job");
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const absl::Status status = weft::Main({argv + 1, argv + argc});
  if (status.ok()) return 0;
  std::cerr << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? weft::kSourceRefused : weft::kToolchainUnusable;
}
