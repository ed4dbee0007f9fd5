#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "core/testing/sketch.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

uint64_t BytesAt(const Plan& plan, Place place) {
  uint64_t bytes = 0;
  for (const Region& region : plan.regions) bytes += region.place == place ? region.bytes : 0;
  return bytes;
}

TEST(Coherence, ReadersOnOneDeviceShareOneCopy) {
  Sketch sketch(/*devices=*/2);
  const VariableId x = sketch.HostData("x");
  sketch.Task("first").On(Device(1)).Reads(x);
  sketch.Task("second").On(Device(1)).Reads(x);

  const Plan plan = sketch.Plan();

  EXPECT_THAT(sketch.Fetches(), ElementsAre("x: host -> device:1"));
  EXPECT_THAT(Copies(plan), IsEmpty());
  EXPECT_TRUE(RunConcurrently(plan, "first", "second"));
  EXPECT_EQ(sketch.States(x), "host:S device:0:I device:1:S");
}

TEST(Coherence, AWriteFetchesNothingAndInvalidatesTheRest) {
  Sketch sketch(/*devices=*/2);
  const VariableId x = sketch.HostData("x");
  sketch.Task("write").On(Device(0)).Writes(x);

  EXPECT_THAT(Copies(sketch.Plan()), IsEmpty());
  EXPECT_THAT(sketch.Fetches(), IsEmpty());
  EXPECT_THAT(sketch.planned.consulted, IsEmpty());
  EXPECT_EQ(sketch.States(x), "host:I device:0:M device:1:I");
}

TEST(Coherence, AModifiedSourceBecomesSharedAndPeersComeBeforeTheHost) {
  Sketch sketch(/*devices=*/2);
  const VariableId x = sketch.HostData("x");
  sketch.Task("update").On(Device(0)).Updates(x);
  sketch.Task("at the host").On(Place::kHost).Reads(x);
  sketch.Task("at a peer").On(Device(1)).Reads(x);

  EXPECT_THAT(Copies(sketch.Plan()), ElementsAre("x: device:0 -> host", "x: device:0 -> device:1"));
  EXPECT_EQ(sketch.States(x), "host:S device:0:S device:1:S");
}

// On a GPU, a graph with no task at the host has no code for the CPU.
TEST(Coherence, AStagedJobSetsAnEmptyReductionToItsIdentityWhereTheTaskWas) {
  for (const bool emits : {false, true}) {
    Sketch sketch(/*devices=*/2, /*device_bytes=*/4096);
    for (const char* name : {"a", "b", "c"})
      sketch.Task(name).On(Device(1)).Updates(sketch.HostData(name, 256));
    const VariableId sum = sketch.Temporary("sum", 1);
    sketch.Task("empty").On(Device(1)).Over(0).Reduces(sum, Sketch::kSum, /*reset=*/true);
    emits ? sketch.Emit(sum) : sketch.Copy(sum, sum);

    std::vector<Place> places;
    const Plan plan = sketch.Plan();
    for (const Block& block : plan.blocks) {
      for (const Step& step : block.steps) {
        const auto* launch = std::get_if<LaunchStep>(&step.action);
        if (launch != nullptr && launch->purpose == LaunchStep::Purpose::kInitialise)
          places.push_back(step.place);
      }
    }
    EXPECT_THAT(places, ElementsAre(Device(1))) << emits;
  }
}

TEST(Coherence, ReducersRunSideBySideAndTheNextReaderFolds) {
  Sketch sketch(/*devices=*/2);
  const VariableId total = sketch.HostData("total", 1);
  sketch.Task("first").On(Device(0)).Reduces(total);
  sketch.Task("second").On(Device(1)).Reduces(total);
  sketch.Task("reader").On(Device(1)).Reads(total);

  const Plan plan = sketch.Plan();

  EXPECT_TRUE(RunConcurrently(plan, "first", "second"));
  EXPECT_FALSE(RunConcurrently(plan, "first", "reader"));
  EXPECT_THAT(sketch.planned.trace[1].states,
              ElementsAre(Msir::kInvalid, Msir::kReduction, Msir::kReduction));
  EXPECT_THAT(Copies(plan), ElementsAre("partial total: device:0 -> device:1"));
  EXPECT_EQ(sketch.States(total), "host:I device:0:I device:1:M");
}

TEST(Coherence, TenThousandReducersOfAMebibyteNeedBoundedMemory) {
  Sketch sketch(/*devices=*/1);
  const VariableId bins = sketch.HostData("bins", 1 << 17);
  for (int task = 0; task < 10000; ++task) sketch.Task("reducer").Reduces(bins);

  EXPECT_LE(BytesAt(sketch.Plan(), Device(0)), 65 << 20);
}

TEST(Coherence, TemporariesShareMemoryOnceTheyAreDead) {
  Sketch sketch(/*devices=*/1);
  constexpr int64_t kGibibyte = 1 << 27;
  VariableId last = sketch.Filled("first", 0, kGibibyte);
  for (int task = 0; task < 20; ++task) {
    const VariableId next = sketch.Temporary("next", kGibibyte);
    sketch.Task("stage").Reads(last).Writes(next);
    last = next;
  }

  EXPECT_EQ(BytesAt(sketch.Plan(), Device(0)), uint64_t{2} << 30);
}

TEST(Coherence, ACopyThatDoesNotChangeGoesInFrontOfTheLoop) {
  Sketch sketch(/*devices=*/2);
  const VariableId table = sketch.Temporary("table");
  const VariableId x = sketch.HostData("x");
  sketch.Task("make").On(Device(0)).Writes(table);
  sketch.Repeat(100, [&] { sketch.Task("use").On(Device(1)).Reads(table).Updates(x); });

  const Plan plan = sketch.Plan();

  ASSERT_EQ(plan.blocks.size(), 2);
  EXPECT_EQ(plan.blocks[BlockId{0}].bytes_copied, 1024);
  EXPECT_EQ(plan.blocks[BlockId{1}].bytes_copied, 0);
}

TEST(Coherence, ReadingDataWithNoValueIsRefusedAtItsTask) {
  Sketch sketch(/*devices=*/1);
  sketch.Task("diffuse").Reads(sketch.Temporary("next"));

  EXPECT_THAT(sketch.TryPlan().status().message(),
              HasSubstr("sketch:1: task \"diffuse\" reads \"next\", which has no value yet"));
}

TEST(Coherence, DataHasAValueAfterABranchOnlyIfBothSidesWriteIt) {
  for (const bool both : {false, true}) {
    Sketch sketch(/*devices=*/1);
    const VariableId x = sketch.Temporary("x");
    sketch.If(
        sketch.Filled("flag", 1, 1), [&] { sketch.Task("then").Writes(x); },
        [&] { sketch.Task("else").Writes(both ? x : sketch.Temporary("y")); });
    sketch.Task("reader").Reads(x);

    EXPECT_EQ(sketch.TryPlan().ok(), both);
  }
}

TEST(Coherence, AJobLargerThanTheDeviceEvictsWhatIsNeededLatest) {
  Sketch sketch(/*devices=*/1, /*device_bytes=*/8 * 1024);
  const VariableId hot = sketch.HostData("hot");
  for (int task = 0; task < 40; ++task) {
    const VariableId cold = sketch.HostData(absl::StrCat("cold", task));
    task % 10 == 0 ? sketch.Task("step").Reads(hot).Reads(cold) : sketch.Task("step").Reads(cold);
  }

  const Plan plan = sketch.Plan();

  EXPECT_LE(BytesAt(plan, Device(0)), 8 * 1024);
  EXPECT_EQ(Copies(plan).size(), 41);
}

TEST(Coherence, ALoopOverMoreThanTheDeviceHoldsKeepsMostOfItThere) {
  Sketch sketch(/*devices=*/1, /*device_bytes=*/16 * 1024);
  std::vector<VariableId> tiles(20);
  for (VariableId& tile : tiles) tile = sketch.HostData(absl::StrCat("tile", &tile - tiles.data()));
  sketch.Repeat(100, [&] {
    for (const VariableId tile : tiles) sketch.Task("step").Updates(tile);
  });

  const Plan plan = sketch.Plan();

  EXPECT_LE(BytesAt(plan, Device(0)), 16 * 1024);
  ASSERT_EQ(plan.blocks.size(), 3);
  EXPECT_EQ(plan.blocks[BlockId{1}].bytes_copied, 2 * (20 - 14) * 1024);
}

TEST(Coherence, ALoopKeepsNothingIfEachPassMakesBetterUseOfTheRoom) {
  Sketch sketch(/*devices=*/1, /*device_bytes=*/16 * 1024);
  std::vector<VariableId> tiles(42);
  for (VariableId& tile : tiles) tile = sketch.HostData(absl::StrCat("tile", &tile - tiles.data()));
  sketch.Repeat(100, [&] {
    // Each third of the tiles is read ten times over.
    for (int task = 0; task < 420; ++task)
      sketch.Task("step").Reads(tiles[task / 140 * 14 + task % 14]).Updates(tiles[0]);
  });

  sketch.Plan();

  EXPECT_EQ(sketch.planned.kept_share, 0);
}

TEST(Coherence, ATaskWhoseOperandsCannotFitIsRefusedWithTheSizes) {
  Sketch sketch(/*devices=*/1, /*device_bytes=*/1536);
  sketch.Task("wide").Reads(sketch.HostData("x")).Updates(sketch.HostData("y"));

  EXPECT_THAT(
      sketch.TryPlan().status().message(),
      HasSubstr(
          "task \"wide\" needs 2048 bytes at once (x: 1024, y: 1024), and device:0 has 1536"));
}

}  // namespace
}  // namespace weft
