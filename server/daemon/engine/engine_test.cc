// Queueing, eviction, failure and recovery, with no process and no sleep.
#include "server/daemon/engine/engine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "core/testing/sketch.h"
#include "server/daemon/engine/fakes.h"

namespace weft {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kCount = 1024;
constexpr uint64_t kArrayBytes = kCount * sizeof(int64_t);
constexpr uint64_t kArraysThatFit = 4;

// Its helpers are for the test's thread. They do their work on the loop's.
class EngineTest : public ::testing::Test {
 protected:
  EngineTest() {
    Sketch sketch(/*devices=*/1);
    const VariableId from = sketch.Temporary("from", kCount);
    sketch.Copy(from, sketch.Temporary("to", kCount)).On(Device(0));
    copy_ = std::make_shared<Program>(sketch.graph);
    copy_->compiled.facts.resize(sketch.graph.kernels.size());
    loop_.Call([&] {
      engine_.emplace(loop_, *machine_,
                      EngineOptions{.usage = std::make_shared<Usage>(resources_, Quotas()),
                                    .start_worker = [this](Worker::Listener listener) {
                                      return Start(std::move(listener));
                                    }});
    });
  }

  ~EngineTest() override {
    loop_.Call([&] { engine_.reset(); });
    loop_.Stop();
  }

  template <typename Work>
  auto OnLoop(Work work) {
    std::packaged_task<decltype(work())()> task(std::move(work));
    loop_.Call([&] { task(); });
    return task.get_future().get();
  }

  // Only a broken test comes near the time limit.
  void Until(absl::FunctionRef<bool()> condition) {
    const absl::Time limit = absl::Now() + absl::Seconds(30);
    while (!OnLoop([&] { return condition(); })) {
      if (absl::Now() > limit) throw std::runtime_error("the condition never held");
    }
  }

  FakeWorker& worker() { return *worker_.lock(); }
  void UntilWorkerHas(size_t jobs) {
    Until([&] { return !worker_.expired() && worker().jobs().size() == jobs; });
  }
  void SetEager(bool eager) {
    loop_.Call([&] { worker().eager = eager; });
  }

  DataRef Empty(const std::string& label) {
    return OnLoop([&] { return engine_->Declare(label, layout()); });
  }

  // Each of the data's bytes becomes `value`.
  void Upload(const DataRef& data, char value) {
    loop_.Call([&] {
      HostArray array = engine_->Allocate(layout()).value();
      array.Write(0, std::string(kArrayBytes, value));
      engine_->Upload(data, std::move(array),
                      [](const absl::Status& status) { EXPECT_TRUE(status.ok()) << status; });
    });
  }

  DataRef AtHost(const std::string& label, char value) {
    DataRef data = Empty(label);
    Upload(data, value);
    return data;
  }

  // A job that reads this needs no fetch, so the worker gets just the job itself.
  DataRef OnDevice(const std::string& label, char value) {
    DataRef data = Empty(label);
    SetEager(true);
    EXPECT_EQ(Result(Copy(AtHost("seed", value), data)).state, JobState::kSucceeded);
    SetEager(false);
    return data;
  }

  // Returns the one value that all the data's bytes have, or else the error.
  std::string Read(const DataRef& data) {
    std::optional<absl::StatusOr<HostArray>> array;
    loop_.Call([&] {
      engine_->Download(
          data, [&](absl::StatusOr<HostArray> got) { array = std::move(got); }, nullptr);
    });
    Until([&] { return array.has_value(); });
    if (!array->ok()) return std::string(array->status().message());
    std::string bytes(kArrayBytes, 0);
    (*array)->Read(0, bytes);
    return bytes == std::string(kArrayBytes, bytes[0]) ? bytes.substr(0, 1) : "mixed";
  }

  JobId Copy(const DataRef& from, const DataRef& to, JobRequest request = {}) {
    return OnLoop([&] {
      const JobShape shape{.bindings = {{VariableId{0}, 0}, {VariableId{1}, 1}},
                           .disabled_passes = {"batch"}};
      request.run = engine_->Prepare(copy_, shape, std::array{from, to}).value();
      auto result = std::make_shared<std::optional<JobResult>>();
      request.on_finished = [result](JobResult got) { *result = std::move(got); };
      const JobId id = engine_->Submit(std::move(request));
      results_[id] = result;
      return id;
    });
  }

  JobResult Result(JobId job) {
    Until([&] { return results_.at(job)->has_value(); });
    return **results_.at(job);
  }

  void UntilWaits(JobId job, const std::string& reason) {
    Until([&] { return engine_->WaitsFor(job) == reason; });
  }

  EngineStatus Status() {
    return OnLoop([&] { return engine_->Status(); });
  }

  const std::unique_ptr<Machine> machine_ =
      Machine::Start({.device_memory = kArraysThatFit * kArrayBytes, .spare_workers = 0},
                     std::make_unique<FakeDeviceManager>())
          .value();
  const Resources resources_{uint64_t{1} << 30};
  EventLoop loop_;
  std::optional<Engine> engine_;
  absl::Status start_failure_;

 private:
  const Layout& layout() const { return copy_->graph.variables.front().layout; }

  absl::StatusOr<std::shared_ptr<Worker>> Start(Worker::Listener listener) {
    if (!start_failure_.ok()) return start_failure_;
    auto worker = std::make_shared<FakeWorker>(loop_, std::move(listener), ++workers_);
    worker_ = worker;
    return worker;
  }

  std::shared_ptr<Program> copy_;
  std::weak_ptr<FakeWorker> worker_;
  int workers_ = 0;
  std::map<JobId, std::shared_ptr<std::optional<JobResult>>> results_;
};

TEST_F(EngineTest, AJobComesAfterOnlyThoseThatWriteItsData) {
  const DataRef x = OnDevice("x", 'x'), y = Empty("y"), z = Empty("z"), w = Empty("w");
  Copy(x, y);
  const JobId reader = Copy(y, z);
  Copy(x, w);
  UntilWorkerHas(3);
  loop_.Call([&] {
    const auto& jobs = worker().jobs();
    EXPECT_EQ(jobs[1].after, std::vector{jobs[0].ticket});
    EXPECT_TRUE(jobs[2].after.empty());
    EXPECT_EQ(engine_->WaitsFor(reader), "job 2, which uses data \"y\"");
    while (!jobs.empty()) worker().Succeed();
  });
  EXPECT_EQ(Read(z), "x");
  EXPECT_EQ(Read(w), "x");
}

TEST_F(EngineTest, AnUploadWaitsForEarlierReadersAndHoldsUpLaterOnes) {
  const DataRef x = OnDevice("x", 'a'), before = Empty("before"), after = Empty("after");
  Copy(x, before);
  UntilWorkerHas(1);
  Upload(x, 'b');
  UntilWaits(Copy(x, after), "an earlier call on data \"x\"");
  SetEager(true);
  loop_.Call([&] { worker().Succeed(); });
  EXPECT_EQ(Read(before), "a");
  EXPECT_EQ(Read(after), "b");
}

TEST_F(EngineTest, ASuspendedJobHoldsUpOnlyTheUsersOfItsData) {
  const DataRef x = OnDevice("x", 'x'), y = Empty("y"), z = Empty("z"), w = Empty("w");
  SetEager(true);
  const JobId parked = Copy(x, y, {.suspended = true});
  const JobId behind = Copy(y, z);
  EXPECT_EQ(Result(Copy(x, w)).state, JobState::kSucceeded);
  UntilWaits(behind, "job 2, which uses data \"y\"");
  loop_.Call([&] {
    EXPECT_EQ(engine_->State(parked), JobState::kSuspended);
    engine_->Resume(parked, nullptr);
  });
  EXPECT_EQ(Read(z), "x");
}

TEST_F(EngineTest, AJobThatIsCancelledInTheQueueChangesNothing) {
  const DataRef y = AtHost("y", 'y');
  const JobId job = Copy(AtHost("x", 'x'), y, {.suspended = true});
  loop_.Call([&] { engine_->Cancel(job, absl::CancelledError("enough")); });
  EXPECT_EQ(Result(job).state, JobState::kCancelled);
  EXPECT_EQ(Read(y), "y");
}

TEST_F(EngineTest, EvictsTheLeastRecentlyUsedDataAndKeepsItsValue) {
  const DataRef source = OnDevice("source", 's');
  SetEager(true);
  std::vector<DataRef> copies;
  for (uint64_t count = 0; count < kArraysThatFit + 1; ++count) {
    EXPECT_EQ(Result(Copy(source, copies.emplace_back(Empty("copy")))).state, JobState::kSucceeded);
    EXPECT_LE(Status().used_bytes[Number(Device(0))], kArraysThatFit * kArrayBytes);
  }
  EXPECT_EQ(Status().bytes_evicted, 2 * kArrayBytes);
  for (size_t index = 0; index < copies.size(); ++index) {
    const DataStatus status = OnLoop([&] { return engine_->Inspect(*copies[index]); });
    EXPECT_EQ(status.pieces.front().valid, PlaceSet(index < 2 ? Place::kHost : Device(0))) << index;
    EXPECT_EQ(Read(copies[index]), "s");
  }
}

TEST_F(EngineTest, DataThatAJobIsWritingIsEvictedOnlyOnceItHasFinished) {
  const DataRef x = OnDevice("x", 'x');
  std::vector<DataRef> copies;
  JobId last{};
  for (uint64_t count = 0; count < kArraysThatFit; ++count)
    last = Copy(x, copies.emplace_back(Empty("copy")));
  UntilWaits(last, "memory on device:0");
  loop_.Call([&] {
    EXPECT_EQ(worker().jobs().size(), kArraysThatFit - 1);
    EXPECT_EQ(engine_->Status().bytes_evicted, 0);
    worker().eager = true;
    while (!worker().jobs().empty()) worker().Succeed();
  });
  for (const DataRef& copy : copies) EXPECT_EQ(Read(copy), "x");
}

TEST_F(EngineTest, AFailureSpoilsWhatTheJobWroteUntilItIsOverwritten) {
  const DataRef x = OnDevice("x", 'x'), y = Empty("y"), z = AtHost("z", 'z');
  const JobId failing = Copy(x, y), reader = Copy(y, z);
  UntilWorkerHas(2);
  loop_.Call([&] { worker().Fail(absl::InternalError("a fault"), /*started=*/true); });
  EXPECT_EQ(Result(failing).state, JobState::kFailed);
  EXPECT_EQ(Result(reader).state, JobState::kRefused);
  EXPECT_THAT(Read(y), HasSubstr("job 2 may have left it half written (a fault)"));
  EXPECT_EQ(Read(x), "x");
  EXPECT_EQ(Read(z), "z");
  Upload(y, 'n');
  EXPECT_EQ(Read(y), "n");
}

TEST_F(EngineTest, AJobBehindOneThatNeverStartedIsSentAgainAndSeesTheOldValue) {
  const DataRef x = OnDevice("x", 'x'), y = OnDevice("y", 'y'), z = Empty("z");
  const JobId cancelled = Copy(x, y);
  Copy(y, z);
  UntilWorkerHas(2);
  loop_.Call([&] {
    engine_->Cancel(cancelled, absl::CancelledError("enough"));
    EXPECT_EQ(worker().cancelled, std::vector{worker().jobs().front().ticket});
    worker().eager = true;
    worker().Fail(absl::CancelledError(), /*started=*/false);
  });
  EXPECT_EQ(Result(cancelled).error, absl::CancelledError("enough"));
  EXPECT_EQ(Read(z), "y");
}

TEST_F(EngineTest, AnAtomicJobThatFailsLeavesTheOldValue) {
  const DataRef x = OnDevice("x", 'x'), y = OnDevice("y", 'y');
  const JobId job = Copy(x, y, {.atomic = true});
  UntilWorkerHas(1);
  loop_.Call([&] {
    worker().Run();
    worker().Fail(absl::InternalError("a fault"), /*started=*/true);
  });
  EXPECT_EQ(Result(job).state, JobState::kFailed);
  EXPECT_EQ(Read(y), "y");
}

TEST_F(EngineTest, WhenAWorkerDiesFinishedWorkStandsAndANewOneRunsWhatHadNotStarted) {
  const DataRef x = OnDevice("x", 'x'), y = Empty("y"), z = Empty("z");
  const JobId finished = Copy(x, y), running = Copy(y, z), waiting = Copy(x, z);
  UntilWorkerHas(3);
  loop_.Call([&] {
    worker().Run();
    worker().Kill();
  });
  EXPECT_EQ(Result(finished).state, JobState::kSucceeded);
  EXPECT_EQ(Result(running).error.code(), absl::StatusCode::kAborted);
  UntilWorkerHas(1);
  loop_.Call([&] { worker().Succeed(); });
  EXPECT_EQ(Result(waiting).state, JobState::kSucceeded);
  EXPECT_EQ(Status().worker_pid, 2);
  EXPECT_EQ(Status().workers_replaced, 1);
  EXPECT_EQ(Read(y), "x");
  EXPECT_EQ(Read(z), "x");
}

TEST_F(EngineTest, AWorkerThatReportsWhatItsJobCannotDoIsEnded) {
  const JobId job = Copy(OnDevice("x", 'x'), Empty("y"));
  UntilWorkerHas(1);
  loop_.Call(
      [&] { worker().Say(from_worker::Signalled{worker().jobs().front().ticket, "made up"}); });
  EXPECT_THAT(Result(job).error.message(), HasSubstr("a signal that its job doesn't have"));
  EXPECT_FALSE(OnLoop([&] { return engine_->HasEvent("made up"); }));
}

TEST_F(EngineTest, JobsAreRefusedWhileNoWorkerCanStartAndRunOnceOneCan) {
  const DataRef x = OnDevice("x", 'x'), y = Empty("y");
  loop_.Call([&] {
    start_failure_ = absl::ResourceExhaustedError("no more processes");
    worker().Kill();
  });
  Until([&] { return engine_->Status().worker_pid == 0; });
  EXPECT_EQ(Result(Copy(x, y)).error, start_failure_);
  loop_.Call([&] { start_failure_ = absl::OkStatus(); });
  Copy(x, y);
  UntilWorkerHas(1);
  loop_.Call([&] { worker().Succeed(); });
  EXPECT_EQ(Read(y), "x");
}

}  // namespace
}  // namespace weft
