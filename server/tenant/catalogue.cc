#include "server/tenant/catalogue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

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

DataRef Catalogue::Declare(std::string label, Layout layout) {
  auto data = std::make_shared<StoredData>(std::move(label), std::move(layout));
  data->pieces.resize(data->layout.PieceCount());
  uint32_t number = 0;
  for (StoredPiece& piece : data->pieces) {
    piece.bytes = data->layout.PieceBytes(number++);
    piece.instances.resize(memory_.budgets().size());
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

absl::StatusOr<HostArray> Catalogue::Allocate(const Layout& layout) {
  std::vector<std::shared_ptr<Allocation>> pieces(layout.PieceCount());
  for (uint32_t piece = 0; piece < pieces.size() && layout.bytes() > 0; ++piece) {
    WEFT_ASSIGN_OR_RETURN(pieces[piece], memory_.Allocate(Place::kHost, layout.PieceBytes(piece)));
  }
  return HostArray(layout, std::move(pieces));
}

void Catalogue::Overwrite(StoredData& data, const HostArray& value) {
  for (size_t number = 0; number < data.pieces.size(); ++number) {
    StoredPiece& piece = data.pieces[number];
    piece.instances[0] = value.pieces()[number];
    piece.committed.WrittenAt(Place::kHost);
    piece.planned = piece.committed;
  }
}

void Catalogue::Free(StoredData& data) {
  data.freed = true;
  for (StoredPiece& piece : data.pieces) {
    piece.planned = piece.committed = {};
    std::ranges::fill(piece.instances, nullptr);
  }
}

DataStatus Catalogue::Inspect(const StoredData& data) {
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

absl::Status Catalogue::EnsurePrivateHostInstance(StoredPiece& piece) {
  if (piece.instances[0] && !IsLent(piece)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Allocation> fresh,
                        memory_.Allocate(Place::kHost, piece.bytes));
  if (piece.committed.valid.Has(Place::kHost))
    std::memcpy(fresh->data(), piece.instances[0]->data(), piece.bytes);
  piece.instances[0] = std::move(fresh);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Keeper::Transfer>> Catalogue::BeginDownload(StoredData& data) {
  WEFT_RETURN_IF_ERROR(data.Admit(/*change=*/false));
  std::vector<Keeper::Transfer> transfers;
  for (StoredPiece& piece : data.pieces) {
    if (piece.committed.failed) {
      return Refuse(data, absl::StatusCode::kFailedPrecondition,
                    absl::StrCat("is failed: ", data.failure.message()),
                    "overwrite it, or upload it again", DetailsOf(data.failure).job);
    }
    if (!piece.committed.HasValue()) {
      return Refuse(data, absl::StatusCode::kFailedPrecondition, "has no value yet",
                    "upload one, or write it in a job");
    }
    if (piece.committed.valid.Has(Place::kHost)) continue;
    WEFT_ASSIGN_OR_RETURN(transfers.emplace_back(),
                          WriteBack(piece, piece.committed.valid.First()));
  }
  return transfers;
}

HostArray Catalogue::EndDownload(StoredData& data) {
  std::vector<std::shared_ptr<Allocation>> pieces;
  for (StoredPiece& piece : data.pieces) {
    if (!piece.committed.valid.Has(Place::kHost)) piece.committed.CopiedTo(Place::kHost);
    piece.planned = piece.committed;
    pieces.push_back(piece.instances[0]);
  }
  return {data.layout, std::move(pieces)};
}

std::vector<DataRef> Catalogue::Residents(Place place) {
  std::vector<DataRef> residents;
  const auto is_there = [&](const StoredPiece& piece) {
    return piece.instances[Number(place)] != nullptr;
  };
  for (const std::weak_ptr<StoredData>& weak : all_) {
    if (DataRef data = weak.lock(); data && std::ranges::any_of(data->pieces, is_there)) {
      residents.push_back(std::move(data));
    }
  }
  std::ranges::sort(residents, std::greater<>(), &StoredData::last_used);
  return residents;
}

absl::Status Catalogue::Evict(StoredData& data, Place place,
                              absl::FunctionRef<bool(const StoredPiece&)> keep) {
  std::vector<StoredPiece*> victims;
  std::vector<Keeper::Transfer> transfers;
  for (StoredPiece& piece : data.pieces) {
    if (!piece.instances[Number(place)] || keep(piece)) continue;
    victims.push_back(&piece);
    if (piece.committed.valid == PlaceSet(place)) {
      WEFT_ASSIGN_OR_RETURN(transfers.emplace_back(), WriteBack(piece, place));
    }
  }
  if (!transfers.empty()) WEFT_RETURN_IF_ERROR(keeper_.Copy(transfers));
  if (!victims.empty()) data.claims.Disturb();
  for (StoredPiece* piece : victims) {
    if (piece->committed.valid == PlaceSet(place)) piece->committed.CopiedTo(Place::kHost);
    piece->committed.Evicted(place);
    piece->planned = piece->committed;
    piece->instances[Number(place)].reset();
  }
  return absl::OkStatus();
}

absl::StatusOr<Keeper::Transfer> Catalogue::WriteBack(StoredPiece& piece, Place from) {
  WEFT_RETURN_IF_ERROR(EnsurePrivateHostInstance(piece));
  return Keeper::Transfer{piece.instances[Number(from)]->side(), piece.instances[0]->side(),
                          piece.bytes};
}

}  // namespace weft
