#include "server/compiler/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "base/unique_fd.h"
#include "core/graph/error.h"
#include "server/compiler/files.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// No compilation takes this long, so an older scratch directory belongs to a process that has died.
constexpr std::chrono::hours kAbandonedAfter(24);

uint64_t DiskBytes(uint64_t bytes) { return (bytes / 4096 + 1) * 4096; }

struct Listed {
  fs::file_time_type used;
  fs::path path;
  uint64_t bytes;
};

// Skips files that another process removes meanwhile.
std::vector<Listed> List(const fs::path& directory) {
  std::vector<Listed> listed;
  std::error_code error;
  for (fs::directory_iterator at(directory, error), end; at != end; at.increment(error)) {
    const uint64_t bytes = at->is_regular_file(error) ? at->file_size(error) : 0;
    const fs::file_time_type used = at->last_write_time(error);
    if (!error) listed.push_back({used, at->path(), DiskBytes(bytes)});
  }
  return listed;
}

}  // namespace

ScratchDirectory::~ScratchDirectory() {
  std::error_code left_to_trim;
  fs::remove_all(path_, left_to_trim);
}

FileCache::FileCache(const fs::path& directory, uint64_t capacity_bytes)
    : files_(fs::absolute(directory) / "files"),
      scratch_(fs::absolute(directory) / "scratch"),
      capacity_bytes_(capacity_bytes) {}

FileCache::File FileCache::Hold(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  std::weak_ptr<const std::string>& held = held_[name];
  File file = held.lock();
  if (!file) held = file = std::make_shared<const std::string>(files_ / name);
  return file;
}

FileCache::File FileCache::Find(const std::string& name) {
  File file = Hold(name);
  if (utimensat(AT_FDCWD, file->c_str(), nullptr, 0) == 0) return file;
  const absl::MutexLock lock(mutex_);
  if (file.use_count() == 1) held_.erase(name);
  return nullptr;
}

absl::StatusOr<FileCache::File> FileCache::Put(const std::string& name, std::string_view content) {
  File file = Hold(name);
  WEFT_ASSIGN_OR_RETURN(const auto scratch, MakeScratch());
  const fs::path draft = scratch->path() / name;
  WEFT_RETURN_IF_ERROR(WriteWholeFile(draft, content));
  if (fdatasync(UniqueFd(open(draft.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0 ||
      rename(draft.c_str(), file->c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "writing " + *file);
  }
  const absl::MutexLock lock(mutex_);
  bytes_until_trim_ -= std::min(bytes_until_trim_, DiskBytes(content.size()));
  if (bytes_until_trim_ == 0) Trim();
  return file;
}

uint64_t FileCache::Shrink(uint64_t bytes) {
  const absl::MutexLock lock(mutex_);
  absl::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Listed> files = List(files_);
  std::ranges::sort(files, std::less(), &Listed::used);
  uint64_t total = 0;
  for (const Listed& file : files) total += file.bytes;
  std::error_code left_for_next_time;
  for (const Listed& file : files) {
    if (total <= bytes) break;
    if (held_.contains(file.path.filename().string())) continue;
    if (fs::remove(file.path, left_for_next_time)) total -= file.bytes;
  }
  return total;
}

// Leaves an eighth free, so that the directory is listed only now and then.
void FileCache::Trim() {
  bytes_until_trim_ = capacity_bytes_ / 8;
  absl::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Listed> files = List(files_);
  std::ranges::sort(files, std::greater(), &Listed::used);
  std::error_code left_for_next_time;
  uint64_t bytes = bytes_until_trim_;
  for (const Listed& file : files) {
    bytes += file.bytes;
    if (bytes > capacity_bytes_ && !held_.contains(file.path.filename().string())) {
      fs::remove(file.path, left_for_next_time);
    }
  }
  for (const Listed& scratch : List(scratch_)) {
    if (scratch.used + kAbandonedAfter < fs::file_time_type::clock::now()) {
      fs::remove_all(scratch.path, left_for_next_time);
    }
  }
}

absl::StatusOr<std::unique_ptr<ScratchDirectory>> FileCache::MakeScratch() const {
  std::error_code reported_below;
  fs::create_directories(files_, reported_below);
  fs::create_directories(scratch_, reported_below);
  std::string path = scratch_ / "XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "making a directory in " + scratch_.string());
  }
  return std::make_unique<ScratchDirectory>(path);
}

}  // namespace weft
