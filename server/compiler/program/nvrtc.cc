#include "server/compiler/program/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/protocol/toolchain.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

#define WEFT_NVRTC(function) reinterpret_cast<decltype(&(function))>(dlsym(library_, #function))

struct Candidate {
  fs::path directory;  // Empty for the loader's path.
  bool needs_headers = false;
};

// A toolkit has more headers than Weft's own copy of NVRTC, and a library alone has fewer.
std::vector<Candidate> Candidates() {
  std::vector<Candidate> candidates;
  for (const char* variable : {"WEFT_CUDA_HOME", "CUDA_HOME"}) {
    const char* home = std::getenv(variable);
    if (home == nullptr || *home == '\0') continue;
    candidates.insert(candidates.end(), {{fs::path(home) / "lib64"}, {fs::path(home) / "lib"}});
  }
  const char* const from_pip = std::getenv("WEFT_NVRTC_HOME");
  const fs::path own =
      from_pip != nullptr ? from_pip : fs::read_symlink("/proc/self/exe").parent_path() / "cuda";
  const fs::path usual = "/usr/local/cuda/lib64";
  candidates.insert(candidates.end(), {{"", true}, {usual, true}, {own / "lib"}, {""}, {usual}});
  return candidates;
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

absl::StatusOr<Nvrtc> Nvrtc::Load() {
  for (const auto& [directory, needs_headers] : Candidates()) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      Nvrtc nvrtc;
      nvrtc.library_ = dlopen((directory / name).c_str(), RTLD_LAZY);
      if (nvrtc.library_ == nullptr) continue;
      const auto version =
          reinterpret_cast<decltype(&nvrtcVersion)>(dlsym(nvrtc.library_, "nvrtcVersion"));
      Dl_info info;
      if (dladdr(reinterpret_cast<void*>(version), &info) == 0) continue;
      version(&nvrtc.major_, &nvrtc.minor_);
      nvrtc.path_ = fs::canonical(info.dli_fname);
      if (needs_headers && !fs::exists(nvrtc.include() / "cuda_fp16.h")) {
        dlclose(nvrtc.library_);
        continue;
      }
      // NVRTC asks the loader for this by name, and its directory may not be on the loader's path.
      const std::string builtins =
          absl::StrCat("libnvrtc-builtins.so.", nvrtc.major_, ".", nvrtc.minor_);
      dlopen((nvrtc.path_.parent_path() / builtins).c_str(), RTLD_LAZY);
      return nvrtc;
    }
  }
  return absl::NotFoundError(
      "NVRTC (libnvrtc.so.13 or .12) was not found\n"
      "  install the CUDA Toolkit, or set WEFT_CUDA_HOME for weftd to where it is");
}

std::vector<std::string> Nvrtc::FixedFlags() const {
  std::vector<std::string> flags = {"-I.", "-I" + include().string(),
                                    "-I" + (include() / "cccl").string(), "--device-int128",
                                    kAssemblerFusesNothing};
  // NVRTC's own cache would load the driver.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) flags.emplace_back("--no-cache");
  return flags;
}

std::string Nvrtc::Identity() const {
  std::string identity = absl::StrCat(path_.string(), " ", fs::file_size(path_));
  for (const std::string& flag : FixedFlags()) absl::StrAppend(&identity, " ", flag);
  int count = 0;
  WEFT_NVRTC(nvrtcGetNumSupportedArchs)(&count);
  std::vector<int> architectures(count);
  WEFT_NVRTC(nvrtcGetSupportedArchs)(architectures.data());
  return absl::StrCat(identity, kArchitecturesMark, absl::StrJoin(architectures, " "));
}

absl::StatusOr<Nvrtc::Output> Nvrtc::Compile(const std::string& source,
                                             std::span<const std::string> expressions,
                                             std::span<const std::string> flags) const {
  std::vector<std::string> verbose(flags.begin(), flags.end());
  verbose.emplace_back("--ptxas-options=--verbose");
  absl::StatusOr<Output> output = CompileOnce(source, expressions, verbose);
  // The assembler's report takes the place of some of its errors, such as too much shared memory.
  const bool hides_error =
      absl::IsInvalidArgument(output.status()) && !output.status().message().contains("error");
  if (hides_error) return CompileOnce(source, expressions, flags);
  return output;
}

absl::StatusOr<Nvrtc::Output> Nvrtc::CompileOnce(const std::string& source,
                                                 std::span<const std::string> expressions,
                                                 std::span<const std::string> flags) const {
  nvrtcProgram program = nullptr;
  if (WEFT_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), kUnitSource, 0, nullptr, nullptr) !=
      NVRTC_SUCCESS) {
    return absl::InternalError("NVRTC couldn't make a program");
  }
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, WEFT_NVRTC(nvrtcDestroyProgram));
  for (const std::string& expression : expressions) {
    WEFT_NVRTC(nvrtcAddNameExpression)(program, expression.c_str());
  }
  const std::vector<std::string> fixed_flags = FixedFlags();
  std::vector<const char*> options;
  for (const std::string& flag : fixed_flags) options.push_back(flag.c_str());
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const nvrtcResult result =
      WEFT_NVRTC(nvrtcCompileProgram)(program, options.size(), options.data());
  const std::string log =
      Fetch(program, WEFT_NVRTC(nvrtcGetProgramLogSize), WEFT_NVRTC(nvrtcGetProgramLog)).c_str();
  if (result == NVRTC_ERROR_INVALID_OPTION || result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE) {
    return absl::FailedPreconditionError(log);
  }
  if (result == NVRTC_ERROR_OUT_OF_MEMORY || result == NVRTC_ERROR_INTERNAL_ERROR) {
    return absl::FailedPreconditionError(
        absl::StrCat("NVRTC failed with ", WEFT_NVRTC(nvrtcGetErrorString)(result), "\n", log));
  }
  if (result != NVRTC_SUCCESS) return absl::InvalidArgumentError(log);

  Output output = {log,
                   Fetch(program, WEFT_NVRTC(nvrtcGetPTXSize), WEFT_NVRTC(nvrtcGetPTX)).c_str(),
                   Fetch(program, WEFT_NVRTC(nvrtcGetCUBINSize), WEFT_NVRTC(nvrtcGetCUBIN))};
  for (const std::string& expression : expressions) {
    const char* name = "";
    WEFT_NVRTC(nvrtcGetLoweredName)(program, expression.c_str(), &name);
    output.names.emplace_back(name);
  }
  return output;
}

}  // namespace weft
