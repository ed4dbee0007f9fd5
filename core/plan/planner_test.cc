#include "core/plan/planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/plan/steps.h"
#include "core/testing/sketch.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

void AddStencil(Sketch& sketch, int width, int steps,
                std::vector<KernelId> kernels = {Sketch::kBatchable}) {
  std::vector<VariableId> now;
  std::vector<VariableId> next;
  for (int column = 0; column < width; ++column) {
    now.push_back(sketch.HostData("even"));
    next.push_back(sketch.HostData("odd"));
  }
  for (int step = 0; step < steps; ++step, now.swap(next)) {
    for (int column = 0; column < width; ++column) {
      sketch.Task("cell")
          .Code(kernels[column % kernels.size()])
          .Reads(now[(column + width - 1) % width])
          .Reads(now[column])
          .Reads(now[(column + 1) % width])
          .Writes(next[column]);
    }
  }
}

// Of each launch.
std::vector<uint32_t> Stages(const Plan& plan) {
  std::vector<uint32_t> stages;
  for (const Step& step : plan.blocks[BlockId{0}].steps) {
    if (const auto* launch = std::get_if<LaunchStep>(&step.action))
      stages.push_back(launch->stages);
  }
  return stages;
}

size_t CountSteps(const Plan& plan) { return plan.blocks[BlockId{0}].steps.size(); }

TEST(Chain, ANarrowStencilIsOneLaunchUnlessThePassIsOff) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 4, 3, {Sketch::kChainable});

  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(3));
  sketch.shape.disabled_passes = {"chain"};
  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(0, 0, 0));
}

TEST(Chain, ALevelWithMoreBlocksThanAClusterIsALaunchOfItsOwnWhateverItsKernels) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 9, 3, {Sketch::kChainable, Sketch::kRelative});

  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(1, 1, 1));
}

TEST(Chain, BreaksAtAKernelThatMayNotLoopAndAtALargeOne) {
  Sketch sketch(/*devices=*/1);
  const VariableId x = sketch.HostData("x");
  const auto add_two = [&] {
    for (int twice = 0; twice < 2; ++twice)
      sketch.Task("small").Code(Sketch::kChainable).Updates(x);
  };
  add_two();
  sketch.Task("synchronises").Code(Sketch::kSynchronising).Updates(x);
  add_two();
  sketch.Task("many blocks").Code(Sketch::kChainable).Over(1 << 24).Updates(x);
  add_two();
  sketch.Task("much data").Code(Sketch::kChainable).Updates(x).Reads(sketch.HostData("y", 1 << 24));

  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(2, 1, 2, 0, 2, 0));
}

TEST(Chain, LeavesTwoWideLaunchesAloneSinceOverlappingThemGainsNothing) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 9, 2, {Sketch::kChainable});

  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(0, 0));
}

TEST(Chain, IsCutIntoLaunchesOfBoundedLength) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 1, 2050, {Sketch::kChainable});

  EXPECT_THAT(Stages(sketch.Plan()), ElementsAre(1024, 1024, 2));
}

TEST(Passes, ASmallLaunchIsNotHeldUpByAnotherThatWaitsForALargeOne) {
  Sketch sketch(/*devices=*/1);
  const VariableId x = sketch.HostData("x");
  const VariableId y = sketch.HostData("y");
  sketch.Task("large").Over(1 << 24).Updates(sketch.HostData("big", 1 << 24)).Updates(x);
  sketch.Task("quick").Code(Sketch::kUnbatchable).Updates(y);
  sketch.Task("after large").Code(Sketch::kChainable).Updates(x);
  sketch.Task("after quick").Code(Sketch::kChainable).Updates(y);

  EXPECT_TRUE(RunConcurrently(sketch.Plan(), "large", "after quick"));
}

TEST(Passes, SmallIndependentCopiesBecomeOneStepAndLargeOnesStay) {
  Sketch sketch(/*devices=*/1);
  for (const int64_t count : {128, 128, 128, 1 << 20, 1 << 20}) {
    sketch.Copy(sketch.HostData("from", count), sketch.HostData("to", count)).On(Device(0));
  }

  EXPECT_EQ(CountSteps(sketch.Plan()), 3);
}

TEST(Prune, DropsCopiesThatLeadNowhereButNeverATenantsCode) {
  Sketch sketch(/*devices=*/1);
  const VariableId first = sketch.Temporary("first");
  const VariableId second = sketch.Temporary("second");
  sketch.Task("unread").Writes(first);
  sketch.Copy(first, second);
  sketch.Copy(second, sketch.Temporary("third"));

  EXPECT_EQ(CountSteps(sketch.Plan()), 1);
  sketch.shape.disabled_passes = {"prune"};
  EXPECT_EQ(CountSteps(sketch.Plan()), 3);
}

TEST(Prune, DropsACopyOntoStoredDataOnlyIfThatIsOverwrittenUnread) {
  for (const bool read : {false, true}) {
    Sketch sketch(/*devices=*/1);
    const VariableId x = sketch.HostData("x");
    sketch.Copy(sketch.HostData("early"), x).On(Device(0));
    if (read) sketch.Task("reader").Reads(x);
    sketch.Copy(sketch.HostData("late"), x).On(Device(0));

    EXPECT_EQ(CountSteps(sketch.Plan()), read ? 3 : 1);
  }
}

TEST(Passes, AStencilBecomesAChainOfOneLaunchALevel) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 16, 10);

  const Plan plan = sketch.Plan();

  EXPECT_EQ(CountLaunches(plan), 10);
  for (const Step& step : plan.blocks[BlockId{0}].steps) EXPECT_LE(step.after.size(), 1);
}

TEST(Passes, BatchCanBeSwitchedOff) {
  Sketch sketch(/*devices=*/1);
  AddStencil(sketch, 16, 10);
  sketch.shape.disabled_passes = {"batch"};

  EXPECT_EQ(CountLaunches(sketch.Plan()), 160);
}

TEST(Passes, BatchLeavesLargeTasksAndThoseWithNoBatchedEntry) {
  Sketch sketch(/*devices=*/1);
  for (int twice = 0; twice < 2; ++twice) {
    sketch.Task("large").Over(1 << 20).Writes(sketch.Temporary("x"));
    sketch.Task("opaque").Code(Sketch::kUnbatchable).Writes(sketch.Temporary("y"));
  }

  EXPECT_EQ(CountLaunches(sketch.Plan()), 4);
}

TEST(Order, ATaskThatRunsNothingStillPassesOnItsOrder) {
  Sketch sketch(/*devices=*/1);
  const TaskId first = sketch.Task("first").id();
  const TaskId empty = sketch.Task("empty").Over(0).After(first).id();
  sketch.Task("last").After(empty);
  sketch.Task("free");

  const Plan plan = sketch.Plan();

  EXPECT_FALSE(RunConcurrently(plan, "first", "last"));
  EXPECT_TRUE(RunConcurrently(plan, "first", "free"));
}

TEST(Placement, UnplacedTasksGoWhereTheirDataIs) {
  Sketch sketch(/*devices=*/3);
  const VariableId x = sketch.StoredData("x", {.valid = PlaceSet(Device(2)), .modified = true});
  for (int task = 0; task < 100; ++task) sketch.Task("step").Updates(x);

  EXPECT_THAT(Copies(sketch.Plan()), IsEmpty());
  EXPECT_THAT(sketch.Fetches(), IsEmpty());
}

TEST(Placement, IndependentWorkSpreadsOverTheDevices) {
  Sketch sketch(/*devices=*/2);
  sketch.Task("left").Updates(sketch.HostData("x", 1 << 24));
  sketch.Task("right").Updates(sketch.HostData("y", 1 << 24));

  sketch.Plan();

  EXPECT_THAT(sketch.Fetches(), ElementsAre("x: host -> device:0", "y: host -> device:1"));
}

TEST(DeviceLaunch, GivesWayWhenScarceMemoryMovesWorkToTheHost) {
  for (const bool scarce : {false, true}) {
    Sketch sketch(/*devices=*/1, scarce ? 1024 : 1 << 20);
    sketch.graph.device_launch = true;
    const VariableId x = sketch.Filled("x", 1);
    sketch.Copy(x, x);

    EXPECT_EQ(sketch.Plan().device_launch, !scarce);
  }
}

TEST(Segments, AJobOnOneDeviceIsOneSegmentLoopsAndAll) {
  Sketch sketch(/*devices=*/1);
  const VariableId flag = sketch.Filled("flag", 1, 1);
  const VariableId x = sketch.Filled("x", 0);
  sketch.Task("before").Updates(x);
  sketch.While(flag, 10, [&] {
    sketch.Repeat(3, [&] { sketch.Task("inner").Updates(x).Writes(flag); });
    sketch.Emit(x);
  });
  sketch.shape.outputs = {x};

  const Plan plan = sketch.Plan();

  ASSERT_EQ(plan.segments.size(), 1);
  EXPECT_EQ(plan.segments[0].driver, Device(0));
}

TEST(Segments, TheWorkerFollowsALoopWithAHostTaskAndADeviceTheLoopInsideIt) {
  Sketch sketch(/*devices=*/1);
  const VariableId x = sketch.HostData("x");
  sketch.Repeat(10, [&] {
    sketch.Task("at the host").On(Place::kHost).Updates(x);
    sketch.Repeat(3, [&] { sketch.Task("inner").Updates(x); });
  });

  std::vector<std::optional<Place>> drivers;
  for (const Segment& segment : sketch.Plan().segments) drivers.push_back(segment.driver);

  EXPECT_THAT(drivers, ElementsAre(std::nullopt, Device(0)));
}

TEST(Segments, WhatIsWrittenOnlyAfterAnAwaitIsInALaterPhase) {
  Sketch sketch(/*devices=*/1);
  sketch.Task("before").Updates(sketch.HostData("x"));
  sketch.Await("go");
  sketch.Task("after").Updates(sketch.HostData("y"));

  sketch.Plan();

  EXPECT_THAT(sketch.planned.phases,
              ElementsAre(ElementsAre(testing::Field(&StateChange::piece, PieceId{0})),
                          ElementsAre(testing::Field(&StateChange::piece, PieceId{1}))));
}

}  // namespace
}  // namespace weft
