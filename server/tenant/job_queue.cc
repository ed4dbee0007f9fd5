#include "server/tenant/job_queue.h"

#include <algorithm>

namespace weft {

void JobQueue::Scan(absl::FunctionRef<Outcome(Entry&)> start) {
  ++scan_;
  bool any_waits = false;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const Outcome outcome =
        any_waits && IsHeldUp(entry->second) ? Outcome::kWaits : start(entry->second);
    if (outcome == Outcome::kAllWait) return;
    if (outcome == Outcome::kStarted) {
      entry = entries_.erase(entry);
      continue;
    }
    any_waits = true;
    HoldUpOthers(entry->second);
    ++entry;
  }
}

bool JobQueue::IsHeldUp(const Entry& entry) const {
  if (const auto* operation = std::get_if<DataOperation>(&entry))
    return operation->data->wanted_in_scan == scan_;
  const PreparedRun& run = std::get<std::shared_ptr<Job>>(entry)->run();
  return run.waited_in_scan == scan_ || std::ranges::any_of(run.uses, [&](const DataUse& use) {
           return (use.exclusive ? use.data->wanted_in_scan
                                 : use.data->wanted_exclusively_in_scan) == scan_;
         });
}

void JobQueue::HoldUpOthers(const Entry& entry) const {
  const auto want = [&](StoredData& data, bool exclusive) {
    data.wanted_in_scan = scan_;
    if (exclusive) data.wanted_exclusively_in_scan = scan_;
  };
  if (const auto* operation = std::get_if<DataOperation>(&entry))
    return want(*operation->data, true);
  PreparedRun& run = std::get<std::shared_ptr<Job>>(entry)->run();
  if (std::exchange(run.waited_in_scan, scan_) == scan_) return;
  for (const DataUse& use : run.uses) want(*use.data, use.exclusive);
}

}  // namespace weft
