#include "server/daemon/engine/finisher.h"

#include <utility>
#include <vector>

#include "server/daemon/engine/backing_warnings.h"

namespace weft {
namespace {

// Returns the arrays that an atomic job has changed, whose backings have yet to be warned.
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
  canceller_.Forget(job);
  job.pin = job.variables = nullptr;
  job.suspending = false;
  const bool succeeded = result.error.ok();
  if (!succeeded) {
    if (result.state == JobState::kRefused && job.has_run()) result.state = JobState::kFailed;
    FailPieces(job.request.progress.half_written, HalfWrittenBy(job.id, result.error),
               deferred_work_);
  }
  const bool waits =
      job.saving || (succeeded && (job.request.before_end || !job.save_failure.ok() ||
                                   !Unannounced(job).empty()));
  const auto entry = waits ? jobs_.find(job.id) : jobs_.end();
  if (entry == jobs_.end()) return Report(job, std::move(result));
  job.MoveTo(Job::State::kEnding);
  job.result = std::move(result);
  queue_.Insert(job.sequence, entry->second);
  deferred_work_.Later([this, ended = entry->second] { Continue(ended); });
}

void Finisher::Continue(const std::shared_ptr<Job>& job) {
  const auto again = [this, job] { Continue(job); };
  if (job->saving) return job->AfterSave(again);
  if (WarnBackings(Unannounced(*job), deferred_work_, again)) return;
  JobResult result = job->result;
  if (result.error.ok() && !job->save_failure.ok()) result = {JobState::kFailed, job->save_failure};
  if (result.error.ok() && job->request.before_end) {
    return deferred_work_.Reply(std::exchange(job->request.before_end, nullptr),
                                deferred_work_.IfAlive(again));
  }
  queue_.Erase(job->sequence);
  Report(*job, std::move(result));
  deferred_work_.Rescan();
}

void Finisher::Report(Job& job, JobResult&& result) {
  if (!result.error.ok()) {
    // This is deferred, since the jobs that were sent behind it must be dropped first.
    deferred_work_.Later([this, run = job.request.run] {
      for (const DataUse& use : run->uses) CallOffWarning(*use.data, in_flight_, deferred_work_);
    });
  }
  job.MoveTo(Job::State::kEnded);
  result.stats = job.stats;
  deferred_work_.Reply(std::move(job.request.on_finished), std::move(result));
  jobs_.erase(JobId{job.id});
}

}  // namespace weft
