// The part of SavedData that recovers what an earlier daemon stored.

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "server/daemon/check/values.h"
#include "server/daemon/tenant/saved_data.h"

namespace weft::api {
namespace {

using store::DataRecord;
using Value = EntryState::Value;

absl::StatusOr<Layout> LayoutOf(const DataRecord& record) {
  v1::Layout message;
  if (!message.ParseFromString(record.layout)) return absl::DataLossError("its layout is damaged");
  WEFT_ASSIGN_OR_RETURN(Layout layout, check::ToLayout(message));
  if (record.pieces.empty() || record.pieces.size() == layout.PieceCount()) return layout;
  return absl::DataLossError("its list of pieces is damaged");
}

Value ValueOf(char piece) {
  if (piece == DataRecord::kValue || piece == DataRecord::kHalfWritten) return Value::kSome;
  return piece == DataRecord::kNoValue ? Value::kNone : Value::kFailed;
}

}  // namespace

void SavedData::Recover(const store::TenantStore::Contents& contents) {
  std::vector<std::pair<const DataRecord*, File>> present;
  for (const std::vector<DataRecord>* records : {&contents.data, &contents.drafts}) {
    for (const DataRecord& record : *records) {
      const absl::StatusOr<Layout> layout = LayoutOf(record);
      if (!layout.ok()) {
        files_.Skip(record.file);
        Log(LogLevel::kError, "data_lost",
            {{"tenant", quota_checks_.policy().name},
             {"data", record.name},
             {"why", layout.status().message()}});
        continue;
      }
      const File file = files_.Recover(record, *layout);
      if (record.id != 0) present.emplace_back(&record, file);
      if (record.name.empty()) {
        unnamed_[record.id].file = file;
        continue;
      }
      Slot& slot = slots_[record.name];
      (records == &contents.data ? slot.saved : slot.draft) = file;
      (records == &contents.data ? slot.saved_id : slot.draft_id) = record.id;
    }
  }
  for (const auto& [record, file] : present) {
    const Slot* slot = FindSlot(record->name);
    if (slot != nullptr && slot->draft && slot->draft != file) continue;
    DataEntry fields = {.id = record->id, .name = record->name, .layout = file->layout};
    const Snapshot snapshot = RecoverContents(*record, file);
    const Entry entry = slot != nullptr
                            ? data_.Insert(std::move(fields), snapshot)
                            : recovered_[record->id] = data_.Hide(std::move(fields), snapshot);
    for (uint32_t piece = 0; !record->changed && piece < record->pieces.size(); ++piece) {
      if (record->pieces[piece] == DataRecord::kHalfWritten)
        half_written_[record->job][entry->data].insert(piece);
    }
  }
}

Snapshot SavedData::RecoverContents(const DataRecord& record, const File& file) {
  const size_t pieces = file->layout.PieceCount();
  if (record.changed) {
    // Readers get this after `data "x" is failed: `.
    const std::string why =
        "it was changed after its last save, and then the daemon ended" + WhereSaved(record.name);
    Log(LogLevel::kWarning, "data_lost",
        {{"tenant", quota_checks_.policy().name}, {"data", record.name}, {"why", why}});
    return {.pieces = std::vector(pieces, Value::kFailed),
            .failure = MakeError(absl::StatusCode::kDataLoss, {.data = record.name}, why)};
  }
  Snapshot snapshot{.backing = files_.Own(file), .frozen = record.frozen};
  for (const char piece : record.pieces) snapshot.pieces.push_back(ValueOf(piece));
  if (record.file == 0 && record.pieces.empty()) snapshot.pieces.assign(pieces, Value::kNone);
  if (std::ranges::contains(snapshot.pieces, Value::kFailed)) {
    v1::Error error;
    if (!error.ParseFromString(record.failure)) error.set_message("its record is damaged");
    snapshot.failure = MakeError(absl::StatusCode::kFailedPrecondition,
                                 {.data = record.name, .job = error.job_id()}, error.message());
    if (error.code() == static_cast<int>(absl::StatusCode::kDataLoss))
      snapshot.failure =
          MakeError(absl::StatusCode::kDataLoss, {.data = record.name}, error.message());
  }
  return snapshot;
}

SavedData::Entry SavedData::FindRecovered(uint64_t id) const {
  if (const auto found = recovered_.find(id); found != recovered_.end()) return found->second;
  v1::DataHandle handle;
  handle.set_id(id);
  return data_.Find(handle).value_or(nullptr);
}

PieceSets SavedData::TakeHalfWritten(uint64_t job) { return std::exchange(half_written_[job], {}); }

void SavedData::EndRecovery() {
  for (const auto& [job, pieces] : std::exchange(half_written_, {})) {
    engine_.MarkFailed(
        pieces, MakeError(absl::StatusCode::kFailedPrecondition, {.job = job},
                          absl::StrCat("job ", job, " left it half written, and didn't go on")));
  }
  for (const auto& [id, entry] : std::exchange(recovered_, {})) HoldDraft(id);
}

}  // namespace weft::api
