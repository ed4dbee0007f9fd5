// What keeps a C++ program from losing work, or from taking an old value for a new one.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <weft/weft.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace weft {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Throws;
using ::testing::ThrowsMessage;
using State = JobInfo::State;

// The running test's own, and empty.
fs::path FreshDirectory() {
  const fs::path directory = fs::path(::testing::TempDir()) /
                             ::testing::UnitTest::GetInstance()->current_test_info()->name();
  fs::remove_all(directory);
  fs::create_directories(directory);
  return directory;
}

Client Start(const fs::path& state_dir = {}) {
  setenv("XDG_CACHE_HOME", ::testing::TempDir().c_str(), /*replace=*/1);
  return Client::Local({.devices = "cpu", .state_dir = state_dir});
}

Array<int> Named(const Client& gpu, const std::string& name, const std::vector<int>& values) {
  return gpu.Upload<int>(values, {static_cast<int64_t>(values.size())}, {.name = name});
}

// Adds x to y.
Graph Adding(const Client& gpu, const Array<int>& x, const Array<int>& y) {
  Graph graph = gpu.NewGraph();
  graph.ForEach("y(i) += x(i);", y, {x.read().as("x"), y.update().as("y")});
  return graph;
}

RunOptions Misspelt() { return RunOptions().Set(Parameter<int>{{"typo"}}, 1); }

auto ThrowsTheTypo() {
  return ThrowsMessage<Error>(AllOf(HasSubstr("typo"), HasSubstr("nobody waited")));
}

TEST(UnwaitedFailures, AreThrownOnceByAReadOfWhatTheJobWouldHaveChanged) {
  const Client gpu = Start();
  const Array<int> x = gpu.Upload<int>({1});
  const Array<int> y = Named(gpu, "y", {10});
  const Graph graph = Adding(gpu, x, y);
  graph.Run(Misspelt());
  EXPECT_THAT(x.Download(), ElementsAre(1));
  EXPECT_THAT([&] { y.Download(); }, ThrowsTheTypo());
  EXPECT_THAT(y.Download(), ElementsAre(10));
  graph.Run(Misspelt());
  EXPECT_THAT([&] { gpu.Get("y"); }, ThrowsTheTypo());
  const JobFile file = JobFile::Parse("{data: {y: {copy_of: y}}, outputs: [y]}", "job");
  graph.Run(Misspelt());
  EXPECT_THAT([&] { gpu.Run(file); }, ThrowsTheTypo());
  graph.Run(Misspelt());
  EXPECT_THAT([&] { gpu.Submit(file); }, ThrowsTheTypo());
}

TEST(UnwaitedFailures, FollowBindingsChildrenAndLaterJobs) {
  const Client gpu = Start();
  const Array<int> x = gpu.Upload<int>({1});
  const Array<int> y = gpu.Upload<int>({10});
  const Array<int> z = gpu.Upload<int>({100});
  Graph child = gpu.NewGraph();
  const Array<int> inner = child.Temporary<int>("inner", {1});
  child.Fill(inner, 7);
  Graph parent = gpu.NewGraph();
  const Array<int> outer = parent.Temporary<int>("outer", {1});
  parent.Child(child, {{inner, outer}});

  parent.Run(Misspelt().Bind(outer, y));
  Adding(gpu, y, z).Run();
  EXPECT_THAT([&] { z.Download(); }, ThrowsTheTypo());

  parent.Run(Misspelt().Bind(outer, y));
  Adding(gpu, x, z).Run().Wait();
  EXPECT_THAT([&] { Adding(gpu, y, z).Run().Wait(); }, ThrowsTheTypo());
}

TEST(UnwaitedFailures, IncludeAnAtomicJobThatFailsLate) {
  const Client gpu = Start();
  const Array<int> y = gpu.Upload<int>({10});
  Graph graph = gpu.NewGraph();
  graph.Fill(y, 7);
  graph.Await("never");
  graph.Run(RunOptions().Atomic().Deadline(std::chrono::milliseconds(100)));
  EXPECT_THAT([&] { y.Download(); },
              Throws<Error>(Field(&Error::code, Error::Code::kDeadlineExceeded)));
}

TEST(UnwaitedFailures, AreSettledByAWaitACancelOrAnUpload) {
  const Client gpu = Start();
  const Array<int> x = gpu.Upload<int>({1});
  const Array<int> y = gpu.Upload<int>({10});
  Graph graph = Adding(gpu, x, y);
  const Job refused = graph.Run(Misspelt());
  EXPECT_THAT(x.Download(), ElementsAre(1));
  EXPECT_THROW(refused.Wait(), Error);
  EXPECT_THAT(y.Download(), ElementsAre(10));

  graph.Run(Misspelt());
  y.Upload(std::vector{20});
  EXPECT_THAT(y.Download(), ElementsAre(20));

  graph.Await("never");
  graph.Run(RunOptions().Atomic()).Cancel();
  EXPECT_THAT(y.Download(), ElementsAre(20));
}

TEST(SavedValues, AreReadAsOfTheLastSaveAndCanBeRestored) {
  const Client gpu = Start(FreshDirectory());
  const Array<int> x = gpu.Upload<int>({1});
  const Array<int> y = Named(gpu, "y", {10});
  const Array<int> saved = gpu.Open<int>("y@saved");
  Graph graph = gpu.NewGraph();
  graph.Repeat(3, [&] {
    graph.Save(y);
    graph.ForEach("y(i) += 1;", y, {y.update().as("y")});
  });
  graph.Run().Wait();
  EXPECT_THAT(y.Download(), ElementsAre(13));
  EXPECT_THAT(saved.Download(), ElementsAre(12));
  Adding(gpu, saved, x).Run().Wait();
  EXPECT_THAT(x.Download(), ElementsAre(13));
  EXPECT_THAT(gpu.Inspect("y"),
              AllOf(Field(&DataInfo::saved, false), Field(&DataInfo::has_saved_value, true)));
  EXPECT_TRUE(gpu.Restore("y").saved);
  EXPECT_THAT(gpu.Open<int>("y").Download(), ElementsAre(12));
}

TEST(SuspendedJobs, HaveNotEndedAndGoOnWhenResumed) {
  const Client gpu = Start(FreshDirectory());
  const uint64_t id = gpu.Submit(JobFile::Parse(
      "{data: {x: {dtype: i32, fill: 7}}, tasks: [{await: go}], outputs: [x]}", "job"));
  const JobInfo parked = gpu.Suspend(id);
  EXPECT_EQ(ToText(parked.state), "suspended");
  EXPECT_FALSE(parked.ended());
  EXPECT_FALSE(parked.error.has_value());
  gpu.Signal("go");
  EXPECT_EQ(gpu.FindJob(id).state, State::kSuspended);
  EXPECT_NE(gpu.Resume(id).state, State::kSuspended);
  EXPECT_EQ(ToJson(gpu.Watch(id).Output("x")), "7");
}

TEST(APrivateDaemon, HasSavedItsDataWhenCloseReturns) {
  const fs::path state = FreshDirectory();
  const Client first = Start(state);
  Adding(first, first.Upload<int>({1}), Named(first, "y", {10})).Run().Wait();
  first.Close();
  EXPECT_THAT(Start(state).Open<int>("y").Download(), ElementsAre(11));
}

TEST(APrivateDaemon, MakesCloseThrowIfItExitsWithAnError) {
  const fs::path directory = FreshDirectory();
  // It says that it serves, and fails when it is told to stop.
  std::ofstream(directory / "weftd") << "#!/bin/sh\necho >&3\ncat <&3\nexit 1\n";
  fs::permissions(directory / "weftd", fs::perms::owner_all);
  const char* programs = std::getenv("WEFT_PROGRAM_DIR");
  const std::string real = programs == nullptr ? "" : programs;
  setenv("WEFT_PROGRAM_DIR", directory.c_str(), /*replace=*/1);
  const Client gpu = Start(directory / "state");
  setenv("WEFT_PROGRAM_DIR", real.c_str(), /*replace=*/1);
  EXPECT_THAT([&] { gpu.Close(); }, Throws<Error>(Field(&Error::code, Error::Code::kDataLoss)));
}

}  // namespace
}  // namespace weft
