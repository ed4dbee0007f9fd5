#include "server/daemon/engine/snapshots.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "server/daemon/engine/backing_warnings.h"

namespace weft {
namespace {

using Value = EntryState::Value;

// Less than this is copied sooner than the device manager can be asked, so such copies share a
// request.
constexpr uint64_t kGroupedBytes = 64 << 10;

bool CanReuseBacking(const StoredData& data) { return data.IsBacked() && data.backing->reusable(); }

// Returns a snapshot without its value and its backing.
Snapshot Describe(const StoredData& data) {
  Snapshot snapshot{.frozen = data.frozen};
  const auto has_value = [](const StoredPiece& piece) { return piece.committed.HasValue(); };
  if (std::ranges::all_of(data.pieces, has_value)) return snapshot;
  for (const StoredPiece& piece : data.pieces) {
    snapshot.pieces.push_back(has_value(piece) ? Value::kSome : Value::kNone);
    if (!piece.committed.failed) continue;
    snapshot.pieces.back() = Value::kFailed;
    snapshot.failure = data.failure;
  }
  return snapshot;
}

// The arrays that the in-flight job may yet write, or has written since its last commit.
absl::flat_hash_set<uint32_t> ArraysInFlux(const InFlightJob& sent) {
  absl::flat_hash_set<uint32_t> arrays;
  const auto& phases = sent.plan->planned.phases;
  for (size_t phase = sent.phases_committed; phase < phases.size(); ++phase) {
    for (const StateChange& change : phases[phase]) {
      if (change.written) arrays.insert(sent.job->run().pieces[change.piece].array);
    }
  }
  return arrays;
}

}  // namespace

DataOperation Snapshots::Replace(DataRef data, SnapshotSource source, Done<absl::Status> done) {
  auto replace = [this, data, source = std::move(source),
                  done = std::move(done)](StoredData& target) mutable {
    if (const absl::Status admitted = target.Admit(/*change=*/true); !admitted.ok())
      return deferred_work_.Reply(std::move(done), admitted);
    ++target.pending;
    deferred_work_.Reply(
        std::move(source),
        Done<absl::StatusOr<Snapshot>>(
            [this, data, done = std::move(done)](const absl::StatusOr<Snapshot>& snapshot) mutable {
              --data->pending;
              if (snapshot.ok()) DataStore::Adopt(*data, *snapshot);
              deferred_work_.Rescan();
              deferred_work_.Reply(std::move(done), snapshot.status());
            }));
  };
  return {.data = std::move(data), .apply = std::move(replace)};
}

DataOperation Snapshots::Save(DataRef data, Done<absl::StatusOr<Snapshot>> done) {
  auto save = [this, data, done = std::move(done)](const StoredData& source) mutable {
    if (const absl::Status admitted = source.AdmitReader(); !admitted.ok())
      return deferred_work_.Reply(std::move(done), admitted);
    Take(data, Memory::Terms::kPlain, std::move(done));
  };
  return {.data = std::move(data), .apply = std::move(save), .reads_value = true};
}

void Snapshots::SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done,
                        std::shared_ptr<void> pin) {
  if (IsBeingChanged(*data, in_flight_))
    return deferred_work_.Reply(std::move(done), absl::AbortedError("a job is changing it"));
  // What a suspended job was behind, such as its own fetches, ends soon.
  std::vector<Ticket> awaited;
  data->claims.AppendConflicts(/*exclusive=*/false, in_flight_, awaited);
  absl::StatusOr<bool> ready = awaited.empty();
  if (*ready && !CanReuseBacking(*data))
    ready = loader_.Load(data, pin, Loader::Purpose::kKeepingWork);
  if (!ready.ok()) return deferred_work_.Reply(std::move(done), ready.status());
  if (*ready) return Take(data, Memory::Terms::kOverdraft, std::move(done));
  retries_.emplace_back(
      [this, data, done = std::move(done), pin]() mutable { SaveNow(data, std::move(done), pin); });
  if (retries_.size() > 1) return;
  retry_timer_ = deferred_work_.loop().After(absl::Milliseconds(2), [this] {
    for (EventLoop::Work& retry : std::exchange(retries_, {})) std::move(retry)();
  });
}

void Snapshots::Take(const DataRef& data, Memory::Terms terms,
                     Done<absl::StatusOr<Snapshot>> done) {
  Snapshot snapshot = Describe(*data);
  if (CanReuseBacking(*data)) {
    CallOffWarning(*data, in_flight_, deferred_work_);
    snapshot.backing = data->backing;
    return deferred_work_.Reply(std::move(done), std::move(snapshot));
  }
  ++data->pending;
  auto release = [this, data] {
    --data->pending;
    deferred_work_.Rescan();
  };
  uint64_t bytes = 0;
  for (const StoredPiece& piece : data->pieces)
    bytes += piece.committed.valid.Has(Place::kHost) ? 0 : piece.bytes;
  if (bytes > 0) evictor_.MakeHostRoom(bytes);

  Copies copies(memory_);
  std::vector<std::shared_ptr<Allocation>> pieces;
  for (const StoredPiece& piece : data->pieces) {
    // Whoever writes a host instance that is shared gets a new one first.
    absl::StatusOr<std::shared_ptr<Allocation>> value =
        piece.committed.valid.Has(Place::kHost) ? piece.instances[0] : nullptr;
    if (piece.committed.HasValue() && !piece.committed.valid.Has(Place::kHost))
      value = copies.AddToHost(piece.instances[Number(piece.committed.valid.First())], piece.bytes,
                               terms);
    if (!value.ok()) {
      release();
      return deferred_work_.Reply(std::move(done), value.status());
    }
    pieces.push_back(*std::move(value));
  }
  data->claims.Unsettle();
  snapshot.value = HostArray(data->layout, std::move(pieces));
  Run(std::move(copies), [this, data, release, snapshot = std::move(snapshot),
                          done = std::move(done)](const absl::Status& status) mutable {
    release();
    if (!status.ok()) return std::move(done)(status);
    Attach(data, snapshot);
    std::move(done)(std::move(snapshot));
  });
}

void Snapshots::Attach(const DataRef& data, Snapshot& snapshot) {
  WarnBackings({&data, 1}, deferred_work_);
  snapshot.backing = make_backing_(data->layout);
  data->SetBacking(snapshot.backing);
  data->claims.Unsettle();
}

void Snapshots::SaveFrom(const InFlightJob& sent, const std::vector<SavedArray>& arrays,
                         Done<absl::StatusOr<Arrays>> done) {
  const PreparedRun& run = sent.job->run();
  const absl::flat_hash_set<uint32_t> in_flux = ArraysInFlux(sent);
  Copies copies(memory_);
  Arrays taken;
  std::vector<bool> settled;
  for (const SavedArray& array : arrays) {
    const auto binding = std::ranges::find_if(run.shape().bindings, [&](const auto& bound) {
      return bound.variable == array.variable && !bound.carried && !bound.initial_value;
    });
    if (binding == run.shape().bindings.end() || !has_backings())
      return deferred_work_.Reply(std::move(done),
                                  absl::FailedPreconditionError("only named data can be saved"));
    const DataRef& data = run.uses[binding->array].data;
    std::vector<std::shared_ptr<Allocation>> pieces(data->pieces.size());
    for (const auto& [id, place] : array.pieces) {
      const StoredPiece* piece = run.pieces[id].stored;
      // A job has one save under way at most, which bounds the overdraft.
      auto copy = copies.AddToHost(piece->instances[Number(place)], piece->bytes,
                                   Memory::Terms::kOverdraft);
      if (!copy.ok()) return deferred_work_.Reply(std::move(done), copy.status());
      pieces[piece - data->pieces.data()] = *std::move(copy);
    }
    taken.emplace_back(data, Snapshot{.value = HostArray(data->layout, std::move(pieces)),
                                      .frozen = data->frozen});
    settled.push_back(!in_flux.contains(binding->array));
  }
  Run(std::move(copies), [this, taken = std::move(taken), settled = std::move(settled),
                          done = std::move(done)](const absl::Status& status) mutable {
    if (!status.ok()) return std::move(done)(status);
    for (size_t index = 0; index < taken.size(); ++index) {
      auto& [data, snapshot] = taken[index];
      if (settled[index] && CanReuseBacking(*data)) {
        snapshot.backing = data->backing;
        snapshot.value.reset();
      } else if (settled[index]) {
        Attach(data, snapshot);
      } else {
        snapshot.backing = make_backing_(data->layout);
        snapshot.backing->BeforeChange([] {});
      }
    }
    std::move(done)(std::move(taken));
  });
}

void Snapshots::Run(Copies copies, Done<absl::Status> done) {
  if (copies.empty()) return deferred_work_.Reply(std::move(done), absl::OkStatus());
  if (copies.bytes() >= kGroupedBytes)
    return deferred_work_.InBackground(std::move(copies), std::move(done));
  if (waiting_for_group_.empty()) deferred_work_.Later([this] { RunGroup(); });
  group_.Add(std::move(copies));
  waiting_for_group_.push_back(std::move(done));
}

void Snapshots::RunGroup() {
  deferred_work_.InBackground(
      std::exchange(group_, Copies(memory_)),
      [waiting = std::exchange(waiting_for_group_, {})](const absl::Status& status) mutable {
        for (Done<absl::Status>& done : waiting) std::move(done)(status);
      });
}

}  // namespace weft
