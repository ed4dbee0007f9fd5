// The C++ library, against real daemons.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <numeric>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/library/graph_state.h"
#include "weft/weft.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Code = Error::Code;

class Library : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && std::getenv("WEFT_TEST_CUDA") == nullptr) GTEST_SKIP();
    setenv("XDG_CACHE_HOME", ::testing::TempDir().c_str(), /*replace=*/1);
  }
  static void TearDownTestSuite() { Clients().clear(); }

  static const Client& gpu() {
    if (!Clients().contains(GetParam())) {
      Clients().emplace(GetParam(),
                        Client::Local({.devices = GetParam() == "cuda" ? "cuda:0" : "cpu"}));
    }
    return Clients().at(GetParam());
  }

  // x += by
  static Graph Adder(const Array<int>& x) {
    Graph graph = gpu().NewGraph();
    graph.AddParameter<int>("by", 1);
    graph.ForEach("x(i) += by;", x, {x.update().as("x")});
    return graph;
  }

 private:
  static std::map<std::string, Client>& Clients() {
    static std::map<std::string, Client> clients;
    return clients;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Library, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

Error ErrorFrom(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  return {Code::kUnknown, "nothing was thrown"};
}

TEST_P(Library, ADownloadComesAfterJobsThatNobodyWaitedFor) {
  const Array<int> x = gpu().Upload<int>({0, 10});
  const Graph graph = Adder(x);
  for (int run = 0; run < 30'000; ++run) graph.Run();
  EXPECT_THAT(x.Download(), ElementsAre(30'000, 30'010));
}

TEST_P(Library, ARunBringsItsOwnParametersAndBindings) {
  const Array<int> x = gpu().Upload<int>({1});
  const Array<int> other = gpu().Upload<int>({100});
  const Graph graph = Adder(x);
  const Job job = graph.Run(RunOptions().Set(Parameter<int>{{"by"}}, 5).Bind(x, other).Output(x));
  graph.Run();
  EXPECT_EQ(job.Value(x), 105);
  EXPECT_EQ(job.Stats().tasks, 1);
  EXPECT_THAT(x.Download(), ElementsAre(2));
}

TEST_P(Library, ThreadsShareAClientAndAGraph) {
  const Array<int> x = gpu().Upload<int>({0});
  const Graph graph = Adder(x);
  std::vector<int> seen(400);
  {
    std::vector<std::jthread> threads;
    for (int first = 0; first < 400; first += 100) {
      threads.emplace_back([&, first] {
        for (int at = first; at < first + 100; ++at) {
          seen[at] = graph.Run(RunOptions().Output(x)).Value(x);
        }
      });
    }
  }
  std::vector<int> each(400);
  std::iota(each.begin(), each.end(), 1);
  std::ranges::sort(seen);
  EXPECT_EQ(seen, each);
}

TEST_P(Library, KernelsTakeDataNumbersVariablesStructsAndNull) {
  Graph graph = gpu().NewGraph();
  graph.AddSource(R"(
      struct Pair { int first; const float* second; };
      __global__ void mix(float* out, float a, long long step, Pair pair, const int* none) {
        out[threadIdx.x] += a * step + pair.first * pair.second[threadIdx.x] + (none ? 1000 : 0);
      })");
  const auto out = graph.Filled<float>("out", {2}, 0);
  const auto in = graph.Temporary<float>("in", {2});
  graph.Repeat(
      3,
      [&] {
        graph.Kernel(
            "mix", {.grid = {1}, .block = {2}},
            {out.update(), 0.5F, Variable{"step"}, Argument::Struct{{2, in.read()}}, nullptr});
      },
      "step");
  EXPECT_THAT(graph.Run(RunOptions().Input(in, std::vector{1.F, 2.F}).Output(out)).Get(out),
              ElementsAre(7.5, 13.5));
}

TEST_P(Library, CallsCopiesAndFillsWorkOnTilesAndSlices) {
  Graph graph = gpu().NewGraph();
  const auto a = graph.Values<double>("a", {2, 3}, std::vector<double>{1, 2, 3, 4, 5, 6}, {2, 2});
  const auto c = graph.Temporary<double>("c", {2, 2});
  const auto alpha = graph.AddParameter<double>("alpha", 10);
  graph.Call("gemm", {{"a", a.tile({0, 1})},
                      {"b", a.tile({0, 1})},
                      {"c", c},
                      {"trans_b", true},
                      {"alpha", alpha}});
  graph.Copy(a.tile({0, 0}).slice({{0, 1}, {0, 1}}), c.slice({{1, 2}, {0, 1}}));
  graph.Fill(c.slice({{0, 1}, {1, 2}}), -1);
  EXPECT_THAT(a.tiles(), ElementsAre(1, 2));
  EXPECT_THAT(a.tile({0, 1}).shape(), ElementsAre(2, 1));
  EXPECT_THAT(graph.Run(RunOptions().Output(c)).Get(c), ElementsAre(90, -1, 1, 360));
  EXPECT_THAT(ErrorFrom([&] { a.tile({1, 0}); }).what(), HasSubstr("no such tile"));
}

TEST_P(Library, ViewsAndExpressionsWorkInEveryKindOfTask) {
  Graph graph = gpu().NewGraph();
  graph.AddSource(
      "__global__ void add(int* y, int n, int by) { if (blockIdx.x < n) y[blockIdx.x] += by; }");
  const auto a = graph.Filled<int>("a", {3, 3}, 0);
  const auto b = graph.Temporary<int>("b", {3, 3});
  const auto count = graph.Filled<int>("count", {}, 2);
  const auto n = graph.AddParameter<int>("n", 3);
  const Variable t = {"t"};
  graph.Repeat(
      n - 1,
      [&] { graph.Kernel("add", {.grid = {n - t}, .block = {1}}, {a.slice({t}), n, t + count}); },
      "t");
  graph.Kernel("add", {.grid = {1}, .block = {1}}, {a.offset(8), 1, 7});
  const auto column = a.slice({{0, count}, 0});
  graph.ForEach("v(i) *= 10;", column, {column.as("v")});
  graph.ForEach("a(2, i) -= 1;", Over::Between({{count - 1, n}}));
  graph.Call("transpose", {{"x", a.reshape({-1}).slice({{0, 9, -1}}).reshape({3, 3})},
                           {"y", b},
                           {"axes", Shape{1, 0}}});
  const Job job = graph.Run(RunOptions().Output(a).Output(b));
  EXPECT_THAT(job.Get(a), ElementsAre(20, 2, 2, 30, 3, 0, 0, -1, 6));
  EXPECT_THAT(job.Get(b), ElementsAre(6, 0, 2, -1, 3, 2, 0, 30, 20));
  EXPECT_THAT(ErrorFrom([&] { column.shape(); }).what(), HasSubstr("only when the job runs"));
  EXPECT_THAT(ErrorFrom([&] { a.slice({{0, 4}}); }).what(), HasSubstr("0:4 is outside"));
}

TEST_P(Library, AnErrorSaysWhereUnnamedDataWasMade) {
  const Array<int> empty = gpu().Empty<int>({2});
  const std::string origin = absl::StrCat("library_test.cc:", __LINE__ - 1);
  EXPECT_THAT(ErrorFrom([&] { empty.Download(); }).what(), HasSubstr(origin));
}

TEST_P(Library, LoopsBranchesAndChildrenStreamTheirValuesInOrder) {
  const Array<int> placeholder = gpu().Empty<int>({1});
  const Graph child = Adder(placeholder);
  Graph graph = gpu().NewGraph();
  const auto n = graph.Filled<int>("n", {1}, 0);
  const auto more = graph.Filled<bool>("more", {}, true);
  graph.While(more, {.limit = 10}, [&] {
    graph.Child(child, {{placeholder, n}}, {{Variable{"by"}, 2}});
    graph.ForEach("more = n(0) < 6;", {}, {n.read(), more.write()});
    graph.If(more, [&] { graph.Emit(n); }, [&] { graph.Emit(more); });
  });
  const Job job = graph.Run();
  EXPECT_EQ(job.Next()->Value<int>(), 2);
  const Emitted second = *job.Next();
  EXPECT_EQ(second.Value<int>(), 4);
  EXPECT_THAT(ErrorFrom([&] { second.Value<float>(); }).what(), HasSubstr("is i32, not f32"));
  EXPECT_EQ(job.Next()->name, "more");
  EXPECT_FALSE(job.Next());
}

TEST_P(Library, PathsOrderTasksThatShareNoData) {
  Graph graph = gpu().NewGraph();
  const auto fill = [&](Path& path, const std::string& name) {
    return path.Fill(graph.Temporary<int>(name), 1).Named(name);
  };
  Path first = graph.StartPath();
  fill(first, "a");
  Path second = graph.StartPath(first);
  Path third = graph.StartPath();
  third.DependsOn(fill(second, "b"));
  fill(third, "c");
  Path fourth = graph.StartPath();
  fill(fourth, "d");
  fill(fourth.Wait(third), "e");
  fill(first, "f");
  graph.Run().Wait();

  // No result shows this order, so look at what the daemon was told.
  std::vector<std::string> order;
  v1::Graph told;
  ASSERT_TRUE(told.ParseFromString(Internals::StateOf(graph).Serialize()));
  for (const v1::Task& task : told.tasks()) {
    order.push_back(absl::StrCat(task.name(), " on ", task.path(), " after ",
                                 absl::StrJoin(task.after(), ",")));
  }
  EXPECT_THAT(order,
              ElementsAre("a on path #1 after ", "b on path #2 after a", "c on path #3 after b",
                          "d on path #4 after ", "e on path #4 after c", "f on path #1 after "));
}

TEST_P(Library, AJobThatWaitsIsAFutureThatCanBeWokenOrCancelled) {
  Graph graph = gpu().NewGraph();
  graph.Await("go");
  graph.Signal("gone");
  const Job woken = graph.Run();
  EXPECT_FALSE(woken.WaitFor(std::chrono::milliseconds(20)));
  EXPECT_FALSE(gpu().Await("gone", std::chrono::milliseconds(20)));
  gpu().Signal("go");
  EXPECT_TRUE(gpu().Await("gone"));
  EXPECT_TRUE(woken.WaitFor(std::chrono::minutes(1)));

  const Job cancelled = graph.Run();
  cancelled.Cancel();
  EXPECT_TRUE(cancelled.Ready());
  EXPECT_EQ(ErrorFrom([&] { cancelled.Wait(); }).code, Code::kCancelled);
}

TEST_P(Library, SharedArraysCarryUploadsDownloadsInputsAndOutputs) {
  const SharedArray<int> in = gpu().Share<int>(3);
  const SharedArray<int> out = gpu().Share<int>(3);
  std::iota(in.begin(), in.end(), 1);
  const Array<int> x = gpu().Empty<int>({3});
  x.Upload(in);
  Adder(x).Run();
  x.Download(out);
  EXPECT_THAT(std::vector(out.begin(), out.end()), ElementsAre(2, 3, 4));

  Graph graph = gpu().NewGraph();
  const auto own = graph.Temporary<int>("x", {3});
  const auto by = graph.AddParameter<int>("by");
  graph.ForEach("x(i) += by;", own, {own.update()});
  graph.Run(RunOptions().Set(by, 10).Input(own, in).Output(own, out)).Wait();
  EXPECT_THAT(std::vector(out.begin(), out.end()), ElementsAre(11, 12, 13));
  EXPECT_THAT(std::vector(in.begin(), in.end()), ElementsAre(1, 2, 3));
}

TEST_P(Library, NamedDataOutlastsItsHandlesAndKeepsItsType) {
  gpu().Upload<int>(std::vector{7}, {1}, {.name = "kept"});
  EXPECT_THAT(gpu().Open<int>("kept").Download(), ElementsAre(7));
  EXPECT_THAT(ErrorFrom([] { gpu().Open<double>("kept"); }).what(), HasSubstr("is i32, not f64"));
  gpu().Delete("kept");
  EXPECT_EQ(ErrorFrom([] { gpu().Open<int>("kept"); }).code, Code::kNotFound);
}

TEST_P(Library, AGraphKeepsTheDataThatItUses) {
  Graph user = gpu().NewGraph();
  std::optional<Array<int>> x = gpu().Upload<int>({4});
  const auto copy = user.Temporary<int>("copy", {1});
  user.Copy(*x, copy);
  x.reset();
  EXPECT_EQ(user.Run(RunOptions().Output(copy)).Value(copy), 4);
}

TEST_P(Library, AnErrorNamesTheLineThatMadeTheTask) {
  Graph graph = gpu().NewGraph();
  const auto unset = graph.Temporary<int>("unset");
  graph.Emit(unset).Named("early");
  const int line = __LINE__ - 1;
  const Error error = ErrorFrom([&] { graph.Run().Wait(); });
  EXPECT_THAT(error.what(), HasSubstr("no value"));
  EXPECT_THAT(error.file, HasSubstr("library_test.cc"));
  EXPECT_EQ(error.line, line);
  EXPECT_EQ(error.task, "early");
  EXPECT_EQ(error.data, "unset");
}

}  // namespace
}  // namespace weft
