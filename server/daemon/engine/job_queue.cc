#include "server/daemon/engine/job_queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace weft {
namespace {

uintptr_t Identity(const void* thing) { return reinterpret_cast<uintptr_t>(thing); }

}  // namespace

void JobQueue::Insert(uint64_t sequence, Entry entry) {
  entries_.emplace(sequence, std::move(entry));
  to_scan_.insert(sequence);
}

void JobQueue::Erase(uint64_t sequence) {
  LeaveLines(sequence);
  to_scan_.erase(sequence);
  entries_.erase(sequence);
}

void JobQueue::Scan(absl::FunctionRef<Outcome(Entry&)> start) {
  uint64_t sequence = 0;
  for (auto next = to_scan_.begin(); next != to_scan_.end();
       next = to_scan_.upper_bound(sequence)) {
    sequence = *next;
    Entry& entry = entries_.at(sequence);
    if (HoldUp(sequence, entry)) continue;
    const Outcome outcome = start(entry);
    if (outcome == Outcome::kAllWait) return;
    outcome == Outcome::kStarted ? Erase(sequence) : LineUp(sequence, entry);
  }
}

void JobQueue::ForEachWant(const Entry& entry, absl::FunctionRef<void(Want)> visit) {
  if (const auto* operation = std::get_if<DataOperation>(&entry))
    return visit({Identity(operation->data.get())});
  const PreparedRun& run = std::get<std::shared_ptr<Job>>(entry)->run();
  visit({Identity(&run)});
  for (const DataUse& use : run.uses) visit({Identity(use.data.get()), use.exclusive});
}

std::optional<uint64_t> JobQueue::LastRival(Want want, uint64_t before) const {
  std::optional<uint64_t> last;
  for (const bool exclusive : {true, false}) {
    const auto behind = lines_.lower_bound({want.thing, exclusive, before});
    if (behind == lines_.begin() || !(exclusive || want.exclusive)) continue;
    const auto& [thing, theirs, sequence] = *std::prev(behind);
    if (thing == want.thing && theirs == exclusive) last = std::max(last.value_or(0), sequence);
  }
  return last;
}

// Parks the entry behind an earlier one that it conflicts with. Returns false if there is none.
bool JobQueue::HoldUp(uint64_t sequence, const Entry& entry) {
  if (waiters_.empty()) return false;
  std::optional<uint64_t> rival;
  // An earlier job of the same run already waits for the same data, so this one need only wait for
  // that job.
  if (const auto* job = std::get_if<std::shared_ptr<Job>>(&entry)) {
    const Want run = {Identity(&(*job)->run())};
    rival = LastRival(run, sequence);
    if (rival) LineUp(sequence, run);
  }
  if (!rival) {
    ForEachWant(entry, [&](Want want) { rival = std::max(rival, LastRival(want, sequence)); });
    if (!rival) return false;
    LineUp(sequence, entry);
  }
  waiters_.at(*rival).held_up.push_back(sequence);
  to_scan_.erase(sequence);
  return true;
}

void JobQueue::LineUp(uint64_t sequence, Want want) {
  if (lines_.emplace(want.thing, want.exclusive, sequence).second)
    waiters_[sequence].wants.push_back(want);
}

void JobQueue::LineUp(uint64_t sequence, const Entry& entry) {
  const std::optional<size_t> complete_for = waiters_[sequence].complete_for;
  if (complete_for == entry.index()) return;
  if (complete_for) LeaveLines(sequence);
  ForEachWant(entry, [&](Want want) { LineUp(sequence, want); });
  waiters_.at(sequence).complete_for = entry.index();
}

void JobQueue::LeaveLines(uint64_t sequence) {
  const auto waiter = waiters_.extract(sequence);
  if (!waiter) return;
  for (const Want& want : waiter.mapped().wants)
    lines_.erase({want.thing, want.exclusive, sequence});
  for (const uint64_t later : waiter.mapped().held_up) {
    if (entries_.contains(later)) to_scan_.insert(later);
  }
}

}  // namespace weft
