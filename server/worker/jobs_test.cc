// The order of jobs, and how they end.
#include "server/worker/testing/rig.h"

namespace weft::test {
namespace {

using enum absl::StatusCode;
using testing::HasSubstr;

constexpr Place kHost = Place::kHost;
constexpr ParameterId kFirst{0};

class Jobs : public WorkerTest {
 protected:
  // Its jobs add their parameter to `from`.
  PlanInstanceId Adder(const Instance& to, const Instance& from) {
    Sketch s;
    s.Run({s.LaunchRows("Add", {{s.Buffer(to), s.Buffer(from), kFirst}})});
    return Load(s);
  }

  PlanInstanceId Awaiter(std::optional<std::string> then_fail = std::nullopt) {
    Sketch s;
    s.Add(instruction::Await{"go"});
    if (then_fail) s.Add(instruction::Fail{s.Problem(*then_fail)});
    return Load(s);
  }
};
WEFT_ON_CPU_AND_CUDA(Jobs);

TEST_P(Jobs, PipelinedJobsKeepTheirOwnParametersAndTheirOrder) {
  const Instance x = Allocate(Device(0)), y = Allocate(Device(0));
  const PlanInstanceId plan_instances[] = {Adder(y, x), Adder(x, y)};
  constexpr int kJobs = 1000;
  std::vector<Ticket> tickets = {Start(plan_instances[0], {{0}})};
  for (int i = 1; i < kJobs; ++i) {
    tickets.push_back(Start(plan_instances[i % 2], {{i}, {}, {tickets.back()}}));
  }

  for (const Ticket ticket : tickets) {
    const auto finished = Finish();
    ASSERT_THAT(finished, Succeeded());
    ASSERT_EQ(finished.ticket, ticket);
  }
  EXPECT_EQ(Value(x), kJobs * (kJobs - 1) / 2);
}

// A traced job is counted in another way than those around it.
TEST_P(Jobs, APlanInstanceCountsOnThroughTheWrapANewWordAndATracedJob) {
  const Instance x = Allocate(Device(0));
  const PlanInstanceId plan_instance = Adder(x, x);
  constexpr int kJobs = 200;
  std::vector<Ticket> tickets;
  for (int i = 0; i < kJobs; ++i) {
    tickets.push_back(Start(
        plan_instance, {.parameters = {i}, .new_progress_word = i == 50, .trace = i % 30 == 29}));
  }

  for (const Ticket ticket : tickets) {
    const auto finished = Finish();
    ASSERT_THAT(finished, Succeeded());
    ASSERT_EQ(finished.ticket, ticket);
  }
  EXPECT_EQ(Progress(tickets.front()), 50);
  EXPECT_EQ(Progress(tickets[50]), kJobs - 50);
  EXPECT_EQ(Value(x), kJobs * (kJobs - 1) / 2);
}

TEST_P(Jobs, RunsOfLikeJobsEachKeepTheirOwnParameterAndRegions) {
  for (const bool batched : {false, true}) {
    const Instance counters[] = {Allocate(Device(0)), Allocate(Device(0))};
    Sketch s;
    const BufferId x = s.Buffer(counters[0]);
    s.Run({batched ? s.LaunchRows("Add", {{x, x, kFirst}}) : s.Launch("Add", {x, x, kFirst})});
    const PlanInstanceId plan_instance = Load(s);
    int64_t sums[2] = {};
    int jobs = 0;
    for (int length = 1; length <= 60; ++length) {
      const int which = length / 3 % 2;
      const int64_t addend = length / 2;
      for (int i = 0; i < length; ++i, ++jobs) {
        JobOptions options = {.parameters = {addend}, .new_progress_word = jobs % 333 == 0};
        if (i == 0 && length % 3 == 0) options.rebind = {{x, counters[which]}};
        Start(plan_instance, options);
        sums[which] += addend;
      }
    }

    for (int i = 0; i < jobs; ++i) ASSERT_THAT(Finish(), Succeeded());
    EXPECT_EQ(Value(counters[0]), sums[0]);
    EXPECT_EQ(Value(counters[1]), sums[1]);
  }
}

TEST_P(Jobs, PlanInstancesOverlapAndQueuedJobsCannotBeCancelled) {
  const Instance release = Allocate(kHost), x = Allocate(Device(0)), y = Allocate(Device(0));
  Sketch s;
  s.Run({s.Launch("Wait", {0, s.Buffer(release), cuda() ? 3'000'000 : INT64_MAX})});
  const PlanInstanceId waiter = Load(s), behind = Adder(x, x), beside = Adder(y, y);
  // Making a plan instance may wait for the device.
  Set(release, 1);
  for (const PlanInstanceId plan_instance : {waiter, behind, beside}) Run(plan_instance, {{0}});
  Set(release, 0);

  const Ticket waiting = Start(waiter);
  const Ticket queued = Start(behind, {{5}, {}, {waiting}});
  EXPECT_THAT(Run(beside, {{1}}), Succeeded());
  Send(to_worker::Cancel{queued});
  EXPECT_THAT(Run(beside, {{1}}), Succeeded());
  EXPECT_EQ(Progress(queued), 0);
  Set(release, 1);

  EXPECT_EQ(Finish().ticket, waiting);
  EXPECT_THAT(Finish(), Succeeded());
  EXPECT_EQ(Value(x), 5);
}

TEST_P(Jobs, ThoseBehindAFailureAreDroppedInSilence) {
  const Instance x = Allocate(Device(0));
  const PlanInstanceId plan_instance = Adder(x, x);
  const Ticket failing = Start(Awaiter("it went wrong"));
  Start(plan_instance, {{1}, {}, {failing}});
  const Ticket in_its_plan_instance = Start(plan_instance, {{10}});
  const Ticket indirect =
      Start(AnotherPlanInstance(plan_instance), {{100}, {}, {in_its_plan_instance}});
  Next<from_worker::Awaiting>();
  Send(to_worker::Wake{failing});
  EXPECT_THAT(Finish(), FailedWith(kFailedPrecondition, "it went wrong"));
  Start(AnotherPlanInstance(plan_instance), {{1000}, {}, {indirect}});
  Start(plan_instance, {{10'000}});

  EXPECT_THAT(Run(AnotherPlanInstance(plan_instance), {{100'000}}), Succeeded());
  RoundTrip();
  EXPECT_THAT(unread(), testing::IsEmpty());
  EXPECT_EQ(Value(x), 100'000);
}

TEST_P(Jobs, CancellingAWaitingJobLeavesTheOneBeforeIt) {
  const PlanInstanceId plan_instance = Awaiter();
  const Ticket first = Start(plan_instance), second = Start(plan_instance);
  Start(plan_instance);
  Next<from_worker::Awaiting>();

  Send(to_worker::Cancel{second});
  const auto cancelled = Finish();
  Send(to_worker::DropPlanInstance{plan_instance});
  Send(to_worker::Wake{first});

  EXPECT_THAT(cancelled, FailedWith(kCancelled, "cancelled"));
  EXPECT_EQ(cancelled.ticket, second);
  EXPECT_FALSE(cancelled.started);
  EXPECT_THAT(Finish(), Succeeded());
  RoundTrip();
  EXPECT_THAT(unread(), testing::IsEmpty());
}

TEST_P(Jobs, EachPhaseIsCommittedInMemoryAndByMessage) {
  for (const bool stops : {false, true}) {
    const Instance x = Allocate(Device(0));
    Sketch s;
    const Step add = s.Launch("Add", {s.Buffer(x), s.Buffer(x), 1});
    s.Run({add});
    s.Add(instruction::Commit{});
    if (stops) s.Add(instruction::Await{"never"});
    s.Run({add});
    const Ticket ticket = Start(Load(s));

    EXPECT_EQ(Next<from_worker::Committed>().ticket, ticket);
    if (stops) Send(to_worker::Cancel{ticket});
    const auto finished = Finish();

    EXPECT_EQ(finished.code, static_cast<int>(stops ? kCancelled : kOk));
    EXPECT_EQ(finished.started, !stops);
    EXPECT_EQ(Progress(ticket), stops ? 1 : 2);
    EXPECT_EQ(Value(x), stops ? 1 : 2);
  }
}

TEST_P(Jobs, DataOutlivesAWorkerThatAnAssertKills) {
  const Instance x = Allocate(Device(0));
  const PlanInstanceId adder = Adder(x, x);
  EXPECT_THAT(Run(adder, {{42}}), Succeeded());
  Sketch s;
  s.Run({s.Launch("Assert", {})});
  const Ticket faulty = Start(Load(s));
  const Ticket behind = Start(adder, {{1000}, {}, {faulty}});

  EXPECT_THAT(Next<from_worker::Dying>().cause, HasSubstr("assert"));
  EXPECT_EQ(worker().Wait().Describe(), "exited with code 1");
  EXPECT_EQ(Progress(faulty) + Progress(behind), 0);

  StartWorker();
  EXPECT_THAT(Run(Adder(x, x), {{1}}), Succeeded());
  EXPECT_EQ(Value(x), 43);
}

TEST_P(Jobs, ACrashOnTheHostNamesItsTaskAndSignal) {
  Sketch s;
  s.Run({s.Launch("Crash", {}, kHost)});
  Start(Load(s));

  EXPECT_EQ(Next<from_worker::Dying>().cause, "job.yaml:7: task \"Crash\" crashed with SIGSEGV");
  EXPECT_FALSE(worker().Wait().ok());
}

TEST_P(Jobs, TheWorkerEndsWhenItsChannelCloses) {
  Start(Awaiter());
  Next<from_worker::Awaiting>();

  CloseChannel();

  EXPECT_TRUE(worker().Wait().ok());
}

}  // namespace
}  // namespace weft::test
