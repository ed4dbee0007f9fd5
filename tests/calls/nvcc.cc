#include "tests/calls/nvcc.h"

#include <stdexcept>

#include "tests/support/program.h"

namespace weft::test {

void BuildCaptureLibrary(const std::filesystem::path& source, const std::filesystem::path& library,
                         const std::vector<std::string>& more_flags) {
  std::vector<std::string> command = {
      "nvcc", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-Iserver/worker/backend/cuda/include",
      source, "-o",           library};
  command.insert(command.end(), more_flags.begin(), more_flags.end());
  const ProgramResult result = Program("/usr/bin/env", command).Wait();
  if (result.exit_code != 0) throw std::runtime_error("nvcc failed: " + result.out + result.err);
}

}  // namespace weft::test
