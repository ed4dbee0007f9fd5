// The part of SavedData that writes snapshots to files, and commits them.

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "server/daemon/check/values.h"
#include "server/daemon/tenant/errors.h"
#include "server/daemon/tenant/saved_batch.h"

namespace weft::api {
namespace {

using store::DataRecord;
using store::TenantStore;

// Snapshots of data on devices take host memory beyond the quota, so few are held at once.
constexpr uint64_t kCapturedBytes = 1 << 30;

std::string PiecesOf(const Snapshot& snapshot, const SavedData::SaveRequest& request) {
  if (snapshot.pieces.empty() && request.half_written.empty()) return "";
  std::string pieces(request.entry->layout.PieceCount(), DataRecord::kValue);
  for (size_t number = 0; number < snapshot.pieces.size(); ++number) {
    if (snapshot.pieces[number] == EntryState::Value::kNone) pieces[number] = DataRecord::kNoValue;
    if (snapshot.pieces[number] == EntryState::Value::kFailed) pieces[number] = DataRecord::kFailed;
  }
  for (const uint32_t number : request.half_written) {
    if (pieces[number] == DataRecord::kValue) pieces[number] = DataRecord::kHalfWritten;
  }
  return pieces;
}

std::string Serialized(const absl::Status& failure) {
  v1::Error error;
  if (!failure.ok()) FromStatus(failure, error);
  return error.SerializeAsString();
}

std::string Serialized(const Layout& layout) {
  v1::Layout message;
  check::FromLayout(layout, message);
  return message.SerializeAsString();
}

}  // namespace

SavedData::BatchPtr SavedData::NewBatch() {
  const auto end = [&loop = loop_, alive = std::weak_ptr(alive_)](Batch* gone) {
    const std::unique_ptr<Batch> batch(gone);
    if (batch->followers.empty()) return;
    loop.Post([alive, followers = std::move(batch->followers)] {
      for (const BatchPtr& next : followers) {
        if (!alive.expired() && --next->earlier == 0 && next->when_first)
          std::exchange(next->when_first, nullptr)();
      }
    });
  };
  return {new Batch, end};
}

void SavedData::Join(const BatchPtr& batch, const std::string& name) {
  const BatchPtr last = std::exchange(slots_[name].last_batch, batch).lock();
  if (last == nullptr || last == batch) return;
  ++batch->earlier;
  last->followers.push_back(batch);
}

// Runs `step` after the name's earlier batches. Later batches wait until `step` drops its batch.
void SavedData::InOrder(const std::string& name, Step step) {
  BatchPtr batch = NewBatch();
  Join(batch, name);
  if (batch->earlier == 0) return std::move(step)(std::move(batch));
  batch->when_first = [weak = std::weak_ptr(batch), step = std::move(step)]() mutable {
    std::move(step)(weak.lock());
  };
}

void SavedData::Fill(Item& item, Snapshot snapshot, std::vector<ValueFiles::Writing>& to_write) {
  item.file = ValueFiles::FileOf(*snapshot.backing);
  item.pieces = PiecesOf(snapshot, item.request);
  item.failure = Serialized(snapshot.failure);
  if (!snapshot.value) return;
  if (!snapshot.pieces.empty() &&
      !std::ranges::contains(snapshot.pieces, EntryState::Value::kSome)) {
    item.file->number = 0;
    item.file->stage = ValueFile::Stage::kWritten;
    return;
  }
  const DataEntry& entry = *item.request.entry;
  files_.Reserve(*item.file, RoomToSave(entry), entry.Label(), entry.IsNamed());
  to_write.push_back({item.file, *std::move(snapshot.value)});
}

void SavedData::Save(const Entry& entry, Done<absl::Status> done) {
  if (!disk_.fault().ok()) return std::move(done)(disk_.fault());
  engine_.Save(entry->data,
               [this, entry, done = std::move(done)](absl::StatusOr<Snapshot> snapshot) mutable {
                 if (!snapshot.ok()) return std::move(done)(snapshot.status());
                 std::vector<std::pair<Entry, Snapshot>> arrays;
                 arrays.emplace_back(entry, *std::move(snapshot));
                 Save(std::move(arrays), std::move(done));
               });
}

void SavedData::Save(std::vector<std::pair<Entry, Snapshot>> arrays, Done<absl::Status> done) {
  const BatchPtr batch = NewBatch();
  std::vector<ValueFiles::Writing> to_write;
  for (auto& [entry, snapshot] : arrays) {
    Join(batch, entry->name);
    Fill(batch->items.emplace_back(SaveRequest{entry}, entry->name), std::move(snapshot), to_write);
  }
  Write(batch, 0, batch->items.size(), std::move(to_write),
        [this, batch, done = std::move(done)]() mutable {
          const absl::Status unwritten = FirstError(*batch);
          unwritten.ok() ? Commit(batch, {.done = std::move(done)}) : std::move(done)(unwritten);
        });
}

void SavedData::Write(const BatchPtr& batch, size_t begin, size_t end,
                      std::vector<ValueFiles::Writing> to_write, EventLoop::Work done) {
  files_.Write(std::move(to_write));
  std::vector<File> files;
  for (size_t index = begin; index < end; ++index) {
    if (batch->items[index].file) files.push_back(batch->items[index].file);
  }
  ValueFiles::WhenWritten(files, [batch, begin, end, done = std::move(done)]() mutable {
    for (size_t index = begin; index < end; ++index) {
      Item& item = batch->items[index];
      if (item.file) item.status = item.file->failure;
    }
    std::move(done)();
  });
}

void SavedData::Capture(std::vector<SaveRequest> arrays, Done<BatchPtr> done) {
  BatchPtr batch = NewBatch();
  for (SaveRequest& request : arrays) {
    std::string name = request.entry->IsNamed() ? request.entry->name : "";
    if (!name.empty()) Join(batch, name);
    batch->items.emplace_back(std::move(request), std::move(name), disk_.fault());
  }
  if (!disk_.fault().ok()) return std::move(done)(std::move(batch));
  CaptureFrom(std::move(batch), 0, std::move(done));
}

void SavedData::CaptureFrom(BatchPtr batch, size_t first, Done<BatchPtr> done) {
  if (first == batch->items.size()) return std::move(done)(std::move(batch));
  size_t end = first;
  for (uint64_t bytes = 0; end < batch->items.size() && bytes < kCapturedBytes; ++end)
    bytes += batch->items[end].request.entry->layout.bytes();
  struct Window {
    size_t left;
    Done<BatchPtr> done;
    std::vector<ValueFiles::Writing> to_write;
  };
  const auto window = std::make_shared<Window>(end - first, std::move(done));
  for (size_t index = first; index < end; ++index) {
    engine_.SaveNow(
        batch->items[index].request.entry->data, [=, this](absl::StatusOr<Snapshot> snapshot) {
          Item& item = batch->items[index];
          item.status = snapshot.status();
          if (snapshot.ok()) Fill(item, *std::move(snapshot), window->to_write);
          if (--window->left > 0) return;
          Write(batch, first, end, std::move(window->to_write),
                [this, batch, end, window] { CaptureFrom(batch, end, std::move(window->done)); });
        });
  }
}

absl::Status SavedData::FirstError(const Batch& batch) {
  for (const Item& item : batch.items) WEFT_RETURN_IF_ERROR(item.status);
  return absl::OkStatus();
}

void SavedData::FailUnwritten(Batch& batch) {
  for (Item& item : batch.items) {
    if (item.status.ok()) continue;
    const DataEntry& entry = *item.request.entry;
    Log(LogLevel::kError, "data_not_saved",
        {{"tenant", quota_checks_.policy().name},
         {"data", entry.Label()},
         {"why", item.status.message()}});
    const std::string_view why = item.status.message();
    item.failure = Serialized(absl::DataLossError(
        absl::StrCat("it could not be saved when the daemon stopped (",
                     why.substr(0, why.find('\n')), ")", WhereSaved(item.name))));
    item.pieces.assign(entry.layout.PieceCount(), DataRecord::kFailed);
    item.file = files_.Recover({}, entry.layout);
    item.status = absl::OkStatus();
  }
}

void SavedData::Commit(BatchPtr batch, CommitQueue::Change with) {
  if (batch->earlier > 0) {
    batch->when_first = [this, weak = std::weak_ptr(batch), with = std::move(with)]() mutable {
      Commit(weak.lock(), std::move(with));
    };
    return;
  }
  std::vector<Row> rows;
  for (const Item& item : batch->items) {
    const DataEntry& entry = *item.request.entry;
    if (!item.status.ok() || (!item.name.empty() && entry.removed)) continue;
    const Slot* slot = FindSlot(item.name);
    const bool is_saved = slot != nullptr && slot->saved == item.file;
    rows.push_back({.record = {.name = item.name,
                               .id = entry.id,
                               .frozen = engine_.Inspect(*entry.data).frozen,
                               .pieces = item.pieces,
                               .failure = item.failure,
                               .job = item.request.job},
                    .file = item.file,
                    .is_draft = !is_saved && (item.request.as_draft || item.name.empty() ||
                                              !item.pieces.empty())});
  }
  CommitRows(std::move(batch), std::move(rows), std::move(with));
}

void SavedData::CommitRows(BatchPtr batch, std::vector<Row> rows, CommitQueue::Change with) {
  std::vector<std::pair<DataRecord, bool>> records;
  for (Row& row : rows) {
    row.record.layout = Serialized(row.file->layout);
    row.record.file = row.file->number;
    row.record.checksum = row.file->checksum;
    records.emplace_back(row.record, row.is_draft);
  }
  const auto shared = std::make_shared<std::vector<Row>>(std::move(rows));
  with.files = [shared](std::map<uint64_t, bool>& changed) {
    for (const Row& row : *shared) {
      row.file->listed = row.file->number != 0;
      if (row.file->listed) changed[row.file->number] = row.file->changed;
    }
  };
  with.rows = [records = std::move(records), more = std::move(with.rows)](TenantStore& store) {
    for (const auto& [record, is_draft] : records)
      WEFT_RETURN_IF_ERROR(is_draft ? store.PutDraft(record) : store.PutData(record));
    return more ? more(store) : absl::OkStatus();
  };
  with.done = [this, batch = std::move(batch), shared,
               done = std::move(with.done)](absl::Status status) mutable {
    for (const Row& row : std::exchange(*shared, {})) {
      if (status.ok()) NoteCommitted(row);
    }
    // Holding the batch makes later ones wait until `done` has acted on the result.
    files_.AfterRemovals(
        [batch = std::move(batch), status = std::move(status), done = std::move(done)]() mutable {
          std::move(done)(std::move(status));
        });
  };
  commits_.Add(std::move(with));
}

void SavedData::NoteCommitted(const Row& row) {
  const auto replace = [&](File& held, File by) {
    if (held && held != row.file) ValueFiles::Unlist(*held);
    held = std::move(by);
  };
  files_.ChargeInFull(*row.file);
  if (row.record.name.empty()) return replace(unnamed_[row.record.id].file, row.file);
  Slot& slot = slots_[row.record.name];
  replace(slot.draft, row.is_draft ? row.file : nullptr);
  slot.draft_id = row.is_draft ? row.record.id : 0;
  if (row.is_draft) return;
  if (slot.saved != row.file) DropView(slot);
  replace(slot.saved, row.file);
  slot.saved_id = row.record.id;
}

std::shared_ptr<void> SavedData::HoldDraft(uint64_t id) {
  std::shared_ptr<void> hold = unnamed_[id].hold.lock();
  if (hold) return hold;
  const auto release = [this, id, &loop = loop_, alive = std::weak_ptr(alive_)](void*) {
    loop.Post([this, id, alive] {
      if (alive.expired() || !unnamed_[id].hold.expired()) return;
      // The file stays until its row has gone.
      commits_.Add({.rows = [id](TenantStore& store) { return store.DropUnnamedDraft(id); },
                    .done = [file = std::move(unnamed_[id].file)](const absl::Status&) {}});
      unnamed_.erase(id);
    });
  };
  hold = std::shared_ptr<void>(this, release);
  unnamed_[id].hold = hold;
  return hold;
}

}  // namespace weft::api
