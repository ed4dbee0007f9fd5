// Each kind of step, and its update in place.
#include <cstring>
#include <numeric>
#include <random>

#include "server/worker/testing/rig.h"

namespace weft::test {
namespace {

using enum absl::StatusCode;

constexpr Place kHost = Place::kHost;
constexpr ParameterId kFirst{0};
constexpr ParameterId kSecond{1};

class Steps : public WorkerTest {};
WEFT_ON_CPU_AND_CUDA(Steps);

LaunchShape& ShapeOf(Step& step) { return std::get<LaunchStep>(step.action).shape; }

template <typename Visit>
void ForEachRow(const Rows& rows, const Visit& visit) {
  for (uint64_t i = 0; i < rows.counts[0]; ++i) {
    for (uint64_t j = 0; j < rows.counts[1]; ++j) {
      for (uint64_t k = 0; k < rows.counts[2]; ++k) {
        visit([=](const Strides& s) { return i * s[0] + j * s[1] + k * s[2]; });
      }
    }
  }
}

TEST_P(Steps, AValueTravelsThroughEveryPlace) {
  const Instance input = Allocate(kHost), output = Allocate(kHost);
  Sketch s;
  const BufferId first = s.Buffer(Allocate(Device(0))), second = s.Buffer(Allocate(Device(1)));
  const BufferId host = s.Buffer(Allocate(kHost));
  s.Run({s.Copy(s.Buffer(input), first), s.Launch("Add", {first, first, 10}), s.Copy(first, second),
         s.Launch("Add", {second, second, 200}, Device(1)), s.Copy(second, host),
         s.Launch("Add", {host, host, 3000}, kHost), s.Copy(host, s.Buffer(output))})
      .bytes_copied = 24;
  Set(input, 1);

  const auto finished = Run(Load(s));

  EXPECT_THAT(finished, Succeeded());
  EXPECT_EQ(Value(output), 3211);
  EXPECT_EQ(finished.stats.bytes_copied, 24);
}

TEST_P(Steps, NewParametersAndAddressesBuildNothing) {
  Sketch s;
  const BufferId x = s.Buffer(Allocate(Device(0))), y = s.Buffer(Allocate(Device(0)));
  const BufferId z = s.Buffer(Allocate(Device(0)));
  const BufferId host = s.Buffer(Allocate(kHost)), out = s.Buffer(Allocate(kHost));
  const Arguments half_word = {std::string(4, '\0'), {{0, Patch::Kind::kParameter, 4, 0}}};
  s.Run({{FillStep{.to = {x}, .rows = {4}, .value = half_word}, Device(0)},
         s.Launch("Add", {y, x, kSecond}),
         s.LaunchRows("Add", {{z, y, kSecond}, {x, y, 0}}),
         s.Copy(z, host),
         s.Copy(host, out)});
  const PlanInstanceId plan_instance = Load(s);
  EXPECT_EQ(Run(plan_instance, {{0, 0}}).stats.graphs_built, 1);
  EXPECT_EQ(Run(plan_instance, {{0, 0}}).stats.nodes_updated, 0);

  for (int64_t trial = 1; trial < 4; ++trial) {
    const SlabId old = AddSlab(Device(0));
    AddSlab(kHost);
    const Instance result = Allocate(kHost);
    const auto finished = Run(plan_instance, {{trial, 100 * trial},
                                              {{x, Allocate(Device(0))},
                                               {y, Allocate(Device(0))},
                                               {z, Allocate(Device(0))},
                                               {host, Allocate(kHost)},
                                               {out, result}}});
    EXPECT_THAT(finished, Succeeded());
    EXPECT_EQ(Value(result), 201 * trial);
    EXPECT_EQ(finished.stats.graphs_built, 0);
    EXPECT_EQ(finished.stats.updates_refused, 0);
    EXPECT_EQ(finished.stats.nodes_updated, cuda() ? 5 : 0);
    Send(to_worker::DropSlab{old});
    Send(to_worker::DropSlab{result.address.slab});
  }
}

TEST_P(Steps, StridedCopiesAndFillsMatchPlainLoops) {
  constexpr uint64_t kBytes = 1 << 16;
  std::mt19937 random(7);
  for (const Place place : {Device(0), kHost}) {
    for (int trial = 0; trial < 40; ++trial) {
      const uint64_t element = std::array{1, 2, 4, 8, 16, 3, 24, 100}[trial % 8];
      const auto upto = [&](uint64_t most) { return random() % (most + 1); };
      Rows rows = {element * upto(9)};
      if (trial % 3 != 0) rows.counts = {1 + upto(1), 1 + upto(2), 1 + upto(2)};
      const auto spread = [&] {
        const uint64_t inner = rows.width + element * upto(2);
        return Strides{inner * 10, inner * 3, inner};
      };
      std::string value(element, 'v');
      if (trial % 5 != 0) std::iota(value.begin(), value.end(), 'a');

      const Instance source = Allocate(kHost, kBytes);
      const Instance copied = Allocate(place, kBytes), filled = Allocate(place, kBytes);
      std::generate_n(HostBytes(source), kBytes, std::ref(random));
      Sketch s;
      const CopyStep copy = {.from = {s.Buffer(source), element * upto(3)},
                             .to = {s.Buffer(copied), element * upto(3)},
                             .rows = rows,
                             .from_strides = spread(),
                             .to_strides = spread()};
      const FillStep fill = {{s.Buffer(filled), element * upto(3)}, rows, spread(), {value}};
      s.Run({{copy, place}, {fill, place}});
      ASSERT_THAT(Run(Load(s)), Succeeded());

      std::string expected_copy(kBytes, '\0'), expected_fill(kBytes, '\0');
      ForEachRow(rows, [&](const auto& offset) {
        for (uint64_t i = 0; i < rows.width; ++i) {
          expected_copy[copy.to.offset + offset(copy.to_strides) + i] =
              HostBytes(source)[copy.from.offset + offset(copy.from_strides) + i];
          expected_fill[fill.to.offset + offset(fill.strides) + i] = value[i % element];
        }
      });
      ASSERT_TRUE(Read(copied) == expected_copy) << trial;
      ASSERT_TRUE(Read(filled) == expected_fill) << trial;
    }
  }
}

TEST_P(Steps, ALargeFillFollowsItsWideParameter) {
  const Instance target = Allocate(Device(0), 3 << 20);
  Sketch s;
  const Arguments word = {std::string(8, '\0'), {{0, Patch::Kind::kParameter, 8, 0}}};
  s.Run({{FillStep{.to = {s.Buffer(target)}, .rows = {target.bytes}, .value = word}, Device(0)}});
  const PlanInstanceId plan_instance = Load(s);
  for (const int64_t value : {0x0102030405060708, 0x1122334455667788}) {
    ASSERT_THAT(Run(plan_instance, {{value}}), Succeeded());
    const std::vector<int64_t> expected(target.bytes / 8, value);
    EXPECT_EQ(std::memcmp(Read(target).data(), expected.data(), target.bytes), 0);
  }
}

TEST_P(Steps, StepsThatDoNothingStillOrderOthers) {
  const Instance result = Allocate(Device(0));
  Sketch s;
  const BufferId x = s.Buffer(result), y = s.Buffer(Allocate(Device(0)));
  Step no_blocks = s.Launch("Add", {x, x, 1000});
  ShapeOf(no_blocks).grid.x = 0;
  s.Run({});
  Block& block = s.Run({s.Launch("Add", {x, x, 1}),
                        s.Launch("Add", {y, y, 1}),
                        no_blocks,
                        {JoinStep{}, kHost, {StepId{0}, StepId{1}, StepId{2}}},
                        s.Launch("Add", {x, y, 5})});
  block.steps[StepId{1}].after.clear();

  EXPECT_THAT(Run(Load(s)), Succeeded());
  EXPECT_EQ(Value(result), 6);
}

TEST_P(Steps, PlanInstancesHaveTheirOwnModuleVariables) {
  const Instance one = Allocate(kHost), two = Allocate(kHost);
  const Instance first = Allocate(Device(0)), second = Allocate(Device(0));
  Set(one, 1);
  Set(two, 2);
  Sketch s;
  const BufferId value = s.Buffer(one), out = s.Buffer(first);
  const Step use = s.Launch("AddVariable", {out, out});
  s.Run({{SymbolStep{std::get<LaunchStep>(use.action).kernel, 0, value}, Device(0)}});
  s.Add(instruction::Await{"go"});
  s.Run({use});
  const PlanInstanceId plan_instance = Load(s);

  const Ticket a = Start(plan_instance);
  Next<from_worker::Awaiting>();
  const Ticket b =
      Start(AnotherPlanInstance(plan_instance), {.rebind = {{value, two}, {out, second}}});
  Next<from_worker::Awaiting>();
  for (const Ticket ticket : {a, b}) {
    Send(to_worker::Wake{ticket});
    EXPECT_THAT(Finish(), Succeeded());
  }

  EXPECT_EQ(Value(first), 1);
  EXPECT_EQ(Value(second), 2);
}

TEST_P(Steps, EachVerifyFailsOnlyWhenItsTestDoes) {
  using enum VerifyStep::Test;
  const auto verify = [&](VerifyStep::Test test, const std::string& a, const std::string& b) {
    Sketch s;
    const Instance host_a = Allocate(kHost, 4), host_b = Allocate(kHost, 4);
    a.copy(HostBytes(host_a), 4);
    b.copy(HostBytes(host_b), 4);
    s.Run({{VerifyStep{test, {s.Buffer(host_a)}, {s.Buffer(host_b)}, 4, 2, s.Problem("a lie")},
            Device(0)}});
    return Run(Load(s));
  };
  const auto lied = FailedWith(kFailedPrecondition, "a lie");
  EXPECT_THAT(verify(kEqual, "abcd", "abcd"), Succeeded());
  EXPECT_THAT(verify(kEqual, "abcd", "abce"), lied);
  EXPECT_THAT(verify(kIntact, "\xA5\xA5\xA5\xA5", ""), Succeeded());
  EXPECT_THAT(verify(kIntact, "\xA5\xA5\xA5x", ""), lied);
  EXPECT_THAT(verify(kWritten, "\xA5\xA5\xA5x", "\x5Ax\x5A\x5A"), Succeeded());
  EXPECT_THAT(verify(kWritten, "xx\xA5\xA5", "xx\x5A\x5A"), lied);
}

TEST_P(Steps, ABadLaunchIsRefusedBeforeAnythingRuns) {
  const Instance touched = Allocate(Device(0));
  const auto refusal = [&](const std::string& kernel, const auto& spoil) {
    Sketch s;
    const BufferId x = s.Buffer(touched);
    s.Run({s.Launch("Add", {x, x, 1})});
    Step bad = s.Launch(kernel, {x, x, 1});
    spoil(ShapeOf(bad), s.code.back());
    s.Run({bad});
    const auto finished = Run(Load(s));
    EXPECT_THAT(finished, FailedWith(kInvalidArgument, "job.yaml:7: task \"" + kernel));
    EXPECT_FALSE(finished.started);
    return finished.message;
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal("Missing", [](auto&, auto&) {}), HasSubstr("has no"));
  EXPECT_THAT(refusal("Add", [](auto& shape, auto&) { shape.block.x = 2000; }), HasSubstr("1024"));
  EXPECT_THAT(refusal("Add", [](auto& shape, auto&) { shape.shared_bytes = 1 << 20; }),
              HasSubstr("shared memory"));
  if (cuda()) {
    EXPECT_THAT(refusal("Add", [](auto&, auto& code) { code.parameter_bytes.pop_back(); }),
                HasSubstr("takes 4 arguments, but is given 3"));
    EXPECT_THAT(refusal("Add", [](auto&, auto& code) { code.parameter_bytes[2] = 4; }),
                HasSubstr("argument 3"));
    EXPECT_THAT(refusal("Add", [](auto& shape,
                                  auto&) { shape = {.grid = {1 << 20}, .cooperative = true}; }),
                HasSubstr("cooperative"));
  }
  EXPECT_EQ(Value(touched), 0);
}

TEST_P(Steps, SpecialLaunchesStaySoWhenUpdated) {
  if (!cuda() || device_manager().devices()[0].architecture < 90) GTEST_SKIP() << "needs clusters";
  const Instance shared = Allocate(Device(0)), clustered = Allocate(Device(0));
  const Instance cooperative = Allocate(Device(0));
  Sketch s;
  std::vector<Step> steps = {s.Launch("UseSharedMemory", {s.Buffer(shared), 0, kFirst, 12'000})};
  ShapeOf(steps.back()).shared_bytes = 100'000;
  for (const Instance& out : {clustered, cooperative}) {
    steps.push_back(s.Launch("LaunchFacts", {s.Buffer(out), 0, kFirst}));
    s.code.back().cuda.plain.path = "server/worker/testing/launch_facts.ptx";
  }
  ShapeOf(steps[1]) = {.grid = {8}, .cluster = {4}};
  ShapeOf(steps[2]) = {.grid = {8}, .cooperative = true};
  s.Run(steps);
  const PlanInstanceId plan_instance = Load(s);

  for (const int64_t base : {1000, 2000}) {
    const auto finished = Run(plan_instance, {{base}});
    EXPECT_THAT(finished, Succeeded());
    EXPECT_EQ(finished.stats.updates_refused, 0);
    EXPECT_EQ(Value(shared), base);
    EXPECT_EQ(Value(clustered), base + 4);
    EXPECT_EQ(Value(cooperative), base + 101);
  }
}

TEST_P(Steps, AGraphLaunchedFromTheDeviceCanBeUpdated) {
  Sketch s;
  s.plan.device_launch = true;
  const BufferId x = s.Buffer(Allocate(Device(0))), y = s.Buffer(Allocate(Device(0)));
  const BufferId out = s.Buffer(Allocate(kHost));
  s.Run({s.Launch("Add", {x, x, kFirst}),
         s.Launch("Add", {y, y, 1}),
         {JoinStep{}, kHost, {StepId{0}, StepId{1}}},
         s.Copy(x, out)});
  const PlanInstanceId plan_instance = Load(s);

  int64_t sum = 0;
  for (const int64_t amount : {1, 20, 300}) {
    const Instance result = Allocate(kHost);
    const auto finished = Run(plan_instance, {{amount}, {{out, result}}});
    EXPECT_THAT(finished, Succeeded());
    EXPECT_EQ(finished.stats.graphs_built, sum == 0 ? 1 : 0);
    EXPECT_EQ(Value(result), sum += amount);
  }
}

}  // namespace
}  // namespace weft::test
