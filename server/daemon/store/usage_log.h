#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/store/database.h"

namespace weft::store {

// Device time, by tenant, hour, device and job. Any thread may use it.
class UsageLog {
 public:
  struct Key {
    std::string tenant;
    int64_t hour = 0;  // Since 1970.
    int64_t device = 0;
    uint64_t job = 0;  // 0 for the short jobs of one name.
    std::string name;

    auto operator<=>(const Key&) const = default;
  };
  struct Amount {
    uint64_t jobs = 0;
    double seconds = 0;
  };
  struct Query {
    std::string tenant;  // Empty for all.
    absl::Time since = absl::UnixEpoch();
    absl::Time until = absl::InfiniteFuture();
    bool by_day = false;
    bool by_device = false;
    bool by_job = false;
    uint64_t most_rows = 0;
  };

  // The longest time that SecondsInLast can look back.
  static constexpr absl::Duration kLongestPeriod = absl::Hours(24 * 30);

  static int64_t HourOf(absl::Time time) { return absl::ToUnixSeconds(time) / 3600; }

  // Without a file, or if fault() says that the file is unusable, the log is only in memory.
  explicit UsageLog(const std::optional<std::filesystem::path>& file);
  const absl::Status& fault() const { return fault_; }

  // These two never wait for the disk.
  void Add(const Key& key, Amount amount);
  double SecondsInLast(const std::string& tenant, absl::Duration period) const;

  // Writes what has been added. After a failure it is kept for the next call.
  absl::Status Flush();
  // The parts of a key that the query doesn't ask for are left as 0. A day is its first hour.
  absl::StatusOr<std::vector<std::pair<Key, Amount>>> Sum(const Query& query);

 private:
  using Rows = std::map<Key, Amount>;

  absl::Status Open(const std::filesystem::path& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writing_);
  absl::Status Write(const Rows& rows) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writing_);

  absl::Status fault_;

  absl::Mutex writing_;
  std::unique_ptr<Database> database_ ABSL_GUARDED_BY(writing_);

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(writing_);
  Rows unwritten_ ABSL_GUARDED_BY(mutex_);
  // Each tenant's seconds in each of the last hours.
  std::map<std::string, std::map<int64_t, double>> recent_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::store
