#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace weft::store {

// The version of everything in a state directory. docs/contributors/storage.md describes it.
constexpr int kFormatVersion = 2;

// An SQLite file, for one thread at a time. A change that has returned is on disk. Errors name the
// file: RESOURCE_EXHAUSTED for a full disk, DATA_LOSS for damage, and FAILED_PRECONDITION for a
// newer format.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, uint64_t, double, std::string_view, Blob>;
  using Values = std::initializer_list<Value>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    uint64_t Integer(int column) const;
    double Real(int column) const;
    std::string Bytes(int column) const;  // Of a text or a blob.

   private:
    sqlite3_stmt* statement_;
  };

  // The statements that make each format from the one before it, the first from an empty file.
  using Migrations = std::array<const char*, kFormatVersion>;

  // Brings the file to the present format, all the way or not at all.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& file,
                                                        const Migrations& migrations);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  absl::Status Run(std::string_view sql, Values values = {});
  absl::Status Query(std::string_view sql, Values values, absl::FunctionRef<void(Row)> visit);
  // Commits all of `changes`, or none of them on a failure. A nested call joins the outer
  // transaction.
  absl::Status Transact(absl::FunctionRef<absl::Status()> changes);
  // Empties the log, so that it takes no room, and so that no change that failed can come back.
  absl::Status Checkpoint();

 private:
  explicit Database(std::filesystem::path file) : file_(std::move(file)) {}

  absl::Status Prepare(const Migrations& migrations);
  absl::Status ToStatus(int code) const;
  absl::Status Damaged(std::string_view how) const;

  const std::filesystem::path file_;
  sqlite3* handle_ = nullptr;
};

}  // namespace weft::store
