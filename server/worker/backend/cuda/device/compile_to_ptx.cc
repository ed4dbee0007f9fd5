// Usage: compile_to_ptx SOURCE OUTPUT
#include <nvrtc.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

namespace {

bool Succeeded(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) std::cerr << nvrtcGetErrorString(result) << "\n";
  return result == NVRTC_SUCCESS;
}

std::string TextOf(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                   nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  if (!Succeeded(get_size(program, &size))) return "";
  std::string text(size, '\0');
  return Succeeded(get(program, text.data())) ? text.c_str() : "";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::ifstream input(argv[1]);
  const std::string source(std::istreambuf_iterator<char>(input), {});
  const std::string include = "-I" + std::filesystem::path(argv[1]).parent_path().string();
  // The oldest architecture that the toolkit knows; the driver compiles it for the GPU at hand.
  const char* options[] = {"-std=c++20", "-arch=compute_75", include.c_str()};

  nvrtcProgram program = nullptr;
  if (!Succeeded(nvrtcCreateProgram(&program, source.c_str(), argv[1], 0, nullptr, nullptr))) {
    return 1;
  }
  const nvrtcResult result = nvrtcCompileProgram(program, std::size(options), options);
  std::cerr << TextOf(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  if (!Succeeded(result)) return 1;
  const std::string ptx = TextOf(program, nvrtcGetPTXSize, nvrtcGetPTX);
  return !ptx.empty() && std::ofstream(argv[2]) << ptx << std::flush ? 0 : 1;
}
