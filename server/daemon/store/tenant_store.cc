#include "server/daemon/store/tenant_store.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <future>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/graph/error.h"
#include "server/daemon/store/array_file.h"

namespace weft::store {
namespace {

namespace fs = std::filesystem;
using Blob = Database::Blob;
using Row = Database::Row;

// An order has a table of its own, so that marking a job as started doesn't write it again.
constexpr char kFormat1[] = R"sql(
  CREATE TABLE tenant (next_id INTEGER NOT NULL);
  INSERT INTO tenant VALUES (1);
  CREATE TABLE data (
    name TEXT PRIMARY KEY, id INTEGER NOT NULL, layout BLOB NOT NULL, frozen INTEGER NOT NULL,
    save INTEGER NOT NULL, checksum INTEGER NOT NULL);
  CREATE TABLE modules (id INTEGER PRIMARY KEY, module BLOB NOT NULL);
  CREATE TABLE graphs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, graph BLOB NOT NULL);
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, tag INTEGER NOT NULL, stage INTEGER NOT NULL,
    info BLOB NOT NULL, event_bytes INTEGER NOT NULL);
  CREATE TABLE orders (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, content BLOB NOT NULL);
  CREATE TABLE events (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE, last_sequence INTEGER NOT NULL,
    events BLOB NOT NULL, PRIMARY KEY (job, last_sequence));
)sql";

constexpr char kFormat2[] = R"sql(
  CREATE TABLE drafts (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, layout BLOB NOT NULL, frozen INTEGER NOT NULL,
    file INTEGER NOT NULL, checksum INTEGER NOT NULL, pieces BLOB NOT NULL, failure BLOB NOT NULL,
    job INTEGER NOT NULL);
  CREATE INDEX drafts_by_name ON drafts (name);
  CREATE INDEX data_by_id ON data (id);
  CREATE TABLE progress (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, suspended INTEGER NOT NULL,
    content BLOB NOT NULL);
  CREATE TABLE signals (event TEXT PRIMARY KEY, count INTEGER NOT NULL);
)sql";

int64_t Column(JobRecord::Stage stage) { return static_cast<int64_t>(stage); }

DataRecord ToDataRecord(Row row) {
  return {row.Bytes(0),        row.Integer(1), row.Bytes(2),
          row.Integer(3) != 0, row.Integer(4), static_cast<uint32_t>(row.Integer(5))};
}

}  // namespace

FileNames FileNames::Of(const fs::path& directory, uint64_t file) {
  return {directory / absl::StrCat(file, ".npy"), directory / absl::StrCat(file, ".changed.npy"),
          directory / absl::StrCat(file, ".npy.part")};
}

absl::StatusOr<std::unique_ptr<TenantStore>> TenantStore::Open(const fs::path& directory) {
  const fs::path files = directory / "data";
  const fs::path database_file = directory / "state.db";
  std::error_code error;
  // Files that have lost their database are all that is left of the data, and would be swept away.
  if ((fs::is_empty(database_file, error) || error) && !fs::is_empty(files, error) && !error) {
    const fs::path aside = directory / absl::StrCat("lost-", absl::ToUnixSeconds(absl::Now()));
    if (std::rename(files.c_str(), aside.c_str()) != 0) return CannotWrite(aside);
  }
  if (fs::create_directories(files, error)) {
    for (const fs::path& parent :
         {directory, directory.parent_path(), directory.parent_path().parent_path()}) {
      WEFT_RETURN_IF_ERROR(SyncDirectory(parent));
    }
  } else if (error) {
    errno = error.value();
    return CannotWrite(files);
  }
  WEFT_ASSIGN_OR_RETURN(auto database, Database::Open(database_file, {kFormat1, kFormat2}));
  return std::unique_ptr<TenantStore>(new TenantStore(files, std::move(database)));
}

absl::StatusOr<TenantStore::Contents> TenantStore::Recover() {
  Contents contents;
  WEFT_RETURN_IF_ERROR(database_->Query(
      "SELECT max(id) FROM (SELECT next_id AS id FROM tenant UNION ALL SELECT id + 1 FROM data "
      "UNION ALL SELECT id + 1 FROM modules UNION ALL SELECT id + 1 FROM graphs "
      "UNION ALL SELECT id + 1 FROM jobs UNION ALL SELECT id + 1 FROM drafts)",
      {}, [&](Row row) { contents.next_id = row.Integer(0); }));
  WEFT_RETURN_IF_ERROR(
      database_->Query("SELECT name, id, layout, frozen, save, checksum FROM data ORDER BY id", {},
                       [&](Row row) { contents.data.push_back(ToDataRecord(row)); }));
  WEFT_RETURN_IF_ERROR(database_->Query(
      "SELECT name, id, layout, frozen, file, checksum, pieces, failure, job FROM drafts", {},
      [&](Row row) {
        DataRecord& draft = contents.drafts.emplace_back(ToDataRecord(row));
        draft.pieces = row.Bytes(6);
        draft.failure = row.Bytes(7);
        draft.job = row.Integer(8);
      }));
  WEFT_RETURN_IF_ERROR(database_->Query("SELECT id, module FROM modules", {}, [&](Row row) {
    contents.modules.push_back({row.Integer(0), row.Bytes(1)});
  }));
  WEFT_RETURN_IF_ERROR(database_->Query("SELECT id, name, graph FROM graphs", {}, [&](Row row) {
    contents.graphs.push_back({row.Integer(0), row.Bytes(1), row.Bytes(2)});
  }));
  WEFT_RETURN_IF_ERROR(database_->Query(
      "SELECT id, key, tag, stage, info, event_bytes, suspended, content "
      "FROM jobs LEFT JOIN progress ON job = id ORDER BY id",
      {}, [&](Row row) {
        contents.jobs.push_back({row.Integer(0), row.Bytes(1), row.Integer(2),
                                 static_cast<JobRecord::Stage>(row.Integer(3)), row.Bytes(4),
                                 row.Integer(5), row.Integer(6) != 0, row.Bytes(7)});
      }));
  WEFT_RETURN_IF_ERROR(database_->Query("SELECT event, count FROM signals", {}, [&](Row row) {
    contents.signals[row.Bytes(0)] = row.Integer(1);
  }));
  Sweep(contents);
  return contents;
}

void TenantStore::Sweep(Contents& contents) {
  std::error_code left_for_next_time;
  absl::flat_hash_set<std::string> unwanted;
  for (fs::directory_iterator at(files_, left_for_next_time), end; at != end;
       at.increment(left_for_next_time)) {
    unwanted.insert(at->path().string());
  }
  for (std::vector<DataRecord>* records : {&contents.data, &contents.drafts}) {
    for (DataRecord& record : *records) {
      if (record.file == 0) continue;
      const FileNames names = NamesOf(record.file);
      record.changed = fs::exists(names.changed, left_for_next_time);
      unwanted.erase((record.changed ? names.changed : names.present).string());
    }
  }
  for (const std::string& file : unwanted) unlink(file.c_str());
}

absl::Status TenantStore::SetNextId(uint64_t id) {
  return database_->Run("UPDATE tenant SET next_id = ?", {id});
}

absl::Status TenantStore::Transact(uint64_t bytes, absl::FunctionRef<absl::Status()> changes) {
  // A large change that fills the disk gives its room back only if the log held nothing before it.
  constexpr uint64_t kLargeBytes = 64 << 10;
  if (bytes >= kLargeBytes) WEFT_RETURN_IF_ERROR(database_->Checkpoint());
  const absl::Status status = database_->Transact(changes);
  in_doubt_ |= !status.ok() && !absl::IsResourceExhausted(status);
  return status;
}

absl::Status TenantStore::NameFiles(const std::map<uint64_t, bool>& changed) {
  for (const auto& [file, is_changed] : changed) {
    const FileNames names = NamesOf(file);
    const fs::path& wanted = is_changed ? names.changed : names.present;
    for (const fs::path* old : {&names.part, is_changed ? &names.present : &names.changed}) {
      if (std::rename(old->c_str(), wanted.c_str()) == 0) break;
      if (errno != ENOENT) return CannotWrite(wanted);
    }
  }
  return changed.empty() ? absl::OkStatus() : SyncDirectory(files_);
}

void TenantStore::RemoveFiles(std::span<const uint64_t> files) {
  if (files.empty()) return;
  // While a row may come back, its file stays, as changed. The next daemon sweeps it away if not.
  in_doubt_ = in_doubt_ && !database_->Checkpoint().ok();
  if (in_doubt_) {
    for (const uint64_t file : files) NameFiles({{file, true}}).IgnoreError();
    return;
  }
  std::atomic<size_t> next = 0;
  const auto remove = [&] {
    for (size_t at = next++; at < files.size(); at = next++) {
      const FileNames names = NamesOf(files[at]);
      for (const fs::path* name : {&names.changed, &names.present, &names.part}) {
        if (unlink(name->c_str()) == 0) break;
      }
    }
  };
  // Each removal may wait for the disk to discard the file's blocks, and those waits can overlap.
  constexpr size_t kFilesPerThread = 500;
  constexpr size_t kMaxHelpers = 7;
  std::vector<std::future<void>> helpers(std::min(files.size() / kFilesPerThread, kMaxHelpers));
  // With no policy, a helper that gets no thread is skipped, and throws nothing.
  for (std::future<void>& helper : helpers) helper = std::async(remove);
  remove();
}

absl::Status TenantStore::PutData(const DataRecord& record) {
  WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM drafts WHERE name = ?", {record.name}));
  return database_->Run("INSERT OR REPLACE INTO data VALUES (?, ?, ?, ?, ?, ?)",
                        {record.name, record.id, Blob{record.layout}, int64_t{record.frozen},
                         record.file, uint64_t{record.checksum}});
}

absl::Status TenantStore::PutDraft(const DataRecord& record) {
  if (!record.name.empty())
    WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM drafts WHERE name = ?", {record.name}));
  return database_->Run(
      "INSERT OR REPLACE INTO drafts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {record.id, record.name, Blob{record.layout}, int64_t{record.frozen}, record.file,
       uint64_t{record.checksum}, Blob{record.pieces}, Blob{record.failure}, record.job});
}

absl::Status TenantStore::MarkFrozen(uint64_t id) {
  WEFT_RETURN_IF_ERROR(database_->Run("UPDATE drafts SET frozen = 1 WHERE id = ?", {id}));
  return database_->Run("UPDATE data SET frozen = 1 WHERE id = ?", {id});
}

absl::Status TenantStore::DropData(std::string_view name) {
  WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM drafts WHERE name = ?", {name}));
  return database_->Run("UPDATE data SET id = 0 WHERE name = ?", {name});
}

absl::Status TenantStore::DropSavedValue(std::string_view name) {
  return database_->Run("DELETE FROM data WHERE name = ?", {name});
}

absl::Status TenantStore::DropUnnamedDraft(uint64_t id) {
  return database_->Run("DELETE FROM drafts WHERE id = ? AND name = ''", {id});
}

absl::Status TenantStore::PutModule(const ModuleRecord& record) {
  return Transact(record.module.size(), [&] {
    return database_->Run("INSERT INTO modules VALUES (?, ?)", {record.id, Blob{record.module}});
  });
}

absl::Status TenantStore::DropModule(uint64_t id) {
  return database_->Run("DELETE FROM modules WHERE id = ?", {id});
}

absl::Status TenantStore::PutGraph(const GraphRecord& record) {
  return Transact(record.graph.size(), [&] {
    return database_->Run("INSERT OR REPLACE INTO graphs VALUES (?, ?, ?)",
                          {record.id, record.name, Blob{record.graph}});
  });
}

absl::Status TenantStore::DropGraph(uint64_t id) {
  return database_->Run("DELETE FROM graphs WHERE id = ?", {id});
}

absl::Status TenantStore::PutJob(const JobRecord& record, std::string_view order) {
  return Transact(order.size(), [&] {
    WEFT_RETURN_IF_ERROR(database_->Run(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, 0)",
        {record.id, record.key, record.tag, Column(record.stage), Blob{record.info}}));
    return database_->Run("INSERT INTO orders VALUES (?, ?)", {record.id, Blob{order}});
  });
}

absl::StatusOr<std::string> TenantStore::OrderOf(uint64_t job) {
  std::string order;
  WEFT_RETURN_IF_ERROR(database_->Query("SELECT content FROM orders WHERE job = ?", {job},
                                        [&](Row row) { order = row.Bytes(0); }));
  return order;
}

absl::Status TenantStore::MarkStarted(uint64_t job) {
  return database_->Run("UPDATE jobs SET stage = ? WHERE id = ?",
                        {Column(JobRecord::Stage::kStarted), job});
}

absl::Status TenantStore::SuspendJob(const JobRecord& record, Pages next_page) {
  return database_->Transact([&] {
    // A cancel may have finished the job while this waited for its turn.
    bool unfinished = false;
    WEFT_RETURN_IF_ERROR(database_->Query("SELECT 1 FROM orders WHERE job = ?", {record.id},
                                          [&](Row) { unfinished = true; }));
    if (!unfinished) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(
        database_->Run("INSERT OR REPLACE INTO progress VALUES (?, ?, ?)",
                       {record.id, int64_t{record.suspended}, Blob{record.progress}}));
    return PutEvents(record.id, JobRecord::Stage::kQueued, record.info, next_page);
  });
}

absl::Status TenantStore::MarkResumed(uint64_t job) {
  return database_->Run("UPDATE progress SET suspended = 0 WHERE job = ?", {job});
}

absl::Status TenantStore::FinishJob(uint64_t job, std::string_view info, Pages next_page) {
  return database_->Transact([&] {
    WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM orders WHERE job = ?", {job}));
    WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM progress WHERE job = ?", {job}));
    return PutEvents(job, JobRecord::Stage::kFinished, info, next_page);
  });
}

absl::Status TenantStore::PutEvents(uint64_t job, JobRecord::Stage stage, std::string_view info,
                                    Pages next_page) {
  WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM events WHERE job = ?", {job}));
  uint64_t bytes = 0;
  while (const std::optional<EventPage> page = next_page()) {
    bytes += page->events.size();
    WEFT_RETURN_IF_ERROR(database_->Run("INSERT INTO events VALUES (?, ?, ?)",
                                        {job, page->last_sequence, Blob{page->events}}));
  }
  return database_->Run("UPDATE jobs SET stage = ?, info = ?, event_bytes = ? WHERE id = ?",
                        {Column(stage), Blob{info}, bytes, job});
}

absl::StatusOr<std::optional<EventPage>> TenantStore::PageAfter(uint64_t job, uint64_t sequence) {
  std::optional<EventPage> page;
  WEFT_RETURN_IF_ERROR(database_->Query(
      "SELECT last_sequence, events FROM events WHERE job = ? AND last_sequence > ? "
      "ORDER BY last_sequence LIMIT 1",
      {job, sequence}, [&](Row row) { page = EventPage{row.Integer(0), row.Bytes(1)}; }));
  return page;
}

absl::Status TenantStore::DropJob(uint64_t job) {
  return database_->Run("DELETE FROM jobs WHERE id = ?", {job});
}

absl::Status TenantStore::PutSignals(const Signals& signals) {
  return database_->Transact([&] {
    WEFT_RETURN_IF_ERROR(database_->Run("DELETE FROM signals"));
    for (const auto& [event, count] : signals)
      WEFT_RETURN_IF_ERROR(database_->Run("INSERT INTO signals VALUES (?, ?)", {event, count}));
    return absl::OkStatus();
  });
}

}  // namespace weft::store
