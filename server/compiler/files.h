// Reads and writes whole files, such as the messages between weftd and weft-compile.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "server/protocol/codec.h"

namespace weft {

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);

// Creates any missing parent directories.
absl::Status WriteWholeFile(const std::filesystem::path& path, std::string_view content);

template <typename T>
absl::StatusOr<T> ReadMessage(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(path));
  return Codec<T>::Parse(bytes);
}

template <typename T>
absl::Status WriteMessage(const std::filesystem::path& path, const T& message) {
  std::string bytes;
  Codec<T>::Append(message, bytes);
  return WriteWholeFile(path, bytes);
}

}  // namespace weft
