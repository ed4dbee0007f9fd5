#include "server/worker/executor/executor.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "server/worker/backend/printed.h"
#include "server/worker/executor/profiler_range.h"

namespace weft {
namespace {

// Queued work can't be cancelled, so these limit how much of it there is.
constexpr size_t kMaxQueuedJobs = 16;
constexpr uint32_t kJobsPerBatch = ExecutionQueue::kJobsPerBatch;
constexpr size_t kMaxPipelinedSegments = 8;
constexpr std::chrono::milliseconds kLongestWaitOnAQueue{100};

constexpr size_t kSpansInAMessage = 1000;

bool OnlyCopies(const Plan& plan) {
  return std::ranges::all_of(plan.blocks, [](const Block& block) {
    return std::ranges::all_of(block.steps, [](const Step& step) {
      return std::holds_alternative<CopyStep>(step.action);
    });
  });
}

void TakeStats(PacedQueue& queue, from_worker::RunStats& stats) {
  const QueueStats taken = queue.queue().TakeStats();
  stats.graphs_built += taken.graphs_built;
  stats.nodes_updated += taken.nodes_updated;
  stats.updates_refused += taken.updates_refused;
  stats.pauses += queue.TakePauses();
}

}  // namespace

absl::Status Executor::Handle(ToWorker message, UniqueFd fd) {
  absl::Status status;
  std::visit(Overloaded{
                 [&](to_worker::AddSlab& slab) { slabs_.Add(slab, std::move(fd)); },
                 [&](to_worker::DropSlab& drop) {
                   slabs_.Drop(drop.id);
                   channel_.Queue(from_worker::SlabDropped{drop.id});
                 },
                 [&](to_worker::AddPlan& plan) { status = AddPlan(std::move(plan)); },
                 [&](to_worker::DropPlan& drop) {
                   plans_.erase(drop.id);
                   absl::erase_if(plan_instances_,
                                  [&](auto& entry) { return entry.second->plan_id == drop.id; });
                 },
                 [&](to_worker::DropPlanInstance& drop) { plan_instances_.erase(drop.id); },
                 [&](to_worker::Start& start) { status = Add(std::move(start)); },
                 [&](to_worker::Cancel& cancel) { Cancel(cancel); },
                 [&](to_worker::Suspend& suspend) { Suspend(suspend); },
                 [&](to_worker::TakePage& take) {
                   status = pacer_.turns().SetPages(fd.get(), take.devices);
                 },
                 [&](to_worker::TakeBell&) { pacer_.turns().SetBell(std::move(fd)); },
                 [&](to_worker::AcknowledgeEmits& emits) {
                   if (FollowedJob* job = FindFollowed(emits.ticket))
                     job->AcknowledgeEmits(emits.bytes);
                 },
                 [&](to_worker::Wake& wake) {
                   if (FollowedJob* job = FindFollowed(wake.ticket)) job->Wake();
                 },
             },
             message);
  return status;
}

absl::Status Executor::AddPlan(to_worker::AddPlan added) {
  const auto executable =
      std::make_shared<Executable>(std::move(added.plan), std::move(added.code));
  executable->prints = MayPrint(*executable);
  const Plan& plan = executable->plan;
  KnownPlan& known = plans_[added.id] = {executable};
  known.straight =
      plan.segments.size() <= kMaxPipelinedSegments &&
      std::ranges::none_of(plan.segments, [](auto& segment) { return segment.driver.has_value(); });
  bool committed = true;
  for (const Instruction& next : plan.program) {
    const bool commits = std::holds_alternative<instruction::Commit>(next);
    known.commits += commits;
    known.straight &= commits || (committed && std::holds_alternative<instruction::Run>(next));
    committed = commits;
  }
  if (OnlyCopies(plan)) known.duration = Time(0);  // An estimate, until a job has been timed.
  if (!executable->prints || std::exchange(keeps_printed_text_, true)) return absl::OkStatus();
  // The capacity is enough to detect that a job has passed its limit.
  return KeepPrintedText(2 * kMaxPrintedBytes);
}

absl::Status Executor::Add(to_worker::Start start) {
  const auto plan = plans_.find(start.plan);
  if (plan == plans_.end()) return absl::InternalError("a job names a plan that the worker lacks");
  std::shared_ptr<PlanInstance>& plan_instance = plan_instances_[start.plan_instance];
  if (plan_instance == nullptr)
    plan_instance = std::make_shared<PlanInstance>(start.plan, plan->second);

  const bool dropped =
      plan_instance->broken ||
      std::ranges::any_of(start.after, [&](Ticket earlier) { return failed_.contains(earlier); });
  failed_.erase(failed_.begin(), failed_.lower_bound(start.oldest));
  if (dropped) {
    plan_instance->broken = true;
    failed_.insert(start.ticket);
    return absl::OkStatus();
  }
  Job& job = jobs_.try_emplace(jobs_.end(), start.ticket)->second;
  job.start = std::move(start);
  job.plan_instance = plan_instance;
  job.repeats = Repeats(job);
  plan_instance->waiting.push_back(&job);
  if (!std::exchange(plan_instance->active, true)) active_.push_back(plan_instance);
  return absl::OkStatus();
}

// The job must not be in its plan instance's lists yet.
bool Executor::Repeats(const Job& job) {
  const PlanInstance& plan_instance = *job.plan_instance;
  const auto& jobs = plan_instance.waiting.empty() ? plan_instance.running : plan_instance.waiting;
  if (jobs.empty() || job.start.trace || !job.start.regions.empty()) return false;
  const to_worker::Start& before = jobs.back()->start;
  return job.start.parameters == before.parameters && job.start.progress == before.progress &&
         std::ranges::all_of(job.start.after, [&](Ticket ticket) {
           const Job* earlier = Find(ticket);
           return earlier == nullptr || earlier->plan_instance == job.plan_instance;
         });
}

void Executor::Cancel(const to_worker::Cancel& cancel) {
  Job* job = Find(cancel.ticket);
  if (job == nullptr || (job->running && cancel.unless_started)) return;
  const absl::Status cancelled = absl::CancelledError("the job was cancelled");
  if (job->followed) {
    job->followed->Cancel();
  } else if (!job->running) {
    Finish(*job, cancelled);
  } else if (job == job->plan_instance->running.back()) {
    job->plan_instance->queue->Interrupt(cancelled);
  }
}

// A pipelined job has no stops, so it runs to its end.
void Executor::Suspend(const to_worker::Suspend& suspend) {
  if (FollowedJob* job = FindFollowed(suspend.ticket)) return job->Suspend(suspend);
  Cancel({.ticket = suspend.ticket, .unless_started = true});
}

Executor::Job* Executor::Find(Ticket ticket) {
  const auto found = jobs_.find(ticket);
  return found == jobs_.end() ? nullptr : &found->second;
}

FollowedJob* Executor::FindFollowed(Ticket ticket) {
  Job* job = Find(ticket);
  return job != nullptr && job->followed ? &*job->followed : nullptr;
}

absl::StatusOr<Executor::Waiting> Executor::Advance() {
  now_ = SteadyNow();
  bool changed = pacer_.Poll();
  Waiting waiting = Waiting::kForMessages;
  for (const std::shared_ptr<PlanInstance>& plan_instance : active_) {
    for (const auto step : {&Executor::FinishFirst, &Executor::StartNext}) {
      for (bool again = true; again; changed |= again) {
        WEFT_ASSIGN_OR_RETURN(again, (this->*step)(*plan_instance));
      }
    }
    if (plan_instance->running.empty()) continue;
    const std::optional<FollowedJob>& followed = plan_instance->running.front()->followed;
    if (!followed || followed->waits_for_queue()) waiting = Waiting::kForQueues;
    if (followed && followed->moved()) changed = true;
  }
  std::erase_if(active_, [](const std::shared_ptr<PlanInstance>& plan_instance) {
    plan_instance->active = !plan_instance->running.empty() || !plan_instance->waiting.empty();
    return !plan_instance->active;
  });
  pacer_.Rest();
  return changed ? Waiting::kForNothing : waiting;
}

absl::Status Executor::CheckForFaults() {
  for (const std::shared_ptr<PlanInstance>& plan_instance : active_) {
    if (!plan_instance->running.empty())
      WEFT_RETURN_IF_ERROR(plan_instance->queue->queue().Check());
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Executor::FinishFirst(PlanInstance& plan_instance) {
  if (plan_instance.running.empty()) return false;
  Job& job = *plan_instance.running.front();
  if (job.followed) {
    const std::optional<absl::Status> result = job.followed->Advance();
    if (plan_instance.plan.executable->prints) SendPrinted(job, plan_instance.queue->TakePrinted());
    if (!result) return false;
    if (absl::IsAborted(*result)) return *result;
    job.stats.bytes_copied = job.followed->bytes_copied();
    job.stats.pauses += job.followed->pauses();
    Finish(job, *result);
    return true;
  }
  if (!AllHaveFinished(job.start.after)) return false;
  const Time began = job.first_since ? *job.first_since : job.first_since.emplace(now_);
  // Only the plan instance's last job can have been stopped.
  const absl::Status stopped = plan_instance.queue->stopped();
  if (absl::IsAborted(stopped)) return stopped;
  const bool has_stopped =
      !stopped.ok() && plan_instance.running.size() == 1 && plan_instance.queue->ReachedMark();
  const uint32_t passed = job.progress.Passed();
  while (job.commits_seen < passed) {
    if (++job.commits_seen == plan_instance.plan.commits) {
      plan_instance.plan.duration = now_ - began;
      Finish(job, absl::OkStatus());
      return true;
    }
    channel_.Queue(from_worker::Committed{job.start.ticket});
  }
  if (has_stopped) Finish(job, stopped);
  return has_stopped;
}

absl::StatusOr<bool> Executor::StartNext(PlanInstance& plan_instance) {
  if (plan_instance.waiting.empty() || plan_instance.running.size() >= kMaxQueuedJobs) return false;
  if (HasJobBatch(plan_instance)) {
    if (plan_instance.running.size() + kJobsPerBatch > kMaxQueuedJobs) return false;
    const absl::StatusOr<bool> started = StartJobBatch(plan_instance);
    if (!started.ok() || *started) return started;
  }
  Job& job = *plan_instance.waiting.front();
  if (plan_instance.queue != nullptr && plan_instance.queue->holds_back()) return false;
  if (!plan_instance.running.empty() && plan_instance.running.back()->followed) return false;
  const bool is_first = AllHaveFinished(job.start.after) && plan_instance.running.empty();
  if (!is_first && !(plan_instance.plan.straight && AllAreQueued(job.start.after))) return false;

  const int64_t began = job.start.trace ? SteadyNow().count() : 0;
  const bool loads = plan_instance.queue == nullptr;
  if (loads) ReportLoading(job.start.ticket);
  const absl::Cleanup loaded = [&] {
    if (loads) ReportLoading(std::nullopt);
  };
  absl::Status status = loads ? MakeQueue(plan_instance) : absl::OkStatus();
  const bool pipelined = status.ok() && plan_instance.plan.straight &&
                         !plan_instance.plan.executable->prints && !job.start.trace &&
                         plan_instance.queue->queue().Pipelines();
  if (status.ok() && !pipelined && !is_first) return false;
  if (status.ok() && !std::exchange(job.bound, true)) status = Bind(job);
  if (absl::IsAborted(status)) return status;
  if (!status.ok()) {
    Finish(job, status);
    return true;
  }

  const std::optional<Time> start = is_first ? now_ : ExpectedStart(job);
  if (!start || *start > now_ + kLongestWaitOnAQueue) return false;
  if (plan_instance.plan.duration) job.due = *start + *plan_instance.plan.duration;

  if (job.start.trace) {
    job.building = {"build", TraceSpan::Kind::kBuild, {}, began, SteadyNow().count(), true};
  }
  plan_instance.queue->Trace(job.start.trace ? kMaxTraceSpans : 0);
  MarkRunning(job);
  if (pipelined) {
    WEFT_RETURN_IF_ERROR(Queue(job));
  } else {
    job.followed.emplace(job.start, plan_instance.plan.executable->plan, *plan_instance.queue,
                         job.progress, channel_);
  }
  return true;
}

bool Executor::HasJobBatch(const PlanInstance& plan_instance) {
  const std::vector<Instruction>& program = plan_instance.plan.executable->plan.program;
  const std::deque<Job*>& waiting = plan_instance.waiting;
  return waiting.size() >= kJobsPerBatch && !plan_instance.running.empty() &&
         !plan_instance.running.back()->followed && program.size() == 2 &&
         std::holds_alternative<instruction::Run>(program.front()) &&
         std::all_of(waiting.begin(), waiting.begin() + kJobsPerBatch,
                     [](const Job* job) { return job->repeats; });
}

absl::StatusOr<bool> Executor::StartJobBatch(PlanInstance& plan_instance) {
  const Time duration = plan_instance.plan.duration.value_or(kLongestWaitOnAQueue);
  std::optional<Time> due = ExpectedStart(*plan_instance.waiting.front());
  if (!due || *due + duration * kJobsPerBatch > now_ + kLongestWaitOnAQueue) return false;
  uint32_t* const word = plan_instance.running.back()->progress.word;
  const uint32_t first_value = plan_instance.waiting.front()->start.progress_base + 1;
  WEFT_ASSIGN_OR_RETURN(const bool started, plan_instance.queue->TryJobBatch(word, first_value));
  if (!started) return false;
  const Plan& plan = plan_instance.plan.executable->plan;
  for (uint32_t count = 0; count < kJobsPerBatch; ++count) {
    Job& job = *plan_instance.waiting.front();
    job.progress = {word, job.start.progress_base};
    job.due = *due += duration;
    job.stats.bytes_copied =
        plan.blocks[std::get<instruction::Run>(plan.program.front()).block].bytes_copied;
    MarkRunning(job);
  }
  return true;
}

// The job must be the first that waits in its plan instance.
void Executor::MarkRunning(Job& job) {
  job.issued_before = job.plan_instance->queue->issued();
  job.running = true;
  job.plan_instance->waiting.pop_front();
  job.plan_instance->running.push_back(&job);
}

// Forgets finished tickets, so that asking again is cheap.
bool Executor::AllHaveFinished(std::vector<Ticket>& tickets) {
  while (!tickets.empty() && !jobs_.contains(tickets.back())) tickets.pop_back();
  return tickets.empty();
}

bool Executor::AllAreQueued(const std::vector<Ticket>& tickets) {
  return std::all_of(tickets.rbegin(), tickets.rend(), [&](Ticket ticket) {
    const Job* job = Find(ticket);
    return job == nullptr ||
           (job->running && !job->followed && !job->plan_instance->queue->holds_back());
  });
}

// Returns nothing if an earlier job has no estimate or is long overdue.
std::optional<Executor::Time> Executor::ExpectedStart(const Job& job) {
  std::optional<Time> start = now_;
  const auto follow = [&](const Job* earlier) {
    if (earlier == nullptr || !start) return;
    const std::optional<Time> due = earlier->due;
    const bool is_known = due && now_ < *due + kLongestWaitOnAQueue;
    start = is_known ? std::optional(std::max(*start, *due)) : std::nullopt;
  };
  for (const Ticket ticket : job.start.after) follow(Find(ticket));
  if (!job.plan_instance->running.empty()) follow(job.plan_instance->running.back());
  return start;
}

void Executor::ReportLoading(std::optional<Ticket> ticket) {
  channel_.Queue(from_worker::Loading{ticket});
  channel_.Flush().IgnoreError();  // The next Flush reports the same error.
}

absl::Status Executor::MakeQueue(PlanInstance& plan_instance) {
  const ProfilerRange range("load");
  const std::shared_ptr<const Executable>& executable = plan_instance.plan.executable;
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<ExecutionQueue> queue, backend_.MakeQueue(executable));
  plan_instance.queue =
      std::make_unique<PacedQueue>(pacer_, std::move(queue), executable->plan, executable->prints);
  return absl::OkStatus();
}

absl::Status Executor::Bind(Job& job) {
  const ProfilerRange range("build");
  WEFT_ASSIGN_OR_RETURN(char* progress, slabs_.Resolve(job.start.progress, sizeof(uint32_t)));
  job.progress = {reinterpret_cast<uint32_t*>(progress), job.start.progress_base};
  const Plan& plan = job.plan_instance->plan.executable->plan;
  std::vector<RegionBinding> changed;
  changed.reserve(job.start.regions.size());
  for (const auto& [region, where] : job.start.regions) {
    WEFT_ASSIGN_OR_RETURN(char* address, slabs_.Resolve(where, plan.regions[region].bytes));
    changed.push_back({region, address});
  }
  return job.plan_instance->queue->queue().Bind(changed, job.start.parameters);
}

absl::Status Executor::Queue(Job& job) {
  PacedQueue& queue = *job.plan_instance->queue;
  std::vector<PacedQueue*> awaited = {&queue};
  for (const Ticket ticket : job.start.after) {
    const Job* earlier = Find(ticket);
    if (earlier == nullptr || std::ranges::contains(awaited, earlier->plan_instance->queue.get()))
      continue;
    awaited.push_back(earlier->plan_instance->queue.get());
    WEFT_RETURN_IF_ERROR(queue.queue().WaitFor(awaited.back()->queue()));
  }
  const Plan& plan = job.plan_instance->plan.executable->plan;
  uint32_t count = job.progress.base;
  for (Position at; at.next < plan.program.size(); ++at.next) {
    const auto* run = std::get_if<instruction::Run>(&plan.program[at.next]);
    if (run == nullptr) {
      queue.Store(job.progress.word, ++count);
      continue;
    }
    job.stats.bytes_copied += plan.blocks[run->block].bytes_copied;
    queue.RunAndStore(at, job.progress.word, ++count);
    ++at.next;
  }
  TakeStats(queue, job.stats);
  return absl::OkStatus();
}

void Executor::SendLastPrinted() {
  for (const std::shared_ptr<PlanInstance>& plan_instance : active_) {
    if (!plan_instance->running.empty())
      SendPrinted(*plan_instance->running.front(), plan_instance->queue->TakeLastPrinted());
  }
}

void Executor::SendPrinted(Job& job, std::string text) {
  if (text.empty() || job.printed_bytes > kMaxPrintedBytes) return;
  // One byte too many tells weftd that there was more.
  text.resize(std::min<uint64_t>(text.size(), kMaxPrintedBytes + 1 - job.printed_bytes));
  job.printed_bytes += text.size();
  channel_.Queue(from_worker::Printed{job.start.ticket, std::move(text)});
}

void Executor::SendTrace(Job& job) {
  from_worker::Traced traced = {job.start.ticket, {*job.building}};
  for (TraceSpan& span : job.plan_instance->queue->TakeSpans()) {
    if (traced.spans.size() == kSpansInAMessage) {
      channel_.Queue(traced);
      traced.spans.clear();
    }
    span.name.resize(std::min(span.name.size(), TraceSpan::kMaxNameBytes));
    traced.spans.push_back(std::move(span));
  }
  channel_.Queue(std::move(traced));
}

void Executor::Finish(Job& job, const absl::Status& status) {
  if (job.running) {
    job.plan_instance->queue->Collect();
    TakeStats(*job.plan_instance->queue, job.stats);
    if (job.building) SendTrace(job);
  }
  const Ticket ticket = job.start.ticket;
  channel_.Queue(from_worker::Finished{
      .ticket = ticket,
      .code = static_cast<int32_t>(status.code()),
      .message = std::string(status.message()),
      .details = DetailsOf(status),
      .started = job.followed
                     ? job.followed->started()
                     : job.running && job.plan_instance->queue->issued() != job.issued_before,
      .stats = job.stats,
      .reached = job.followed ? job.followed->reached() : UINT32_MAX,
      .stopped = job.followed ? job.followed->stopped() : std::nullopt,
      .failed_check = FailedCheckIn(status),
  });
  if (status.ok()) {
    Erase(job);
  } else {
    DropBehind(ticket);
  }
}

// Drops a failed job and the jobs that depend on it, none of which can have started.
void Executor::DropBehind(Ticket failed) {
  std::set<const PlanInstance*> plan_instances;
  std::vector<Job*> gone;
  for (auto at = jobs_.find(failed); at != jobs_.end(); ++at) {
    auto& [ticket, job] = *at;
    if (ticket == failed || plan_instances.contains(job.plan_instance.get()) ||
        std::ranges::any_of(job.start.after, [&](Ticket t) { return failed_.contains(t); })) {
      failed_.insert(ticket);
      plan_instances.insert(job.plan_instance.get());
      job.plan_instance->broken = true;
      gone.push_back(&job);
    }
  }
  for (Job* job : gone) Erase(*job);
}

void Executor::Erase(Job& job) {
  std::deque<Job*>& jobs = job.running ? job.plan_instance->running : job.plan_instance->waiting;
  jobs.erase(std::ranges::find(jobs, &job));
  jobs_.erase(Ticket{job.start.ticket});
}

}  // namespace weft
