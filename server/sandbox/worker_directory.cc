#include "server/sandbox/worker_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "server/sandbox/enter.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLinksBetweenSweeps = 256;

// A tree that is deep or has very many files counts as too large, so this never takes long.
bool HoldsOver(const fs::path& directory, uint64_t limit) {
  constexpr int kDeepest = 8;
  constexpr uint64_t kLeastForAnEntry = 16 << 10;
  uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator at(directory, error), end; at != end; at.increment(error)) {
    struct stat file = {};
    lstat(at->path().c_str(), &file);
    bytes += std::max<uint64_t>(file.st_blocks * 512, kLeastForAnEntry);
    if (bytes > limit || at.depth() > kDeepest) return true;
  }
  return false;
}

// Files that `to` already has are kept.
void LinkTree(const fs::path& from, const fs::path& to) {
  std::error_code compiled_again;
  fs::create_directories(to, compiled_again);
  for (fs::directory_iterator at(from, compiled_again), end; at != end;
       at.increment(compiled_again)) {
    const fs::path target = to / at->path().filename();
    if (at->is_directory(compiled_again)) {
      LinkTree(at->path(), target);
    } else {
      fs::create_hard_link(at->path(), target, compiled_again);
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerDirectory>> WorkerDirectory::Make(const fs::path& parent) {
  std::error_code reported_below;
  fs::create_directories(parent, reported_below);
  std::string path = parent / "XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "making a directory in " + parent.string());
  }
  return std::make_unique<WorkerDirectory>(path);
}

void WorkerDirectory::RemoveAbandoned(const fs::path& parent) {
  std::error_code error;
  // A live daemon locks each directory right after making it, so an old unlocked one is abandoned.
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::minutes(1);
  for (fs::directory_iterator at(parent, error), end; at != end; at.increment(error)) {
    const UniqueFd fd(open(at->path().c_str(), O_RDONLY | O_CLOEXEC));
    if (at->last_write_time(error) < long_ago && flock(fd.get(), LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(at->path(), error);
    }
  }
}

WorkerDirectory::WorkerDirectory(fs::path path)
    : path_(std::move(path)), lock_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  flock(lock_.get(), LOCK_SH);
  mkdir((path_ / kDriverCache).c_str(), 0700);
}

WorkerDirectory::~WorkerDirectory() {
  std::error_code left_for_the_next_start;
  if (!store_.empty() && !fs::is_empty(path_ / kDriverCache, left_for_the_next_start)) {
    // The driver trims only what it wrote itself.
    if (HoldsOver(path_ / kDriverCache, kDriverCacheBytes)) {
      fs::remove_all(store_, left_for_the_next_start);
    } else {
      LinkTree(path_ / kDriverCache, store_);
    }
  }
  fs::remove_all(path_, left_for_the_next_start);
}

void WorkerDirectory::KeepDriverCacheIn(const fs::path& store) {
  store_ = store;
  LinkTree(store_, path_ / kDriverCache);
}

bool WorkerDirectory::IsOverfull() const {
  return HoldsOver(path_ / kDriverCache, 4 * kDriverCacheBytes);
}

// A cache names each file after its content, so equal names mean equal files.
void WorkerDirectory::Admit(std::string& path) {
  if (path.empty()) return;
  const fs::path link = path_ / fs::path(path).filename();
  if (!admitted_.contains(link.native())) {
    if (++links_made_ % kLinksBetweenSweeps == 0) Sweep();
    std::error_code error;  // The worker reports a file that it doesn't find.
    fs::create_hard_link(path, link, error);
    if (!error) {
      admitted_.insert(link);
    } else {
      fs::copy_file(path, link, fs::copy_options::skip_existing, error);
    }
  }
  path = link;
}

// Removes the links to files that the cache has evicted, since no graph uses those.
void WorkerDirectory::Sweep() {
  absl::erase_if(admitted_, [](const std::string& link) {
    std::error_code error;
    return fs::hard_link_count(link, error) == 1 && fs::remove(link, error);
  });
}

}  // namespace weft
