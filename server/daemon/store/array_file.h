// Writes and reads saved data as NumPy's .npy files, version 1.0, row-major and little-endian.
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

// Returns the file's CRC-32C. With `sync`, the file's bytes are on disk on return, but its
// directory entry may not be.
absl::StatusOr<uint32_t> WriteArrayFile(
    const std::filesystem::path& file, const Layout& layout, bool sync,
    absl::FunctionRef<void(uint64_t offset, std::span<char> out)> read);

// Reads a file that has one of `names`, and that may be renamed among them at any time. Returns
// DATA_LOSS if the file isn't as it was written, and the bytes passed to `write` are then invalid.
absl::Status ReadArrayFile(std::span<const std::filesystem::path> names, const Layout& layout,
                           uint32_t checksum,
                           absl::FunctionRef<void(uint64_t offset, std::string_view bytes)> write);

// Puts on disk all that has been written to the directory's file system, at the cost of one sync.
absl::Status SyncFileSystem(const std::filesystem::path& directory);
// Puts the directory's entries on disk.
absl::Status SyncDirectory(const std::filesystem::path& directory);

// Returns the error for a failed write to `file`, from errno.
absl::Status CannotWrite(const std::filesystem::path& file);

}  // namespace weft::store
