#include "client/transport/temp_directory.h"

#include <cerrno>
#include <cstdlib>
#include <string>

namespace weft::client {

absl::StatusOr<TempDirectory> TempDirectory::Create() {
  constexpr size_t kLongestParent = 72;  // A socket's path has at most 107 bytes.
  std::error_code error;
  std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  if (error || parent.is_relative() || parent.native().size() > kLongestParent) parent = "/tmp";
  std::string path = parent / "weft.XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "can't make a directory in " + parent.string());
  }
  return TempDirectory(path);
}

TempDirectory::~TempDirectory() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace weft::client
