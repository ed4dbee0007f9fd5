// Reads and writes whole files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);

// Creates any missing parent directories.
absl::Status WriteWholeFile(const std::filesystem::path& path, std::string_view content);

}  // namespace weft
