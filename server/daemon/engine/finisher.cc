#include "server/daemon/engine/finisher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "server/daemon/engine/guards.h"

namespace weft {
namespace {

// Those that an atomic job has changed without a warning.
std::vector<DataRef> Unannounced(const Job& job) {
  std::vector<DataRef> arrays;
  if (!job.request.atomic) return arrays;
  for (const DataUse& use : job.run().uses) {
    if (use.data->backing && use.data->outdated) arrays.push_back(use.data);
  }
  return arrays;
}

}  // namespace

void Finisher::End(Job& job, JobResult&& result) {
  stopper_.Forget(job);
  job.pin = job.variables = nullptr;
  job.suspending = job.suspended = false;
  const bool succeeded = result.error.ok();
  if (!succeeded) {
    if (result.state == JobState::kRefused && job.has_run()) result.state = JobState::kFailed;
    MarkFailed(job.request.progress.half_written, HalfWrittenBy(job.id, result.error));
  }
  const bool waits =
      job.saving || (succeeded && (job.request.before_end || !job.save_failure.ok() ||
                                   !Unannounced(job).empty()));
  const auto entry = waits ? jobs_.find(job.id) : jobs_.end();
  if (entry == jobs_.end()) return Report(job, std::move(result));
  job.result = std::move(result);
  queue_.Insert(job.sequence, entry->second);
  deferred_work.Later([this, ended = entry->second] { Continue(ended); });
}

void Finisher::MarkFailed(const PieceSets& pieces, const absl::Status& why) {
  for (const auto& [data, numbers] : pieces) {
    DataStore::MarkFailed(*data, numbers, why);
    WarnBackings({&data, 1}, deferred_work);
  }
}

void Finisher::Continue(const std::shared_ptr<Job>& job) {
  const auto again = [this, job] { Continue(job); };
  if (job->saving) return job->AfterSave(again);
  if (WarnBackings(Unannounced(*job), deferred_work, again)) return;
  JobResult result = job->result.value_or(JobResult());
  if (result.error.ok() && !job->save_failure.ok()) result = {JobState::kFailed, job->save_failure};
  if (result.error.ok() && job->request.before_end) {
    return deferred_work.Later(
        [hold = std::exchange(job->request.before_end, nullptr),
         go = deferred_work.IfAlive(again)]() mutable { std::move(hold)(std::move(go)); });
  }
  queue_.Erase(job->sequence);
  Report(*job, std::move(result));
  deferred_work.LookAgain();
}

void Finisher::Report(Job& job, JobResult&& result) {
  if (!result.error.ok()) {
    // The in-flight jobs behind it have to be gone first.
    deferred_work.Later([this, run = job.request.run] {
      for (const DataUse& use : run->uses) CallOffWarning(*use.data, in_flight, deferred_work);
    });
  }
  result.stats = job.stats;
  deferred_work.Reply(std::move(job.request.on_finished), std::move(result));
  jobs_.erase(JobId{job.id});
}

}  // namespace weft
