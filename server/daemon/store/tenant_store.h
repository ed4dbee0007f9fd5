// One tenant's part of a state directory. Messages are bytes here; docs/contributors/storage.md
// says which.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/daemon/store/database.h"

namespace weft::store {

// A name's saved value, or a draft: data as a stop or a suspended job left it.
struct DataRecord {
  // What a draft has of one piece.
  enum Piece : char { kNoValue, kValue, kFailed, kHalfWritten };

  std::string name;  // Only a draft can be without one.
  uint64_t id = 0;   // 0 for a saved value whose data has been freed.
  std::string layout;
  bool frozen = false;
  uint64_t file = 0;  // Its number, or 0 if there is no value.
  uint32_t checksum = 0;
  bool changed = false;  // Since that file was written.

  // The rest is for drafts.
  std::string pieces;   // A Piece for each, or none if all are kValue.
  std::string failure;  // Why the failed pieces failed.
  uint64_t job = 0;     // The job that the half-written pieces wait for.
};

// The names that the file with one number can have.
struct FileNames {
  static FileNames Of(const std::filesystem::path& directory, uint64_t file);

  std::filesystem::path present;  // The file has the data's present value.
  std::filesystem::path changed;  // The data may have changed since the file was written.
  std::filesystem::path part;     // No row has named the file yet.
};

struct ModuleRecord {
  uint64_t id = 0;
  std::string module;
};

struct GraphRecord {
  uint64_t id = 0;
  std::string name;
  std::string graph;
};

struct JobRecord {
  enum class Stage : uint8_t { kQueued, kStarted, kFinished };

  uint64_t id = 0;
  std::string key;
  uint64_t tag = 0;
  Stage stage = Stage::kQueued;
  std::string info;
  uint64_t event_bytes = 0;
  bool suspended = false;  // By a request, so the job waits for a request to resume.
  std::string progress;    // Empty unless it has been suspended, by request or at a stop.
};

// Consecutive events of a job.
struct EventPage {
  uint64_t last_sequence = 0;
  std::string events;
};

// Stores one tenant's data, modules, graphs and jobs. Outside a transaction, each call blocks until
// its change is on disk. Only one thread at a time may call the non-const methods.
class TenantStore {
 public:
  using Signals = std::map<std::string, uint64_t>;
  using Pages =
      absl::FunctionRef<std::optional<EventPage>()>;  // Returns nullopt after the last page.

  struct Contents {
    uint64_t next_id = 1;
    std::vector<DataRecord> data;
    std::vector<DataRecord> drafts;
    std::vector<ModuleRecord> modules;
    std::vector<GraphRecord> graphs;
    std::vector<JobRecord> jobs;  // By id.
    Signals signals;
  };

  static absl::StatusOr<std::unique_ptr<TenantStore>> Open(const std::filesystem::path& directory);

  // Also removes the files that an earlier daemon was in the middle of making or dropping.
  absl::StatusOr<Contents> Recover();
  // No later daemon will give out an id below this.
  absl::Status SetNextId(uint64_t id);

  // Commits all of `changes` or none of them. `bytes` is about how much they write.
  absl::Status Transact(uint64_t bytes, absl::FunctionRef<absl::Status()> changes);

  const std::filesystem::path& files() const { return files_; }
  FileNames NamesOf(uint64_t file) const { return FileNames::Of(files_, file); }
  // Renames each file to its `changed` or its `present` name. Unlike writing a row, this works on a
  // full disk. A file must have one of those two names before a row refers to it.
  absl::Status NameFiles(const std::map<uint64_t, bool>& changed);
  // Removes files that no row refers to.
  void RemoveFiles(std::span<const uint64_t> files);

  // These two replace the name's draft, if it has one.
  absl::Status PutData(const DataRecord& record);
  absl::Status PutDraft(const DataRecord& record);
  absl::Status MarkFrozen(uint64_t id);
  // Leaves the name its saved value, and no data.
  absl::Status DropData(std::string_view name);
  absl::Status DropSavedValue(std::string_view name);
  absl::Status DropUnnamedDraft(uint64_t id);

  absl::Status PutModule(const ModuleRecord& record);
  absl::Status DropModule(uint64_t id);
  // Replaces any graph of the same name.
  absl::Status PutGraph(const GraphRecord& record);
  absl::Status DropGraph(uint64_t id);

  absl::Status PutJob(const JobRecord& record, std::string_view order);
  absl::StatusOr<std::string> OrderOf(uint64_t job);
  absl::Status MarkStarted(uint64_t job);
  // Makes the job queued again, with the record's `info`, `suspended` and `progress`.
  absl::Status SuspendJob(const JobRecord& record, Pages next_page);
  absl::Status MarkResumed(uint64_t job);
  absl::Status FinishJob(uint64_t job, std::string_view info, Pages next_page);
  // Returns the job's first page that has an event after `sequence`, if there is one.
  absl::StatusOr<std::optional<EventPage>> PageAfter(uint64_t job, uint64_t sequence);
  absl::Status DropJob(uint64_t job);

  // Replaces all the stored signals.
  absl::Status PutSignals(const Signals& signals);

 private:
  TenantStore(std::filesystem::path files, std::unique_ptr<Database> database)
      : files_(std::move(files)), database_(std::move(database)) {}

  void Sweep(Contents& contents);
  absl::Status PutEvents(uint64_t job, JobRecord::Stage stage, std::string_view info,
                         Pages next_page);

  const std::filesystem::path files_;
  const std::unique_ptr<Database> database_;
  // A transaction whose sync failed is in the log all the same, where a crash would bring it back.
  bool in_doubt_ = false;
};

}  // namespace weft::store
