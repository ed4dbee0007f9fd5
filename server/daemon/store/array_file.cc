#include "server/daemon/store/array_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "base/npy_header.h"
#include "base/unique_fd.h"

namespace weft::store {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlockBytes = 4 << 20;

std::string Header(const Layout& layout) {
  return NpyHeader(FormatOfDType(std::to_underlying(layout.type.dtype), layout.type.struct_bytes),
                   layout.shape, NpySpelling::kCompact);
}

bool WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

uint64_t ArrayFileBytes(const Layout& layout) { return Header(layout).size() + layout.bytes(); }

absl::Status CannotWrite(const fs::path& file) {
  const int error = errno;
  const std::string what = absl::StrCat("can't write ", file.string(), ": ");
  if (error != ENOSPC && error != EDQUOT)
    return absl::UnavailableError(what + std::strerror(error));
  return absl::ResourceExhaustedError(what + "the disk is full\n  make room there, and try again");
}

absl::Status SyncDirectory(const fs::path& directory) {
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return fd.valid() && fsync(fd.get()) == 0 ? absl::OkStatus() : CannotWrite(directory);
}

absl::Status SyncFileSystem(const fs::path& directory) {
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return fd.valid() && syncfs(fd.get()) == 0 ? absl::OkStatus() : CannotWrite(directory);
}

absl::StatusOr<uint32_t> WriteArrayFile(const fs::path& file, const Layout& layout, bool sync,
                                        absl::FunctionRef<void(uint64_t, std::span<char>)> read) {
  const UniqueFd fd(open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd.valid()) return CannotWrite(file);
  absl::Cleanup remove = [&] { unlink(file.c_str()); };
  std::string block = Header(layout);
  absl::crc32c_t checksum{0};
  for (uint64_t offset = 0; !block.empty(); offset += block.size()) {
    checksum = absl::ExtendCrc32c(checksum, block);
    if (!WriteAll(fd.get(), block)) return CannotWrite(file);
    block.resize(std::min(kBlockBytes, layout.bytes() - offset));
    if (!block.empty()) read(offset, block);
  }
  if (sync && fsync(fd.get()) != 0) return CannotWrite(file);
  std::move(remove).Cancel();
  return static_cast<uint32_t>(checksum);
}

absl::Status ReadArrayFile(std::span<const fs::path> names, const Layout& layout, uint32_t checksum,
                           absl::FunctionRef<void(uint64_t, std::string_view)> write) {
  // A rename can make one pass over the names miss the file, so several passes are made.
  constexpr size_t kRounds = 4;
  UniqueFd fd;
  const fs::path* file = names.data();
  errno = ENOENT;
  for (size_t look = 0; !fd.valid() && errno == ENOENT && look <= kRounds * names.size(); ++look) {
    file = &names[look % names.size()];
    fd = UniqueFd(open(file->c_str(), O_RDONLY | O_CLOEXEC));
  }
  const auto damaged = [&](std::string_view how) {
    return absl::DataLossError(absl::StrCat(file->string(), " is damaged: ", how));
  };
  const auto unreadable = [&] {
    if (errno == ENOENT || errno == EISDIR) return damaged(std::strerror(errno));
    return absl::UnavailableError(
        absl::StrCat("can't read ", file->string(), ": ", std::strerror(errno)));
  };
  struct stat facts = {};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0) return unreadable();
  const uint64_t bytes = facts.st_size;
  if (bytes != ArrayFileBytes(layout)) {
    return damaged(absl::StrCat("it has ", bytes, " bytes, not ", ArrayFileBytes(layout)));
  }
  const uint64_t header_bytes = bytes - layout.bytes();
  absl::crc32c_t found{0};
  std::string block;
  for (uint64_t at = 0; at < bytes; at += block.size()) {
    block.resize(at < header_bytes ? header_bytes - at : std::min(kBlockBytes, bytes - at));
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd.get(), block.data(), block.size()));
    if (count <= 0) return count == 0 ? damaged("it ends early") : unreadable();
    block.resize(count);
    found = absl::ExtendCrc32c(found, block);
    if (at >= header_bytes) write(at - header_bytes, block);
  }
  return static_cast<uint32_t>(found) == checksum ? absl::OkStatus()
                                                  : damaged("its checksum is wrong");
}

}  // namespace weft::store
