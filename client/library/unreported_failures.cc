#include "client/library/unreported_failures.h"

#include <algorithm>
#include <utility>

namespace weft::inline library::detail {

std::vector<uint64_t> Footprint::Ids(bool only_changed) const {
  std::vector<uint64_t> ids;
  for (const DataUse& use : *graph) {
    const auto bound = bindings.find(use.name);
    const uint64_t id = bound == bindings.end() ? use.id : bound->second;
    if (id != 0 && (use.changed || !only_changed)) ids.push_back(id);
  }
  return ids;
}

bool UnreportedFailures::Failure::Spoils(uint64_t data, uint64_t job) const {
  const auto found = spoiled.find(data);
  return found != spoiled.end() && found->second.since < job && job <= found->second.until;
}

void UnreportedFailures::JobFailed(uint64_t job, const Footprint& footprint,
                                   const absl::Status& why) {
  Failure failure = {.why = why};
  for (const uint64_t id : footprint.Ids(/*only_changed=*/true)) failure.spoiled[id].since = job;
  if (!failure.spoiled.empty()) failures_[job] = std::move(failure);
}

void UnreportedFailures::JobSucceeded(uint64_t job, const Footprint& footprint) {
  if (empty()) return;
  const std::vector<uint64_t> used = footprint.Ids(/*only_changed=*/false);
  const std::vector<uint64_t> changed = footprint.Ids(/*only_changed=*/true);
  for (auto& [failed_job, failure] : failures_) {
    if (std::ranges::none_of(used, [&](uint64_t id) { return failure.Spoils(id, job); })) continue;
    for (const uint64_t id : changed) {
      Interval& interval = failure.spoiled.try_emplace(id, Interval{.since = job}).first->second;
      interval = {.since = std::min(interval.since, job)};
    }
  }
}

void UnreportedFailures::Overwritten(uint64_t data, uint64_t after_job) {
  for (auto& [job, failure] : failures_) {
    if (failure.Spoils(data, after_job + 1)) failure.spoiled[data].until = after_job;
  }
}

absl::Status UnreportedFailures::TakeForRead(uint64_t data, uint64_t after_job) {
  return Take({data}, after_job + 1);
}

absl::Status UnreportedFailures::TakeForJob(uint64_t job, const Footprint& footprint) {
  return empty() ? absl::OkStatus() : Take(footprint.Ids(/*only_changed=*/false), job);
}

// One error speaks for all the failures that spoiled this data. The others still spoil the rest.
absl::Status UnreportedFailures::Take(const std::vector<uint64_t>& data, uint64_t job) {
  absl::Status first;
  for (auto& [failed_job, failure] : failures_) {
    for (const uint64_t id : data) {
      if (!failure.Spoils(id, job)) continue;
      failure.spoiled.erase(id);
      if (!first.ok()) continue;
      first = failure.why;
      failure.spoiled.clear();
    }
  }
  absl::erase_if(failures_, [](const auto& entry) { return entry.second.spoiled.empty(); });
  return first;
}

}  // namespace weft::inline library::detail
