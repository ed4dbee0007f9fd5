// Saved data: NumPy's .npy files, version 1.0, row-major and little-endian.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/layout.h"

namespace weft::store {

uint64_t ArrayFileBytes(const Layout& layout);

// Returns the file's CRC-32C. With `sync` its bytes are on disk by then; its name is not.
absl::StatusOr<uint32_t> WriteArrayFile(
    const std::filesystem::path& file, const Layout& layout, bool sync,
    absl::FunctionRef<void(uint64_t offset, std::span<char> out)> read);

// Reads the file that has one of these names, which it may change for another at any time.
// DATA_LOSS if it isn't as it was written; what `write` was given is then worthless.
absl::Status ReadArrayFile(std::span<const std::filesystem::path> names, const Layout& layout,
                           uint32_t checksum,
                           absl::FunctionRef<void(uint64_t offset, std::string_view bytes)> write);

// Puts on disk all that has been written to the directory's file system, at the cost of one sync.
absl::Status SyncFileSystem(const std::filesystem::path& directory);
// Makes the names in it last.
absl::Status SyncDirectory(const std::filesystem::path& directory);

// For a failure to write, with errno set.
absl::Status CannotWrite(const std::filesystem::path& file);

}  // namespace weft::store
