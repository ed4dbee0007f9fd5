#include "server/daemon/engine/data_store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace weft {
namespace {

absl::Status Refuse(const StoredData& data, absl::StatusCode code, std::string_view problem,
                    std::string_view advice, uint64_t job = 0) {
  return MakeError(code, {.data = data.label, .job = job},
                   absl::StrCat("data \"", data.label, "\" ", problem), advice);
}

}  // namespace

absl::Status StoredData::Admit(bool change) const {
  if (freed) return Refuse(*this, absl::StatusCode::kNotFound, "has been freed", "");
  if (change && frozen) {
    return Refuse(*this, absl::StatusCode::kFailedPrecondition, "is frozen, and can't be changed",
                  "work on a copy of it");
  }
  return absl::OkStatus();
}

absl::Status StoredData::AdmitReader() const {
  WEFT_RETURN_IF_ERROR(Admit(/*change=*/false));
  if (unloaded) WEFT_RETURN_IF_ERROR(load_failure);
  for (const StoredPiece& piece : pieces) {
    if (piece.committed.failed) {
      return Refuse(*this, absl::StatusCode::kFailedPrecondition,
                    absl::StrCat("is failed: ", failure.message()),
                    "overwrite it, or upload it again", DetailsOf(failure).job);
    }
    if (!piece.committed.HasValue()) {
      return Refuse(*this, absl::StatusCode::kFailedPrecondition, "has no value yet",
                    "upload one, or write it in a job");
    }
  }
  return absl::OkStatus();
}

DataRef DataStore::Declare(std::string label, Layout layout) {
  auto data = std::make_shared<StoredData>(std::move(label), std::move(layout));
  data->last_used = absl::Now();
  data->charge = memory_.usage().daemon_memory->Take(
      HeapBytesOfData(data->layout.PieceCount(), memory_.place_count()));
  data->pieces.resize(data->layout.PieceCount());
  uint32_t number = 0;
  for (StoredPiece& piece : data->pieces) {
    piece.bytes = data->layout.PieceBytes(number++);
    piece.instances.resize(memory_.place_count());
    if (piece.bytes == 0) piece.committed.WrittenAt(Place::kHost);
    piece.planned = piece.committed;
  }
  if (all_.size() == all_.capacity()) {
    std::erase_if(all_, [](const std::weak_ptr<StoredData>& other) { return other.expired(); });
    all_.reserve(2 * all_.size());
  }
  all_.push_back(data);
  return data;
}

absl::StatusOr<HostArray> DataStore::Allocate(const Layout& layout) {
  std::vector<std::shared_ptr<Allocation>> pieces(layout.PieceCount());
  for (uint32_t piece = 0; piece < pieces.size() && layout.bytes() > 0; ++piece) {
    WEFT_ASSIGN_OR_RETURN(pieces[piece], memory_.Allocate(Place::kHost, layout.PieceBytes(piece)));
  }
  return HostArray(layout, std::move(pieces));
}

void DataStore::Overwrite(StoredData& data, const HostArray& value) {
  for (size_t number = 0; number < data.pieces.size(); ++number) {
    StoredPiece& piece = data.pieces[number];
    piece.instances[0] = value.pieces()[number];
    piece.committed.WrittenAt(Place::kHost);
    piece.planned = piece.committed;
  }
  data.unloaded = nullptr;
  data.NoteChange();
}

void DataStore::Adopt(StoredData& data, const Snapshot& snapshot) {
  data.unloaded = nullptr;
  for (size_t number = 0; number < data.pieces.size(); ++number) {
    StoredPiece& piece = data.pieces[number];
    if (piece.bytes == 0) continue;
    const auto value = snapshot.pieces.empty() ? EntryState::Value::kSome : snapshot.pieces[number];
    piece.instances[0] = snapshot.value ? snapshot.value->pieces()[number] : nullptr;
    PieceState state{.failed = value == EntryState::Value::kFailed};
    if (value == EntryState::Value::kSome) state.WrittenAt(Place::kHost);
    if (state.HasValue() && !snapshot.value) data.unloaded = snapshot.backing;
    piece.Settle(state);
  }
  data.failure = snapshot.failure;
  data.frozen = snapshot.frozen;
  data.SetBacking(snapshot.backing);
}

void DataStore::Free(StoredData& data) {
  data.freed = true;
  data.backing = data.unloaded = nullptr;
  for (StoredPiece& piece : data.pieces) {
    piece.Settle({});
    std::ranges::fill(piece.instances, nullptr);
  }
}

void DataStore::MarkFailed(StoredData& data, const std::set<uint32_t>& pieces, absl::Status why) {
  data.failure = std::move(why);
  for (const uint32_t piece : pieces) data.pieces[piece].Settle({.failed = true});
  data.claims.Unsettle();
  data.NoteChange();
}

DataStatus DataStore::Inspect(const StoredData& data) {
  DataStatus status{data.frozen};
  for (const StoredPiece& piece : data.pieces) {
    PieceState& state = status.pieces.emplace_back(piece.committed);
    for (size_t place = 0; place < piece.instances.size(); ++place) {
      if (piece.instances[place]) state.allocated.Add(static_cast<Place>(place));
    }
    if (state.failed) status.failure = data.failure;
  }
  return status;
}

absl::Status DataStore::EnsurePrivateHostInstance(StoredPiece& piece, Memory::Terms terms) {
  if (piece.instances[0] && !IsDownloading(piece)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Allocation> fresh,
                        memory_.Allocate(Place::kHost, piece.bytes, terms));
  if (piece.committed.valid.Has(Place::kHost))
    std::memcpy(fresh->data(), piece.instances[0]->data(), piece.bytes);
  piece.instances[0] = std::move(fresh);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<DeviceManager::Transfer>> DataStore::BeginDownload(StoredData& data) {
  WEFT_RETURN_IF_ERROR(data.AdmitReader());
  std::vector<DeviceManager::Transfer> transfers;
  for (StoredPiece& piece : data.pieces) {
    if (piece.committed.valid.Has(Place::kHost)) continue;
    WEFT_ASSIGN_OR_RETURN(transfers.emplace_back(),
                          WriteBack(piece, piece.committed.valid.First()));
  }
  return transfers;
}

HostArray DataStore::EndDownload(StoredData& data) {
  std::vector<std::shared_ptr<Allocation>> pieces;
  for (StoredPiece& piece : data.pieces) {
    if (!piece.committed.valid.Has(Place::kHost)) piece.committed.CopiedTo(Place::kHost);
    piece.planned = piece.committed;
    pieces.push_back(piece.instances[0]);
  }
  return {data.layout, std::move(pieces)};
}

std::vector<DataRef> DataStore::Residents(Place place) {
  std::vector<DataRef> residents;
  const auto is_there = [&](const StoredPiece& piece) {
    return piece.instances[Number(place)] != nullptr;
  };
  for (const std::weak_ptr<StoredData>& weak : all_) {
    if (DataRef data = weak.lock(); data && std::ranges::any_of(data->pieces, is_there)) {
      residents.push_back(std::move(data));
    }
  }
  std::ranges::stable_sort(residents, {}, &StoredData::last_used);
  return residents;
}

bool DataStore::AnyHeld(Place place) {
  return std::ranges::any_of(Residents(place), &StoredData::held);
}

bool DataStore::AnyHeld() const {
  return std::ranges::any_of(all_, [](const std::weak_ptr<StoredData>& weak) {
    const DataRef data = weak.lock();
    return data && data->held();
  });
}

absl::StatusOr<DeviceManager::Transfer> DataStore::WriteBack(StoredPiece& piece, Place from,
                                                             Memory::Terms terms) {
  WEFT_RETURN_IF_ERROR(EnsurePrivateHostInstance(piece, terms));
  return DeviceManager::Transfer{piece.instances[Number(from)]->side(), piece.instances[0]->side(),
                                 piece.bytes};
}

}  // namespace weft
