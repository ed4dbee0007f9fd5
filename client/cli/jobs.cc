// The commands that take a job's id, and the list of jobs.
#include <algorithm>
#include <exception>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {

void ChangeJobs(const std::function<JobInfo(uint64_t)>& change, bool cancels,
                const std::vector<uint64_t>& ids, bool json) {
  std::exception_ptr first_error;
  for (const uint64_t id : ids) {
    try {
      const JobInfo job = change(id);
      const bool by_this = cancels ? job.state == JobInfo::State::kCancelled : !job.ended();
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

namespace {

std::vector<JobInfo> JobsOfAllTenants(const Client& daemon, bool only_unfinished) {
  std::vector<JobInfo> jobs;
  for (const DaemonStatus::Tenant& tenant : daemon.Status().tenants)
    std::ranges::move(daemon.ListJobsOf(tenant.name, only_unfinished), std::back_inserter(jobs));
  return jobs;
}

bool IsParked(const JobInfo& job) {
  return job.state == JobInfo::State::kWaiting || job.state == JobInfo::State::kSuspended;
}

// A queued job may be behind a parked one of its tenant, and then nothing will start it.
bool WillMove(const JobInfo& job, const std::vector<JobInfo>& all) {
  const auto holds_it_up = [&](const JobInfo& other) {
    return other.tenant == job.tenant && other.id < job.id && IsParked(other);
  };
  return job.state == JobInfo::State::kRunning ||
         (job.state == JobInfo::State::kQueued && std::ranges::none_of(all, holds_it_up));
}

}  // namespace

ExitCode Drain(Context& context, bool waits) {
  constexpr absl::Duration kPoll = absl::Milliseconds(200);
  const Client daemon = context.Connect();
  daemon.SetDrained(true);
  Context::Note("the daemon takes no new jobs until `weft drain --undo`");
  std::vector<JobInfo> left;
  // It must look idle twice in a row, since one job's end may be about to wake another.
  for (int idle = 0; waits && idle < 2;) {
    if (idle > 0 || !left.empty()) {
      if (!context.Sleep(kPoll)) return context.Fail(kFailed, "no longer waiting for the jobs");
    }
    left = JobsOfAllTenants(daemon, /*only_unfinished=*/true);
    const auto will_move = [&](const JobInfo& job) { return WillMove(job, left); };
    idle = std::ranges::any_of(left, will_move) ? 0 : idle + 1;
  }
  if (context.json()) {
    Context::Print(R"({"state": "succeeded"})");
  } else if (waits) {
    Context::Print("no job is running");
  }
  if (!left.empty()) {
    Context::Note(absl::StrCat("jobs that are suspended, wait for an event, or are behind those: ",
                               left.size(), "; see `weft jobs --all`"));
  }
  return kDone;
}

void ShowLog(const Client& daemon, const std::string& tenant, uint64_t id, bool json) {
  const JobLog log = daemon.LogOf(tenant, id);
  if (json) {
    Context::Print(absl::StrCat(R"({"printed": )", JsonString(log.printed), R"(, "cut": )",
                                log.cut ? "true" : "false", R"(, "job": )", log.job.json, "}"));
    return;
  }
  if (log.cut) Context::Note("some of what the job printed is no longer kept");
  std::string text =
      absl::StrCat(log.printed, log.printed.empty() || log.printed.ends_with('\n') ? "" : "\n",
                   "job ", id, " ", ToText(log.job.state));
  if (log.job.error) absl::StrAppend(&text, ": ", log.job.error->what());
  // Another tenant's text must not steer an admin's terminal.
  for (const std::string_view line : absl::StrSplit(text, '\n'))
    Context::Print(tenant.empty() ? std::string(line) : OneLine(line));
}

void ListJobs(const Client& daemon, const std::string& tenant, bool all, bool json) {
  constexpr int kEndedJobsShown = 20;
  const bool of_all_tenants = all && tenant.empty() && daemon.Status().tenants.size() > 1;
  const std::vector<JobInfo> jobs = of_all_tenants
                                        ? JobsOfAllTenants(daemon, /*only_unfinished=*/false)
                                        : daemon.ListJobsOf(tenant);
  const int64_t left_out = all ? 0 : std::ranges::count_if(jobs, &JobInfo::ended) - kEndedJobsShown;
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  Table table = {{"ID", "STATE", "SUBMITTED", "TIME", "NAME", "WHY"}};
  if (of_all_tenants) table[0].insert(table[0].begin(), "TENANT");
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
    if (of_all_tenants) table.back().insert(table.back().begin(), job.tenant);
  }
  if (!json) Context::Print(Aligned(table));
  if (left_out > 0) Context::Note(absl::StrCat(left_out, " older jobs are left out; see --all"));
}

}  // namespace weft::client
