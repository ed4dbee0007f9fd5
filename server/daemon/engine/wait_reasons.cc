#include "server/daemon/engine/wait_reasons.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/schedule/deadlock.h"

namespace weft {
namespace {

// A job deep in a long queue is described by what is near it.
constexpr int kEntriesConsidered = 64;

std::string Quoted(const StoredData& data) { return absl::StrCat("data \"", data.label, "\""); }

const StoredData* SharedData(const Job& job, const Job& earlier) {
  for (const DataUse& use : job.run().uses) {
    const bool conflicts = std::ranges::any_of(earlier.run().uses, [&](const DataUse& other) {
      return other.data == use.data && (use.exclusive || other.exclusive);
    });
    if (conflicts) return use.data.get();
  }
  return nullptr;
}

std::string OtherJob(const Job& earlier, const StoredData* data) {
  if (earlier.via_host && data != nullptr) return "an upload or a download of " + Quoted(*data);
  return absl::StrCat("job ", Number(earlier.id),
                      data != nullptr ? ", which uses " + Quoted(*data) : "");
}

std::optional<std::string> HolderOf(const StoredData& data) {
  switch (data.holder) {
    case Holder::kNobody:
      if (data.pending == 0) return std::nullopt;
      return "the disk to record that " + Quoted(data) + " changes";
    case Holder::kCopy:
      return "a copy of " + Quoted(data);
    case Holder::kEviction:
      return Quoted(data) + " to move to the host";
    case Holder::kLoan:
      return "the end of a loan of " + Quoted(data);
  }
  return std::nullopt;
}

std::optional<std::string> EarlierEntry(const Job& job, const JobQueue& queue) {
  auto entry = queue.entries().lower_bound(job.sequence);
  for (int seen = 0; entry != queue.entries().begin() && seen < kEntriesConsidered; ++seen) {
    --entry;
    if (const auto* operation = std::get_if<DataOperation>(&entry->second)) {
      if (std::ranges::contains(job.run().uses, operation->data, &DataUse::data))
        return "an earlier call on " + Quoted(*operation->data);
      continue;
    }
    const Job& earlier = *std::get<std::shared_ptr<Job>>(entry->second);
    if (const StoredData* data = SharedData(job, earlier)) return OtherJob(earlier, data);
  }
  return std::nullopt;
}

bool HasBegun(const Job& job) { return job.ticket || job.has_run(); }

Contender ContenderOf(const Job& job) {
  Contender contender{.queued = !HasBegun(job)};
  if (job.awaiting) contender.awaited = job.awaiting->second;
  for (const auto& [event, count] : job.signals) contender.signals.push_back(event);
  for (const DataUse& use : job.run().uses) {
    contender.uses.push_back({reinterpret_cast<uintptr_t>(use.data.get()), use.exclusive});
  }
  return contender;
}

}  // namespace

std::string DescribeWait(const Job& job, const JobQueue& queue, const InFlightJobs& in_flight) {
  if (job.ticket) {
    const std::vector<Ticket>& after = in_flight.Find(*job.ticket)->after;
    const auto ticket = std::ranges::find_if(after, std::cref(in_flight));
    if (ticket == after.end()) return "";
    const Job& earlier = *in_flight.Find(*ticket)->job;
    return &earlier == &job ? "its data to be copied to where it runs"
                            : OtherJob(earlier, SharedData(job, earlier));
  }
  if (job.obstacle == Obstacle::kMemory) return "memory on " + PlaceName(job.memory_wait.place);
  if (job.obstacle == Obstacle::kWorker) return "a new worker";
  if (job.obstacle == Obstacle::kStart) return "the disk to record its start";
  if (job.obstacle == Obstacle::kKernels) return "its kernels to be specialised";
  if (job.obstacle == Obstacle::kLoad) return "its data to be read from the disk";
  if (job.state == Job::State::kEnding || job.saving) return "the disk to take its data";
  if (job.unacknowledged_bytes > kEmitWindow) return "a client to take its emits";
  if (job.suspending || job.state == Job::State::kCopyingOut) return "";
  if (std::optional<std::string> entry = EarlierEntry(job, queue)) return *entry;
  for (const DataUse& use : job.run().uses) {
    if (std::optional<std::string> holder = HolderOf(*use.data)) return *holder;
    std::vector<Ticket> users;
    use.data->claims.AppendConflicts(use.exclusive, in_flight, users);
    if (!users.empty()) return OtherJob(*in_flight.Find(users.back())->job, use.data.get());
  }
  return "its tenant's earlier jobs";
}

Deadlock FindDeadlock(const UnfinishedJobs& jobs, const JobQueue& queue) {
  std::vector<Contender> contenders;
  std::vector<JobId> started;
  for (const auto& [id, job] : jobs) {
    if (!HasBegun(*job)) continue;
    contenders.push_back(ContenderOf(*job));
    started.push_back(id);
  }
  for (const auto& [sequence, entry] : queue.entries()) {
    const auto* operation = std::get_if<DataOperation>(&entry);
    if (operation == nullptr && HasBegun(*std::get<std::shared_ptr<Job>>(entry))) continue;
    contenders.push_back(
        operation == nullptr
            ? ContenderOf(*std::get<std::shared_ptr<Job>>(entry))
            : Contender{.queued = true,
                        .uses = {{reinterpret_cast<uintptr_t>(operation->data.get()), true}}});
  }
  const std::vector<size_t> stuck = FindDeadlocked(contenders);
  const std::string waits = absl::StrJoin(stuck, ", ", [&](std::string* out, size_t index) {
    absl::StrAppend(out, "job ", Number(started[index]), " awaits \"",
                    contenders[index].awaited.value_or(""), "\"");
  });
  Deadlock deadlock{
      .error = absl::AbortedError(absl::StrCat(
          "jobs wait on each other in a cycle: ", waits,
          ", and each job that would signal is waiting too, for an event or for their data"))};
  for (const size_t index : stuck) deadlock.jobs.push_back(started[index]);
  return deadlock;
}

}  // namespace weft
