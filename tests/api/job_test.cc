// Running, pipelining, watching and cancelling jobs.

#include <future>
#include <limits>
#include <set>

#include "tests/api/common.h"

namespace weft::test {
namespace {

using absl::StatusCode;
using client::ByName;
using client::JobResult;
using client::MakeLayout;
using ::testing::AnyOf;
using ::testing::ElementsAre;

class Jobs : public ApiTest {
 protected:
  static v1::RunOptions Detached() {
    v1::RunOptions options;
    options.set_detached(true);
    return options;
  }

  // Returns the job's id once it is accepted.
  static uint64_t Start(client::RunStream& stream, uint64_t graph) {
    stream.Send(graph);
    v1::JobEvents events;
    EXPECT_TRUE(stream.Receive(events));
    return events.events().at(0).job_id();
  }
};
WEFT_ON_EACH_BACKEND(Jobs);

constexpr std::string_view kScale = R"(
  params: {a: {dtype: i32, value: 2}}
  data:
    x: {dtype: i32, values: [1, 2]}
    y: {dtype: i32, shape: [2]}
  tasks: [{for_each: "y(i) = a * x(i);", over: y, read: [x], write: [y]}]
  outputs: [y])";

TEST_P(Jobs, BringTheirOwnParametersBindingsInputsAndOutputs) {
  const uint64_t graph = Register(kScale);
  Put("kept", MakeLayout(v1::I32, {2}), Ints({0, 0}));
  v1::RunOptions options;
  options.set_tag(42);
  (*options.mutable_parameters())["a"].set_integer(-3);
  (*options.mutable_inputs())["x"] = Ints({10, 20});
  (*options.mutable_bindings())["y"] = ByName("kept");
  options.mutable_outputs()->add_names("x");

  const JobResult job = Run(graph, options);
  ASSERT_THAT(job, Succeeded());
  EXPECT_EQ(job.tag, 42);
  ASSERT_EQ(job.outputs.size(), 1);
  EXPECT_THAT(job.outputs.at("x").As<int32_t>(), ElementsAre(10, 20));

  EXPECT_THAT(Run(graph).outputs.at("y").As<int32_t>(), ElementsAre(2, 4));
  EXPECT_THAT(Stored("kept"), ElementsAre(-30, -60));
}

TEST_P(Jobs, WithBadOptionsAreRefusedAndLeaveTheStreamOpen) {
  const uint64_t graph = Register(kScale);
  Put("kept", MakeLayout(v1::I32, {2}), Ints({0, 0}));
  const auto stream = connection().OpenRunStream();
  const auto run = [&](const std::function<void(v1::RunOptions&)>& change) {
    v1::RunOptions options;
    change(options);
    stream->Send(graph, options);
    return Must(stream->ReceiveJob());
  };
  EXPECT_THAT(run([](auto& o) { (*o.mutable_parameters())["A"].set_integer(1); }),
              EndedAs(v1::REFUSED, "did you mean \"a\""));
  EXPECT_THAT(run([](auto& o) { (*o.mutable_parameters())["a"].set_real(0.5); }),
              EndedAs(v1::REFUSED, "0.5 doesn't fit i32"));
  EXPECT_THAT(run([](auto& o) { (*o.mutable_inputs())["x"] = "abc"; }),
              EndedAs(v1::REFUSED, "input of 3 bytes"));
  EXPECT_THAT(run([](auto& o) { (*o.mutable_bindings())["z"] = ByName("kept"); }),
              EndedAs(v1::REFUSED, "binds \"z\""));
  EXPECT_THAT(run([](auto& o) { o.mutable_outputs()->add_names("z"); }),
              EndedAs(v1::REFUSED, "output \"z\""));
  EXPECT_THAT(run([](auto& o) { o.set_deadline_seconds(-1); }), EndedAs(v1::REFUSED, "deadline"));
  EXPECT_THAT(run([](auto& o) { o.add_disabled_passes("bach"); }), EndedAs(v1::REFUSED, "bach"));
  EXPECT_THAT(run([](auto& o) {
                for (const char* name : {"x", "y"}) (*o.mutable_bindings())[name] = ByName("kept");
              }),
              EndedAs(v1::REFUSED, "twice"));
  EXPECT_THAT(run([](auto& o) { o.set_deadline_seconds(std::numeric_limits<double>::infinity()); }),
              Succeeded());
  Must(stream->Finish());
}

TEST_P(Jobs, NeedEachParameterAndACountOfAtLeastZero) {
  v1::Graph graph =
      Must(Load("params: {n: {dtype: i32, value: -1}}\ntasks: [{repeat: n, tasks: []}]"));
  EXPECT_THAT(Must(connection().Submit(graph)), EndedAs(v1::REFUSED, "out of range"));
  graph.mutable_parameters(0)->clear_value();
  EXPECT_THAT(Must(connection().Submit(graph)), EndedAs(v1::REFUSED, "\"n\" has no value"));
}

TEST_P(Jobs, PipelineInOrderAndOnlyRecentOnesAreRemembered) {
  constexpr int kJobs = 10500;
  Put("total", MakeLayout(v1::I32), Ints({0}));
  const uint64_t graph = Register(R"(
    params: {a: {dtype: i32, value: 0}}
    data: {total: {stored: total}}
    tasks: [{for_each: "total += a;", update: [total]}]
    outputs: [total])");
  const auto stream = connection().OpenRunStream();
  const auto sender = std::async(std::launch::async, [&] {
    for (int n = 1; n <= kJobs; ++n) {
      v1::RunOptions options;
      options.set_tag(n);
      (*options.mutable_parameters())["a"].set_integer(n);
      stream->Send(graph, options);
    }
    stream->CloseSend();
  });
  int right = 0;
  for (absl::StatusOr<JobResult> job; (job = stream->ReceiveJob()).ok();) {
    const int n = job->tag;
    right += job->outputs["total"].bytes == Ints({n * (n + 1) / 2});
  }
  sender.wait();
  EXPECT_EQ(right, kJobs);
  Must(stream->Finish());
  EXPECT_EQ(Must(connection().ListJobs()).size(), 10000);
  EXPECT_THAT(connection().GetJob(1).status(), FailsWith(StatusCode::kNotFound, "no job 1"));
  EXPECT_EQ(Must(connection().GetJob(kJobs)).state(), v1::SUCCEEDED);
}

TEST_P(Jobs, ThatWaitDontKeepTheirSignalOutOfTheStream) {
  constexpr int kWaiters = 600;
  const uint64_t waiter = Register("tasks: [{await: go}]");
  const uint64_t signaller = Register("tasks: [{repeat: 600, tasks: [{signal: go}]}]");
  const auto stream = connection().OpenRunStream();
  for (int i = 0; i < kWaiters; ++i) stream->Send(waiter);
  stream->Send(signaller);
  for (int i = 0; i <= kWaiters; ++i) ASSERT_THAT(Must(stream->ReceiveJob()), Succeeded());
}

TEST_P(Jobs, AndClientsSignalEachOther) {
  EXPECT_EQ(connection().Await("done", absl::Milliseconds(20)).code(),
            StatusCode::kDeadlineExceeded);
  Must(connection().Submit(Must(Load("tasks: [{await: go}, {signal: done}]")), Detached()));
  ASSERT_TRUE(Reaches(1, v1::WAITING));
  Must(connection().Signal("go"));
  Must(connection().Await("done"));
  EXPECT_EQ(connection().Await("done", absl::Milliseconds(20)).code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_THAT(connection().Signal(""), FailsWith(StatusCode::kInvalidArgument, "no name"));
}

TEST_P(Jobs, AreCancelledAndWatchersSeeIt) {
  const auto stream = connection().OpenRunStream();
  const uint64_t id = Start(*stream, Register("tasks: [{await: never}]"));
  auto watcher = std::async(std::launch::async, [&] { return connection().WatchJob(id); });
  EXPECT_EQ(Must(connection().CancelJob(id)).state(), v1::CANCELLED);
  EXPECT_THAT(Must(watcher.get()), EndedAs(v1::CANCELLED, "cancelled"));
  EXPECT_THAT(Must(stream->ReceiveJob()), EndedAs(v1::CANCELLED, "cancelled"));
  EXPECT_THAT(Must(connection().WatchJob(id)), EndedAs(v1::CANCELLED, "cancelled"));
  EXPECT_EQ(Must(connection().CancelJob(id)).state(), v1::CANCELLED);
  EXPECT_THAT(connection().WatchJob(id + 1).status(), FailsWith(StatusCode::kNotFound, "no job"));
}

TEST_P(Jobs, FailAtTheirDeadline) {
  v1::RunOptions options;
  options.set_deadline_seconds(0.01);
  EXPECT_EQ(Run("tasks: [{await: never}]", options).status.code(), StatusCode::kDeadlineExceeded);
}

TEST_P(Jobs, EndOnceWhenCancelsDeadlinesAndDisconnectsRaceWithCompletion) {
  const uint64_t graph = Register(kScale);
  for (int round = 0; round < 300; ++round) {
    const auto stream = connection().OpenRunStream();
    v1::RunOptions options;
    options.set_deadline_seconds(round % 3 == 0 ? (round + 1) * 2e-6 : 0);
    for (int i = 0; i < 4; ++i) stream->Send(graph, options);
    v1::JobEvents events;
    ASSERT_TRUE(stream->Receive(events));
    if (round % 3 == 1) {
      EXPECT_THAT(Must(connection().CancelJob(events.events(0).job_id())).state(),
                  AnyOf(v1::SUCCEEDED, v1::CANCELLED));
    }
    if (round % 2 == 0) continue;
    stream->CloseSend();
    std::multiset<uint64_t> finished;
    do {
      for (const v1::JobEvent& event : events.events()) {
        if (event.has_finished()) finished.insert(event.job_id());
      }
    } while (stream->Receive(events));
    EXPECT_EQ(finished.size(), 4);
    for (const uint64_t id : finished) EXPECT_EQ(finished.count(id), 1);
  }
  EXPECT_THAT(Run(graph).outputs.at("y").As<int32_t>(), ElementsAre(2, 4));
  EXPECT_TRUE(Eventually([&] { return Status().queued_jobs() + Status().running_jobs() == 0; }));
}

TEST_P(Jobs, OfABrokenStreamAreCancelledUnlessHalfWayThroughNamedData) {
  Put("x", MakeLayout(v1::I32), Ints({0}));
  Put("y", MakeLayout(v1::I32), Ints({0}));
  auto stream = connection().OpenRunStream();
  const uint64_t begun = Start(*stream, Register(R"(
    data: {x: {stored: x}}
    tasks: [{path: p, fill: x, value: 1}, {path: p, await: go}, {path: p, emit: x},
            {path: p, fill: x, value: 2}])"));
  const uint64_t waiting = Start(*stream, Register(R"(
    data: {y: {stored: y}}
    tasks: [{path: p, await: never}, {path: p, fill: y, value: 1}])"));
  ASSERT_TRUE(Reaches(begun, v1::WAITING) && Reaches(waiting, v1::WAITING));

  stream.reset();

  ASSERT_TRUE(Reaches(waiting, v1::CANCELLED));
  Must(connection().Signal("go"));
  ASSERT_TRUE(Reaches(begun, v1::SUCCEEDED));
  EXPECT_THAT(Stored("x"), ElementsAre(2));
  EXPECT_THAT(Stored("y"), ElementsAre(0));
}

TEST_P(Jobs, ThatAreDetachedOutliveTheirClientAndKeepTheirEvents) {
  const v1::Graph graph = Must(Load(R"(
    data: {x: {dtype: i32, fill: 1}}
    tasks: [{emit: x}, {path: p, await: go}, {path: p, fill: x, value: 2}]
    outputs: [x])"));
  const JobResult accepted = Must(client::Connection(daemon().address()).Submit(graph, Detached()));
  EXPECT_EQ(accepted.state, v1::QUEUED);
  ASSERT_TRUE(Reaches(accepted.id, v1::WAITING));
  Must(connection().Signal("go"));
  for (int watcher = 0; watcher < 2; ++watcher) {
    const JobResult job = Must(connection().WatchJob(accepted.id));
    ASSERT_THAT(job, Succeeded());
    ASSERT_EQ(job.emits.size(), 1);
    EXPECT_THAT(job.emits[0].value.As<int32_t>(), ElementsAre(1));
    EXPECT_THAT(job.outputs.at("x").As<int32_t>(), ElementsAre(2));
  }
}

TEST_P(Jobs, ThatAreDetachedPausePastTheirQuotaAndDropNothing) {
  const v1::Graph graph = Must(Load(R"(
    data: {x: {dtype: i32, shape: [400000], fill: 0}}
    tasks:
      - repeat: 120
        index: pass
        tasks: [{for_each: "x(399999) = pass;", update: [x]}, {emit: x}])"));
  const uint64_t id = Must(connection().Submit(graph, Detached())).id;
  EXPECT_FALSE(connection().Await("never", absl::Seconds(1)).ok());
  EXPECT_NE(Must(connection().GetJob(id)).state(), v1::SUCCEEDED);

  int32_t passes = 0;
  Must(connection().WatchJob(id, [&](const v1::JobEvent& event) {
    if (event.emit().last()) {
      EXPECT_TRUE(event.emit().data().ends_with(Ints({passes++})));
    }
  }));
  EXPECT_EQ(passes, 120);
  EXPECT_EQ(Must(connection().GetJob(id)).state(), v1::SUCCEEDED);
}

}  // namespace
}  // namespace weft::test
