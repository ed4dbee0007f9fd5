#include "server/compiler/files.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

namespace weft {

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return absl::ErrnoToStatus(errno, "reading " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

absl::Status WriteWholeFile(const std::filesystem::path& path, std::string_view content) {
  std::error_code reported_below;
  std::filesystem::create_directories(path.parent_path(), reported_below);
  std::ofstream file(path, std::ios::binary);
  file << content;
  file.close();
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "writing " + path.string());
}

}  // namespace weft
