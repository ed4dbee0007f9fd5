// NVRTC, loaded at run time.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

class Nvrtc {
 public:
  struct Output {
    std::string log;
    std::string ptx;
    std::string cubin;
    std::vector<std::string> names;  // The linker's name for each expression.
  };

  // Call this before entering the sandbox, which needs path().
  static absl::StatusOr<Nvrtc> Load();

  const std::filesystem::path& path() const { return path_; }
  // All that its output depends on, and then its architectures as toolchain.h describes.
  std::string Identity() const;

  // INVALID_ARGUMENT means that the source is at fault, and its message is the log.
  absl::StatusOr<Output> Compile(const std::string& source,
                                 std::span<const std::string> expressions,
                                 std::span<const std::string> flags) const;

 private:
  absl::StatusOr<Output> CompileOnce(const std::string& source,
                                     std::span<const std::string> expressions,
                                     std::span<const std::string> flags) const;
  std::filesystem::path include() const { return path_.parent_path().parent_path() / "include"; }
  std::vector<std::string> FixedFlags() const;

  void* library_ = nullptr;
  std::filesystem::path path_;
  int major_ = 0;
  int minor_ = 0;
};

}  // namespace weft
