#include "server/daemon/store/database.h"

#include <sqlite3.h>

#include <cerrno>
#include <cstring>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/graph/error.h"
#include "core/graph/ids.h"

namespace weft::store {
namespace {

constexpr int kBusyMilliseconds = 2000;

int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  // SQLite takes a null pointer for NULL.
  const auto start = [](std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); };
  return std::visit(
      Overloaded{[&](double real) { return sqlite3_bind_double(statement, index, real); },
                 [&](std::string_view text) {
                   return sqlite3_bind_text64(statement, index, start(text), text.size(),
                                              SQLITE_STATIC, SQLITE_UTF8);
                 },
                 [&](Database::Blob blob) {
                   return sqlite3_bind_blob64(statement, index, start(blob.bytes),
                                              blob.bytes.size(), SQLITE_STATIC);
                 },
                 [&](auto integer) {
                   return sqlite3_bind_int64(statement, index, static_cast<int64_t>(integer));
                 }},
      value);
}

}  // namespace

uint64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

double Database::Row::Real(int column) const { return sqlite3_column_double(statement_, column); }

std::string Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& file,
                                                         const Migrations& migrations) {
  std::unique_ptr<Database> database(new Database(file));
  WEFT_RETURN_IF_ERROR(database->ToStatus(sqlite3_open_v2(
      file.c_str(), &database->handle_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr)));
  // Another program, such as one that makes a backup, may have the file for a moment.
  sqlite3_busy_timeout(database->handle_, kBusyMilliseconds);
  WEFT_RETURN_IF_ERROR(database->Prepare(migrations));
  return database;
}

Database::~Database() { sqlite3_close(handle_); }

absl::Status Database::Prepare(const Migrations& migrations) {
  // With exclusive locking the log needs no mapped file, which a full disk would turn into a
  // signal.
  WEFT_RETURN_IF_ERROR(Run("PRAGMA locking_mode = EXCLUSIVE"));
  uint64_t version = 0;
  WEFT_RETURN_IF_ERROR(
      Query("PRAGMA user_version", {}, [&](Row row) { version = row.Integer(0); }));
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        file_.string(), " has format ", version, ", and this weftd reads up to ", kFormatVersion,
        "\n  run the newer weftd that wrote it, or give another --state-dir"));
  }
  std::string verdict;
  WEFT_RETURN_IF_ERROR(
      Query("PRAGMA quick_check(1)", {}, [&](Row row) { verdict = row.Bytes(0); }));
  if (verdict != "ok") return Damaged(verdict);
  if (version == 0) WEFT_RETURN_IF_ERROR(Run("PRAGMA auto_vacuum = FULL"));
  for (const char* setting : {"PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL",
                              "PRAGMA foreign_keys = ON", "PRAGMA journal_size_limit = 4194304"}) {
    WEFT_RETURN_IF_ERROR(Run(setting));
  }
  if (version == kFormatVersion) return absl::OkStatus();
  return Transact([&] {
    for (const char* step : std::span(migrations).subspan(version))
      WEFT_RETURN_IF_ERROR(ToStatus(sqlite3_exec(handle_, step, nullptr, nullptr, nullptr)));
    return Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion));
  });
}

absl::Status Database::Run(std::string_view sql, Values values) {
  return Query(sql, values, [](Row) {});
}

absl::Status Database::Query(std::string_view sql, Values values,
                             absl::FunctionRef<void(Row)> visit) {
  sqlite3_stmt* statement = nullptr;
  WEFT_RETURN_IF_ERROR(ToStatus(
      sqlite3_prepare_v2(handle_, sql.data(), static_cast<int>(sql.size()), &statement, nullptr)));
  const absl::Cleanup finalize = [&] { sqlite3_finalize(statement); };
  int index = 0;
  for (const Value& value : values) WEFT_RETURN_IF_ERROR(ToStatus(Bind(statement, ++index, value)));
  int code = sqlite3_step(statement);
  for (; code == SQLITE_ROW; code = sqlite3_step(statement)) {
    visit(Row(statement));
    // A column that SQLite had no memory for looks empty.
    if (sqlite3_errcode(handle_) == SQLITE_NOMEM) return ToStatus(SQLITE_NOMEM);
  }
  return ToStatus(code);
}

absl::Status Database::Transact(absl::FunctionRef<absl::Status()> changes) {
  if (sqlite3_get_autocommit(handle_) == 0) return changes();
  WEFT_RETURN_IF_ERROR(Run("BEGIN"));
  absl::Status status = changes();
  if (status.ok()) status = Run("COMMIT");
  if (sqlite3_get_autocommit(handle_) == 0) status.Update(Run("ROLLBACK"));
  // A failed change still takes room in the log until a checkpoint.
  if (!status.ok()) Checkpoint().IgnoreError();
  return status;
}

absl::Status Database::Checkpoint() {
  return sqlite3_get_autocommit(handle_) == 0 ? absl::OkStatus()
                                              : Run("PRAGMA wal_checkpoint(TRUNCATE)");
}

absl::Status Database::Damaged(std::string_view how) const {
  return absl::DataLossError(
      absl::StrCat(file_.string(), " is damaged: ", how,
                   "\n  stop weftd, and put back a copy of it or move it away"));
}

absl::Status Database::ToStatus(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) return Damaged(sqlite3_errstr(code));
  if (code == SQLITE_TOOBIG) {
    return MakeError(absl::StatusCode::kResourceExhausted, {},
                     absl::StrCat("a stored module, graph or detached job can have at most ",
                                  sqlite3_limit(handle_, SQLITE_LIMIT_LENGTH, -1), " bytes"),
                     "keep large arrays as named data");
  }
  if (code == SQLITE_BUSY) {
    return MakeError(absl::StatusCode::kUnavailable, {},
                     absl::StrCat("another program has locked ", file_.string()),
                     "close it there, and start weftd again");
  }
  const int error =
      code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(handle_) : 0;
  // SQLITE_FULL is only for ENOSPC, and only from a write.
  if (code == SQLITE_FULL || error == ENOSPC || error == EDQUOT) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "can't write ", file_.string(), ": the disk is full\n  make room there, and try again"));
  }
  return absl::UnavailableError(
      absl::StrCat("can't use ", file_.string(), ": ",
                   error != 0 ? std::strerror(error) : sqlite3_errmsg(handle_)));
}

}  // namespace weft::store
