#include "server/daemon/engine/loans.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/daemon/engine/backing_warnings.h"

namespace weft {
namespace {

constexpr char kAbandoned[] =
    "a client that had it on loan to write it went away, and didn't end the loan";

absl::Status AdmitLoan(const StoredData& data, Place place, bool writable, size_t place_count) {
  const auto refuse = [&](std::string_view problem, std::string_view advice) {
    return MakeError(absl::StatusCode::kInvalidArgument, {.data = data.label},
                     absl::StrCat("data \"", data.label, "\" can't be lent", problem), advice);
  };
  WEFT_RETURN_IF_ERROR(data.Admit(writable));
  if (Number(place) >= place_count) {
    return refuse(absl::StrCat(" at ", PlaceName(place)),
                  absl::StrCat("the last device is ", PlaceName(Device(place_count - 2))));
  }
  if (data.layout.bytes() == 0) return refuse(": it has no elements", "");
  if (data.pieces.size() != 1) return refuse(": it is tiled", "copy it to data that isn't");
  const PieceState& state = data.pieces.front().committed;
  // A borrower may give data its first value.
  return writable && !state.failed && !state.HasValue() ? absl::OkStatus() : data.AdmitReader();
}

}  // namespace

// The state of one loan. The order of its members matters, since they are destroyed last to first.
struct Loans::Copy {
  DataRef data;
  Place place = Place::kHost;
  bool writable = false;
  std::shared_ptr<void> hold;
  std::shared_ptr<void> closer;
  absl::StatusOr<std::shared_ptr<Allocation>> slab = std::shared_ptr<Allocation>();
};

DataOperation Loans::Lend(DataRef data, Place place, bool writable,
                          Done<absl::StatusOr<Loan>> done) {
  const auto copy = std::make_shared<Copy>(data, place, writable);
  return {.data = std::move(data),
          .apply = [this, copy,
                    done = std::move(done)](StoredData&) mutable { Grant(copy, std::move(done)); },
          .reads_value = true,
          .joins_read_loan = !writable,
          .reserve = [this, copy] { return Reserve(*copy); }};
}

bool Loans::Reserve(Copy& copy) {
  const absl::Status admitted =
      AdmitLoan(*copy.data, copy.place, copy.writable, memory_.place_count());
  if (!admitted.ok()) {
    copy.slab = admitted;
    return true;
  }
  const uint64_t bytes = copy.data->pieces.front().bytes;
  while (true) {
    std::optional<Shortfall> shortfall;
    copy.slab = memory_.Allocate(copy.place, bytes, Memory::Terms::kOwnSlab, &shortfall);
    if (!shortfall || bytes > memory_.account().Budget(copy.place)) return true;
    const absl::StatusOr<Evictor::Relief> relief = evictor_.MakeRoom(*shortfall, {});
    if (!relief.ok() || *relief == Evictor::Relief::kNone) return true;
    if (*relief == Evictor::Relief::kComing) return false;
  }
}

void Loans::Grant(const std::shared_ptr<Copy>& copy, Done<absl::StatusOr<Loan>> done) {
  if (!copy->slab.ok()) return deferred_work_.Reply(std::move(done), copy->slab.status());
  copy->hold = Hold(copy->data, copy->writable);
  // Each slab takes a descriptor, so a stream of loans mustn't leave them open.
  copy->closer = std::make_shared<AtEnd>(deferred_work_.IfAlive(
      [this] { deferred_work_.Later([this] { evictor_.DropEmptySlabs(); }); }));
  auto grant = [this, copy, done = std::move(done)](const absl::Status& status) mutable {
    if (!status.ok()) return std::move(done)(status);
    const DeviceManager::Side slab = (*copy->slab)->side();
    Loan loan{copy->data->layout, slab.slab, slab.slab_bytes, copy};
    if (copy->writable) {
      loan.give_back = [this, copy](Done<absl::Status> ended) { GiveBack(copy, std::move(ended)); };
      loan.abandon = deferred_work_.IfAlive([this, copy] {
        FailPieces({{copy->data, {0}}}, absl::FailedPreconditionError(kAbandoned), deferred_work_);
      });
    }
    std::move(done)(std::move(loan));
  };
  const StoredPiece& piece = copy->data->pieces.front();
  if (!piece.committed.HasValue())
    return deferred_work_.Reply(Done<absl::Status>(std::move(grant)), absl::OkStatus());
  Copies copies(memory_);
  copies.Add(piece.instances[Number(piece.committed.CheapestSource(copy->place))], *copy->slab,
             piece.bytes);
  deferred_work_.InBackground(std::move(copies), std::move(grant));
}

std::shared_ptr<void> Loans::Hold(const DataRef& data, bool writable) {
  if (std::shared_ptr<void> shared = data->read_loan.lock()) return shared;
  data->holder = Holder::kLoan;
  const auto hold = std::make_shared<AtEnd>(deferred_work_.IfAlive([this, data] {
    data->holder = Holder::kNobody;
    data->last_used = absl::Now();
    CallOffWarning(*data, in_flight_, deferred_work_);
    deferred_work_.Rescan();
  }));
  if (!writable) data->read_loan = hold;
  return hold;
}

void Loans::GiveBack(const std::shared_ptr<Copy>& copy, Done<absl::Status> done) {
  if (copy->data->backing && !copy->data->warned) {
    WarnBackings({&copy->data, 1}, deferred_work_, [this, copy, done = std::move(done)]() mutable {
      GiveBack(copy, std::move(done));
    });
    return;
  }
  const StoredPiece& piece = copy->data->pieces.front();
  // A device that has no room for an instance beside the copy leaves the value at the host.
  Place place = copy->place;
  absl::StatusOr<std::shared_ptr<Allocation>> target = piece.instances[Number(place)];
  if (place != Place::kHost && *target == nullptr) target = memory_.Allocate(place, piece.bytes);
  if (place == Place::kHost || !target.ok()) {
    place = Place::kHost;
    target = memory_.Allocate(place, piece.bytes, Memory::Terms::kOverdraft);
  }
  if (!target.ok()) return deferred_work_.Reply(std::move(done), target.status());
  Copies copies(memory_);
  copies.Add(*copy->slab, *target, piece.bytes);
  deferred_work_.InBackground(
      std::move(copies), [copy = copy, place, target = *target,
                          done = std::move(done)](const absl::Status& status) mutable {
        StoredData& data = *copy->data;
        data.pieces.front().instances[Number(place)] = std::move(target);
        data.pieces.front().Settle({.valid = PlaceSet(place), .modified = true});
        data.NoteChange();
        if (!status.ok()) DataStore::MarkFailed(data, {0}, status);
        copy = nullptr;
        std::move(done)(status);
      });
}

}  // namespace weft
