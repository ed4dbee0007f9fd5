#include "server/daemon/engine/loader.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/memory/range_allocator.h"

namespace weft {
namespace {

bool IsUnloaded(const StoredPiece& piece) {
  return piece.bytes > 0 && piece.committed.valid.Has(Place::kHost) && !piece.instances[0];
}

void MarkLost(StoredData& data, const absl::Status& why) {
  std::set<uint32_t> lost;
  for (uint32_t number = 0; number < data.pieces.size(); ++number) {
    if (IsUnloaded(data.pieces[number])) lost.insert(number);
  }
  DataStore::MarkFailed(data, lost,
                        MakeError(absl::StatusCode::kDataLoss, {.data = data.label},
                                  absl::StrCat("it could not be read back: ", why.message())));
}

}  // namespace

absl::StatusOr<bool> Loader::Load(Job& job) {
  const std::vector<DataUse>& uses = job.run().uses;
  if (std::ranges::none_of(uses, [](const DataUse& use) { return use.data->unloaded != nullptr; }))
    return true;
  if (!job.pin) job.pin = std::make_shared<bool>();
  for (const DataUse& use : uses) use.data->wanted = job.pin;
  Purpose purpose = job.via_host ? Purpose::kCall : Purpose::kJob;
  if (job.has_run()) purpose = Purpose::kKeepingWork;
  bool all = true;
  for (const DataUse& use : uses) {
    WEFT_ASSIGN_OR_RETURN(const bool loaded, Load(use.data, job.pin, purpose));
    all &= loaded;
  }
  return all;
}

absl::StatusOr<bool> Loader::Load(const DataRef& data, std::shared_ptr<void>& pin,
                                  Purpose purpose) {
  if (!data->backing && !data->unloaded) return true;
  if (!pin) pin = std::make_shared<bool>();
  data->wanted = pin;
  if (!data->unloaded) return true;
  if (data->held()) return false;
  WEFT_RETURN_IF_ERROR(std::exchange(data->load_failure, absl::OkStatus()));

  uint64_t bytes = 0;
  for (const StoredPiece& piece : data->pieces)
    bytes += IsUnloaded(piece) ? RoundUp(piece.bytes, kBufferAlignment) : 0;
  evictor_.MakeHostRoom(bytes);
  const std::optional<Shortfall> shortfall = memory_.account().Check(Place::kHost, bytes);
  if (shortfall && !overdraft_.expired() && purpose != Purpose::kKeepingWork) {
    const DataRef other = overdrawn_.lock();
    if (other && !other->held() && other->wanted.lock() == pin)
      return memory_.account().Refusal(*shortfall, bytes);
    evictor_.RetrySoon();
    return false;
  }
  WEFT_ASSIGN_OR_RETURN(Pieces at_host, Allocate(*data, Place::kHost, Memory::Terms::kOverdraft));
  const auto first =
      std::ranges::find_if(at_host, [](const auto& piece) { return piece != nullptr; });
  if (shortfall && first != at_host.end()) {
    overdrawn_ = data;
    overdraft_ = *first;
  }
  for (size_t number = 1; shortfall && purpose != Purpose::kCall && number < memory_.place_count();
       ++number) {
    const auto device = static_cast<Place>(number);
    if (absl::StatusOr<Pieces> there = Allocate(*data, device, Memory::Terms::kPlain); there.ok()) {
      Read(data, std::move(at_host), device, *std::move(there));
      return false;
    }
  }
  Read(data, at_host, Place::kHost, at_host);
  return false;
}

absl::StatusOr<Loader::Pieces> Loader::Allocate(const StoredData& data, Place place,
                                                Memory::Terms terms) {
  Pieces pieces(data.pieces.size());
  for (size_t number = 0; number < pieces.size(); ++number) {
    if (!IsUnloaded(data.pieces[number])) continue;
    WEFT_ASSIGN_OR_RETURN(pieces[number],
                          memory_.Allocate(place, data.pieces[number].bytes, terms));
  }
  return pieces;
}

void Loader::Read(const DataRef& data, Pieces at_host, Place place, Pieces at_place) {
  Copies copies(memory_);
  for (size_t number = 0; place != Place::kHost && number < at_host.size(); ++number) {
    if (at_host[number]) copies.Add(at_host[number], at_place[number], data->pieces[number].bytes);
  }
  data->holder = Holder::kCopy;
  auto read = [backing = data->unloaded, value = HostArray(data->layout, std::move(at_host)),
               copies = std::move(copies)]() mutable {
    WEFT_RETURN_IF_ERROR(backing->Read(value));
    return copies();
  };
  deferred_work_.InBackground(std::move(read), [this, data, place, pieces = std::move(at_place)](
                                                   const absl::Status& status) {
    data->holder = Holder::kNobody;
    deferred_work_.Rescan();
    if (!status.ok() && !absl::IsDataLoss(status))
      return static_cast<void>(data->load_failure = status);
    if (!status.ok()) MarkLost(*data, status);
    for (size_t number = 0; number < pieces.size(); ++number) {
      StoredPiece& piece = data->pieces[number];
      if (!pieces[number] || !IsUnloaded(piece)) continue;
      piece.instances[Number(place)] = pieces[number];
      piece.Settle({.valid = PlaceSet(place), .modified = true});
    }
    data->unloaded = nullptr;
  });
}

}  // namespace weft
