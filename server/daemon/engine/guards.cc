#include "server/daemon/engine/guards.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace weft {
namespace {

bool NeedsWarning(const DataRef& data) { return data->backing && !data->warned; }

}  // namespace

bool WarnBackings(std::span<const DataRef> arrays, Agenda& agenda, EventLoop::Work then) {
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
    agenda.Later([backing = data->backing, go = agenda.IfAlive([data, wait, &agenda] {
      --data->pending;
      agenda.LookAgain();
      if (--wait->left == 0 && wait->then) std::move(wait->then)();
    })]() mutable { backing->BeforeChange(std::move(go)); });
    if (data->outdated) data->backing = nullptr;
  }
  return true;
}

bool IsBeingChanged(const StoredData& data, const Flights& flights) {
  std::vector<Ticket> writers;
  data.claims.AppendConflicts(/*exclusive=*/false, flights, writers);
  const auto changes = [&](const DataUse& use) { return use.exclusive && use.data.get() == &data; };
  return std::ranges::any_of(writers, [&](Ticket ticket) {
    const Flight& flight = *flights.Find(ticket);
    return flight.fetches.empty() && std::ranges::any_of(flight.job->run().uses, changes);
  });
}

void CallOffWarning(StoredData& data, const Flights& flights, Agenda& agenda) {
  if (!data.IsBacked() || !data.warned) return;
  if (IsBeingChanged(data, flights) || data.holder == Holder::kCopy || data.holder == Holder::kLoan)
    return;
  data.warned = false;
  data.claims.Unsettle();
  agenda.Later([backing = data.backing] { backing->NoChange(); });
}

std::vector<DataRef> ArraysToGuard(const PreparedRun& run, const PlannedJob& planned,
                                   uint32_t first_stage) {
  std::vector<DataRef> arrays;
  if (std::ranges::none_of(run.uses, NeedsWarning, &DataUse::data)) return arrays;
  const auto await = std::ranges::upper_bound(planned.awaiting_stages, first_stage);
  const size_t end = await == planned.awaiting_stages.end() ? planned.stages.size() : *await;
  std::vector<bool> listed(run.uses.size());
  for (size_t stage = first_stage; stage < end; ++stage) {
    for (const StateChange& change : planned.stages[stage]) {
      const uint32_t array = run.pieces[change.piece].array;
      if (!change.written || listed[array]) continue;
      listed[array] = true;
      arrays.push_back(run.uses[array].data);
    }
  }
  return arrays;
}

}  // namespace weft
