// The commands that take a job's id, and the list of jobs.
#include <algorithm>
#include <exception>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {

void ChangeJobs(const Client& daemon, JobInfo (Client::*change)(uint64_t) const,
                const std::vector<uint64_t>& ids, bool json) {
  std::exception_ptr first_error;
  for (const uint64_t id : ids) {
    try {
      const JobInfo job = (daemon.*change)(id);
      const bool by_this =
          change == &Client::Cancel ? job.state == JobInfo::State::kCancelled : !job.ended();
      Context::Print(json
                         ? job.json
                         : absl::StrCat("job ", id,
                                        by_this ? " " : " had already ended: ", ToText(job.state)));
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

ExitCode WatchJob(Context& context, uint64_t id, const JobFlags& flags) {
  CheckDestinations(flags);
  context.Connect().FindJob(id);  // An unknown id is a refusal, not a failure of the job.
  try {
    return FollowJob(context, flags, id, [&](const Client& daemon, const JobListener& listener) {
      return daemon.Watch(id, listener, std::chrono::duration<double>(flags.reconnect_seconds));
    });
  } catch (const Error&) {
    if (!context.cancelled()) throw;
    return context.Fail(kFailed, absl::StrCat("no longer watching job ", id,
                                              ", which goes on\n  to end it: weft cancel ", id));
  }
}

void ListJobs(const Client& daemon, bool all, bool json) {
  constexpr int kEndedJobsShown = 20;
  const std::vector<JobInfo> jobs = daemon.ListJobs();
  const int64_t left_out = all ? 0 : std::ranges::count_if(jobs, &JobInfo::ended) - kEndedJobsShown;
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  Table table = {{"ID", "STATE", "SUBMITTED", "TIME", "NAME", "WHY"}};
  int64_t passed_over = 0;
  for (const JobInfo& job : jobs) {
    if (job.ended() && passed_over++ < left_out) continue;
    if (json) {
      Context::Print(job.json);
      continue;
    }
    const std::string error = job.error ? job.error->what() : "";
    table.push_back({absl::StrCat(job.id), ToText(job.state), ReadableTime(job.submitted),
                     ReadableSeconds((job.ended() ? job.finished : now) - job.submitted), job.name,
                     job.ended() ? error.substr(0, error.find('\n')) : job.waits_for});
  }
  if (!json) Context::Print(Aligned(table));
  if (left_out > 0) Context::Note(absl::StrCat(left_out, " older jobs are left out; see --all"));
}

}  // namespace weft::client
