#include "server/daemon/store/usage_log.h"

#include <utility>

#include "absl/log/absl_check.h"
#include "absl/time/clock.h"
#include "core/graph/error.h"

namespace weft::store {
namespace {

using Row = Database::Row;

constexpr char kFormat2[] = R"sql(
  CREATE TABLE usage (
    hour INTEGER NOT NULL, tenant TEXT NOT NULL, device INTEGER NOT NULL, job INTEGER NOT NULL,
    name TEXT NOT NULL, jobs INTEGER NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (hour, tenant, device, job, name)) WITHOUT ROWID;
)sql";

void AddTo(UsageLog::Amount& sum, UsageLog::Amount more) {
  sum.jobs += more.jobs;
  sum.seconds += more.seconds;
}

}  // namespace

UsageLog::UsageLog(const std::optional<std::filesystem::path>& file) {
  const absl::MutexLock lock(writing_);
  if (file) fault_ = Open(*file);
  if (!file || !fault_.ok()) ABSL_CHECK_OK(Open(":memory:"));
}

absl::Status UsageLog::Open(const std::filesystem::path& file) {
  WEFT_ASSIGN_OR_RETURN(database_, Database::Open(file, {"", kFormat2}));
  const absl::MutexLock lock(mutex_);
  return database_->Query(
      "SELECT tenant, hour, sum(seconds) FROM usage WHERE hour >= ? GROUP BY tenant, hour",
      {HourOf(absl::Now() - kLongestPeriod)}, [this](Row row) ABSL_NO_THREAD_SAFETY_ANALYSIS {
        recent_[row.Bytes(0)][static_cast<int64_t>(row.Integer(1))] = row.Real(2);
      });
}

void UsageLog::Add(const Key& key, Amount amount) {
  const absl::MutexLock lock(mutex_);
  AddTo(unwritten_[key], amount);
  std::map<int64_t, double>& hours = recent_[key.tenant];
  hours[key.hour] += amount.seconds;
  hours.erase(hours.begin(), hours.lower_bound(key.hour - kLongestPeriod / absl::Hours(1)));
}

double UsageLog::SecondsInLast(const std::string& tenant, absl::Duration period) const {
  const absl::MutexLock lock(mutex_);
  const auto hours = recent_.find(tenant);
  if (hours == recent_.end()) return 0;
  double seconds = 0;
  for (auto at = hours->second.upper_bound(HourOf(absl::Now() - period)); at != hours->second.end();
       ++at) {
    seconds += at->second;
  }
  return seconds;
}

absl::Status UsageLog::Flush() {
  const absl::MutexLock writing(writing_);
  Rows rows;
  {
    const absl::MutexLock lock(mutex_);
    std::swap(rows, unwritten_);
  }
  if (rows.empty()) return absl::OkStatus();
  absl::Status written =
      database_->Transact([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return Write(rows); });
  if (written.ok()) return written;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, amount] : rows) AddTo(unwritten_[key], amount);
  return written;
}

absl::Status UsageLog::Write(const Rows& rows) {
  for (const auto& [key, amount] : rows) {
    WEFT_RETURN_IF_ERROR(database_->Run(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "jobs = jobs + excluded.jobs, seconds = seconds + excluded.seconds",
        {key.hour, key.tenant, key.device, key.job, key.name, amount.jobs, amount.seconds}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::pair<UsageLog::Key, UsageLog::Amount>>> UsageLog::Sum(
    const Query& query) {
  WEFT_RETURN_IF_ERROR(Flush());
  std::vector<std::pair<Key, Amount>> rows;
  const absl::MutexLock lock(writing_);
  WEFT_RETURN_IF_ERROR(database_->Query(
      "SELECT tenant, iif(?1, hour / 24 * 24, 0), iif(?2, device, 0), iif(?3, job, 0), "
      "iif(?3, name, ''), sum(jobs), sum(seconds) FROM usage "
      "WHERE hour >= ?4 AND hour * 3600 < ?5 AND ?6 IN ('', tenant) "
      "GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5 LIMIT ?7",
      {int64_t{query.by_day}, int64_t{query.by_device}, int64_t{query.by_job}, HourOf(query.since),
       absl::ToUnixSeconds(query.until), query.tenant, query.most_rows},
      [&](Row row) {
        rows.push_back({{row.Bytes(0), static_cast<int64_t>(row.Integer(1)),
                         static_cast<int64_t>(row.Integer(2)), row.Integer(3), row.Bytes(4)},
                        {row.Integer(5), row.Real(6)}});
      }));
  return rows;
}

}  // namespace weft::store
