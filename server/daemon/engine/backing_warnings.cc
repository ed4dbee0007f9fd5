#include "server/daemon/engine/backing_warnings.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace weft {
namespace {

bool NeedsWarning(const DataRef& data) { return data->backing && !data->warned; }

}  // namespace

bool WarnBackings(std::span<const DataRef> arrays, DeferredWork& deferred_work,
                  EventLoop::Work then) {
  struct Wait {
    EventLoop::Work then;
    size_t left = 0;
  };
  if (std::ranges::none_of(arrays, NeedsWarning)) return false;
  const auto wait = std::make_shared<Wait>(std::move(then));
  for (const DataRef& data : arrays) {
    if (!NeedsWarning(data)) continue;
    ++wait->left;
    ++data->pending;
    data->warned = true;
    deferred_work.Later(
        [backing = data->backing, go = deferred_work.IfAlive([data, wait, &deferred_work] {
          --data->pending;
          deferred_work.Rescan();
          if (--wait->left == 0 && wait->then) std::move(wait->then)();
        })]() mutable { backing->BeforeChange(std::move(go)); });
    if (data->outdated) data->backing = nullptr;
  }
  return true;
}

void FailPieces(const PieceSets& pieces, const absl::Status& why, DeferredWork& deferred_work) {
  for (const auto& [data, numbers] : pieces) {
    DataStore::MarkFailed(*data, numbers, why);
    WarnBackings({&data, 1}, deferred_work);
  }
}

bool IsBeingChanged(const StoredData& data, const InFlightJobs& in_flight) {
  std::vector<Ticket> writers;
  data.claims.AppendConflicts(/*exclusive=*/false, in_flight, writers);
  const auto changes = [&](const DataUse& use) { return use.exclusive && use.data.get() == &data; };
  return std::ranges::any_of(writers, [&](Ticket ticket) {
    const InFlightJob& sent = *in_flight.Find(ticket);
    return sent.fetches.empty() && std::ranges::any_of(sent.job->run().uses, changes);
  });
}

void CallOffWarning(StoredData& data, const InFlightJobs& in_flight, DeferredWork& deferred_work) {
  if (!data.IsBacked() || !data.warned) return;
  if (IsBeingChanged(data, in_flight) || data.holder == Holder::kCopy ||
      data.holder == Holder::kLoan)
    return;
  data.warned = false;
  data.claims.Unsettle();
  deferred_work.Later([backing = data.backing] { backing->NoChange(); });
}

std::vector<DataRef> ArraysToWarn(const PreparedRun& run, const PlannedJob& planned,
                                  uint32_t first_phase) {
  std::vector<DataRef> arrays;
  if (std::ranges::none_of(run.uses, NeedsWarning, &DataUse::data)) return arrays;
  const auto await = std::ranges::upper_bound(planned.awaiting_phases, first_phase);
  const size_t end = await == planned.awaiting_phases.end() ? planned.phases.size() : *await;
  std::vector<bool> listed(run.uses.size());
  for (size_t phase = first_phase; phase < end; ++phase) {
    for (const StateChange& change : planned.phases[phase]) {
      const uint32_t array = run.pieces[change.piece].array;
      if (!change.written || listed[array]) continue;
      listed[array] = true;
      arrays.push_back(run.uses[array].data);
    }
  }
  return arrays;
}

}  // namespace weft
