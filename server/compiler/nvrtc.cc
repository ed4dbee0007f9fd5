#include "server/compiler/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/graph/error.h"
#include "server/compiler/files.h"
#include "server/protocol/toolchain.h"
#include "server/sandbox/enter.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

struct Nvrtc {
  void* library;
  fs::path path;
  int major = 0;
  int minor = 0;
};

#define WEFT_NVRTC(nvrtc, function) \
  reinterpret_cast<decltype(&(function))>(dlsym((nvrtc).library, #function))

// An empty directory stands for the loader's path.
std::vector<fs::path> LibraryDirectories() {
  std::vector<fs::path> directories;
  for (const char* variable : {"WEFT_CUDA_HOME", "CUDA_HOME"}) {
    const char* home = std::getenv(variable);
    if (home == nullptr || *home == '\0') continue;
    directories.push_back(fs::path(home) / "lib64");
    directories.push_back(fs::path(home) / "lib");
  }
  directories.insert(directories.end(), {"", "/usr/local/cuda/lib64"});
  return directories;
}

absl::StatusOr<Nvrtc> Load() {
  for (const fs::path& directory : LibraryDirectories()) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      Nvrtc nvrtc{.library = dlopen((directory / name).c_str(), RTLD_LAZY)};
      if (nvrtc.library == nullptr) continue;
      const auto version = WEFT_NVRTC(nvrtc, nvrtcVersion);
      Dl_info info;
      if (dladdr(reinterpret_cast<void*>(version), &info) == 0) continue;
      version(&nvrtc.major, &nvrtc.minor);
      nvrtc.path = fs::canonical(info.dli_fname);
      // NVRTC asks the loader for this by name, and its directory may not be on the loader's path.
      const std::string builtins =
          absl::StrCat("libnvrtc-builtins.so.", nvrtc.major, ".", nvrtc.minor);
      dlopen((nvrtc.path.parent_path() / builtins).c_str(), RTLD_LAZY);
      return nvrtc;
    }
  }
  return absl::NotFoundError(
      "NVRTC (libnvrtc.so.13 or .12) was not found\n"
      "  install the CUDA Toolkit, or set WEFT_CUDA_HOME for weftd to where it is");
}

std::vector<std::string> FixedFlags(const Nvrtc& nvrtc) {
  const fs::path include = nvrtc.path.parent_path().parent_path() / "include";
  std::vector<std::string> flags = {"-I.",
                                    "-I" + include.string(),
                                    "-I" + (include / "cccl").string(),
                                    "--device-int128",
                                    "--ptxas-options=--verbose",
                                    kAssemblerFusesNothing};
  // NVRTC's own cache would load the driver.
  if (std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 9)) flags.emplace_back("--no-cache");
  return flags;
}

template <typename GetSize, typename Get>
std::string Fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

absl::StatusOr<std::string> IdentifyNvrtc() {
  WEFT_ASSIGN_OR_RETURN(const Nvrtc nvrtc, Load());
  std::string identity = absl::StrCat(nvrtc.path.string(), " ", fs::file_size(nvrtc.path));
  for (const std::string& flag : FixedFlags(nvrtc)) absl::StrAppend(&identity, " ", flag);
  int count = 0;
  WEFT_NVRTC(nvrtc, nvrtcGetNumSupportedArchs)(&count);
  std::vector<int> architectures(count);
  WEFT_NVRTC(nvrtc, nvrtcGetSupportedArchs)(architectures.data());
  return absl::StrCat(identity, kArchitecturesMark, absl::StrJoin(architectures, " "));
}

absl::StatusOr<std::string> BuildWithNvrtc(std::span<const std::string> flags) {
  WEFT_ASSIGN_OR_RETURN(const Nvrtc nvrtc, Load());
  WEFT_RETURN_IF_ERROR(EnterCompilerSandbox({nvrtc.path}));
  WEFT_ASSIGN_OR_RETURN(const std::string source, ReadWholeFile(kUnitSource));
  WEFT_ASSIGN_OR_RETURN(const std::string expression_lines, ReadWholeFile(kUnitExpressions));
  const std::vector<std::string> expressions =
      absl::StrSplit(expression_lines, '\n', absl::SkipEmpty());

  nvrtcProgram program = nullptr;
  if (WEFT_NVRTC(nvrtc, nvrtcCreateProgram)(&program, source.c_str(), kUnitSource, 0, nullptr,
                                            nullptr) != NVRTC_SUCCESS) {
    return absl::InternalError("NVRTC couldn't make a program");
  }
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, WEFT_NVRTC(nvrtc, nvrtcDestroyProgram));
  for (const std::string& expression : expressions) {
    WEFT_NVRTC(nvrtc, nvrtcAddNameExpression)(program, expression.c_str());
  }
  const std::vector<std::string> fixed_flags = FixedFlags(nvrtc);
  std::vector<const char*> options;
  for (const std::string& flag : fixed_flags) options.push_back(flag.c_str());
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const nvrtcResult result =
      WEFT_NVRTC(nvrtc, nvrtcCompileProgram)(program, options.size(), options.data());
  const std::string log = Fetch(program, WEFT_NVRTC(nvrtc, nvrtcGetProgramLogSize),
                                WEFT_NVRTC(nvrtc, nvrtcGetProgramLog))
                              .c_str();
  if (result == NVRTC_ERROR_INVALID_OPTION || result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE) {
    return absl::FailedPreconditionError(log);
  }
  if (result == NVRTC_ERROR_OUT_OF_MEMORY || result == NVRTC_ERROR_INTERNAL_ERROR) {
    return absl::FailedPreconditionError(absl::StrCat(
        "NVRTC failed with ", WEFT_NVRTC(nvrtc, nvrtcGetErrorString)(result), "\n", log));
  }
  if (result != NVRTC_SUCCESS) return absl::InvalidArgumentError(log);

  std::string names;
  for (const std::string& expression : expressions) {
    const char* name = "";
    WEFT_NVRTC(nvrtc, nvrtcGetLoweredName)(program, expression.c_str(), &name);
    absl::StrAppend(&names, name, "\n");
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitNames, names));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(kUnitPtx, Fetch(program, WEFT_NVRTC(nvrtc, nvrtcGetPTXSize),
                                                      WEFT_NVRTC(nvrtc, nvrtcGetPTX))));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(
      kUnitBinary,
      Fetch(program, WEFT_NVRTC(nvrtc, nvrtcGetCUBINSize), WEFT_NVRTC(nvrtc, nvrtcGetCUBIN))));
  return log;
}

}  // namespace weft
