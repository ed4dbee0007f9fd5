#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <vector>

#include "core/schedule/fair_share.h"
#include "core/schedule/slicer.h"

namespace weft {
namespace {

using namespace std::chrono_literals;
using enum FairShareScheduler::Standing;
using Time = FairShareScheduler::Time;

constexpr int kLow = 0;
constexpr int kNormal = 1;
constexpr int kUrgent = 2;

// Runs kernels for tenants, who can give way only between two of them.
class Simulation {
 public:
  struct Tenant {
    MemberId id;
    Time kernel;
    Time period;  // Between jobs of one kernel; zero if it always has work.
    Time next_job;
    Time left{};  // Of the kernel that is running.
    Time ran{};
    Time waiting{};
    Time longest_wait{};
    int turns = 0;
  };

  Tenant& Add(Share share, Time kernel, Time period = 0s) {
    return tenants_.emplace_back(scheduler.Add(share), kernel, period, now_);
  }

  void Run(Time length) {
    for (const Time end = now_ + length; now_ < end; now_ += kStep) {
      scheduler.AdvanceTo(now_);
      for (Tenant& tenant : tenants_) Report(tenant);
      scheduler.Decide();
      for (Tenant& tenant : tenants_) Work(tenant);
    }
  }

  FairShareScheduler scheduler;

 private:
  static constexpr Time kStep = 50us;

  void Report(Tenant& tenant) {
    const FairShareScheduler::Standing standing = scheduler.StandingOf(tenant.id);
    if (tenant.left > 0s || standing == kWaiting) return;
    if (tenant.next_job > now_) {
      if (standing != kIdle) scheduler.Leave(tenant.id, now_);
    } else if (standing != kHolding) {
      scheduler.Ask(tenant.id);
    }
  }

  void Work(Tenant& tenant) {
    const FairShareScheduler::Standing standing = scheduler.StandingOf(tenant.id);
    if (standing == kWaiting) tenant.waiting += kStep;
    if (standing == kHolding && tenant.left == 0s) {
      tenant.left = tenant.kernel;
      tenant.next_job += tenant.period;
      tenant.turns += tenant.waiting > 0s;
      tenant.longest_wait = std::max(tenant.longest_wait, std::exchange(tenant.waiting, 0s));
    }
    if (tenant.left == 0s) return;
    tenant.left -= kStep;
    tenant.ran += kStep;
  }

  Time now_ = 100s;
  std::deque<Tenant> tenants_;
};

double Seconds(Time time) { return std::chrono::duration<double>(time).count(); }

TEST(FairShareScheduler, SharesFollowWeightsWhateverTheKernelsLengths) {
  std::vector<Time> kernels = {50us, 500us, 5ms};
  do {
    Simulation machine;
    const auto &one = machine.Add({1}, kernels[0]), &two = machine.Add({2}, kernels[1]),
               &four = machine.Add({4}, kernels[2]);
    machine.Run(3500ms);

    EXPECT_NEAR(Seconds(one.ran), 0.5, 0.02);
    EXPECT_NEAR(Seconds(two.ran), 1, 0.03);
    EXPECT_NEAR(Seconds(four.ran), 2, 0.04);
  } while (std::ranges::next_permutation(kernels).found);
}

TEST(FairShareScheduler, BusyEqualsTakeLongTurns) {
  Simulation machine;
  const auto& first = machine.Add({}, 100us);
  machine.Add({}, 100us);
  machine.Run(1s);

  EXPECT_LE(first.turns, 500ms / FairShareTimes().quantum + 1);
  EXPECT_LE(first.longest_wait, 3 * FairShareTimes().quantum);
}

TEST(FairShareScheduler, LightWorkWaitsForOneKernelOfAnEqualOrALowerClass) {
  for (const int rank : {kNormal, kUrgent}) {
    Simulation machine;
    const auto& busy = machine.Add({.rank = kNormal}, 200us);
    machine.Run(1s);
    const auto& light = machine.Add({.rank = rank}, 50us, /*period=*/10ms);
    machine.Run(1s);

    EXPECT_EQ(light.ran, 100 * 50us);
    EXPECT_LE(light.longest_wait, 250us);
    // A change of turn can lose one step of the simulation.
    EXPECT_GE(busy.ran + light.ran, 2s - 100 * 50us);
  }
}

TEST(FairShareScheduler, EachClassLeavesATenthToThoseBelow) {
  Simulation machine;
  const auto &low = machine.Add({.weight = 100, .rank = kLow}, 100us),
             &normal = machine.Add({.rank = kNormal}, 100us),
             &urgent = machine.Add({.rank = kUrgent}, 100us);
  machine.Run(10s);

  EXPECT_NEAR(Seconds(urgent.ran), 9, 0.05);
  EXPECT_NEAR(Seconds(normal.ran), 0.9, 0.03);
  EXPECT_NEAR(Seconds(low.ran), 0.1, 0.02);
  EXPECT_LT(low.longest_wait, 1s);
}

TEST(FairShareScheduler, NeitherTimeAloneNorTimeAwayCountsLater) {
  Simulation machine;
  auto &early = machine.Add({}, 100us), &partner = machine.Add({}, 100us),
       &late = machine.Add({}, 100us);
  late.next_job += 4s;
  machine.Run(2s);
  partner.next_job = Time::max();
  machine.Run(2s);
  early.ran = 0s;
  machine.Run(1s);

  EXPECT_NEAR(Seconds(early.ran), 0.5, 0.03);
  EXPECT_NEAR(Seconds(late.ran), 0.5, 0.03);
}

TEST(FairShareScheduler, AHolderThatDoesNotYieldIsOverriddenAndCharged) {
  Simulation machine;
  const auto &stubborn = machine.Add({}, 1h), &other = machine.Add({}, 100us);
  machine.Run(1s);

  EXPECT_EQ(machine.scheduler.StandingOf(stubborn.id), kOverrunning);
  EXPECT_LE(other.longest_wait, FairShareTimes().quantum + FairShareTimes().grace + 1ms);
  EXPECT_NEAR(Seconds(machine.scheduler.Charged(stubborn.id)), 1, 0.001);
}

TEST(FairShareScheduler, ANewShareTakesEffectAtOnce) {
  Simulation machine;
  auto& raised = machine.Add({.weight = 0.001}, 100us);
  machine.Add({}, 100us);
  machine.Run(1s);
  machine.scheduler.SetShare(raised.id, {.weight = 3});
  raised.ran = 0s;
  machine.Run(1s);

  EXPECT_NEAR(Seconds(raised.ran), 0.75, 0.03);
}

TEST(FairShareScheduler, SlicesAreOnlyAsShortAsOthersNeed) {
  const FairShareTimes times;
  FairShareScheduler scheduler;
  const MemberId busy = scheduler.Add({}), equal = scheduler.Add({}),
                 urgent = scheduler.Add({.rank = kUrgent});
  scheduler.AdvanceTo(100s);
  scheduler.Ask(busy);
  EXPECT_EQ(scheduler.Decide(), std::nullopt);
  EXPECT_EQ(scheduler.SliceFor(busy), 0s);

  scheduler.Ask(equal);
  EXPECT_EQ(scheduler.SliceFor(busy), times.coarse_slice);
  scheduler.Ask(urgent);
  EXPECT_EQ(scheduler.SliceFor(busy), times.fine_slice);
  EXPECT_EQ(scheduler.SliceFor(urgent), times.coarse_slice);

  scheduler.Leave(equal, 100s);
  scheduler.Leave(urgent, 100s);
  EXPECT_EQ(scheduler.SliceFor(busy), times.fine_slice);
  EXPECT_EQ(scheduler.Decide(), 100s + times.memory);
  scheduler.AdvanceTo(100s + times.memory);
  EXPECT_EQ(scheduler.Decide(), std::nullopt);
  EXPECT_EQ(scheduler.SliceFor(busy), 0s);
  EXPECT_EQ(scheduler.Charged(busy), 0s);
}

// A block whose parts take these times, of which `side_by_side` can run at once if it isn't a
// chain.
class TimedBlock {
 public:
  TimedBlock(std::vector<Time> times, bool chain, int side_by_side = 1)
      : times(std::move(times)), side_by_side_(side_by_side), slicer_(Follows(chain)) {}

  // Returns each slice's time.
  std::vector<Time> Run(Time length, int runs = 1) {
    std::vector<Time> took;
    while (runs-- > 0) {
      took.clear();
      for (TimeSlice slice; slice.end < times.size();) {
        const uint32_t begin = slice.end;
        slice = slicer_.Next(begin, length);
        EXPECT_TRUE(slice.begin == begin && slice.end > begin && slice.end <= times.size());
        Time time = 5us;
        for (uint32_t part = begin; part < slice.end; part += side_by_side_) time += times[part];
        slicer_.Record(slice, took.emplace_back(time));
        seen.insert(slice);
      }
    }
    return took;
  }

  std::vector<Time> times;
  std::set<TimeSlice> seen;

 private:
  std::vector<uint32_t> Follows(bool chain) const {
    std::vector<uint32_t> follows(times.size());
    if (chain) std::iota(follows.begin(), follows.end(), 0);
    return follows;
  }

  int side_by_side_;
  Slicer slicer_;
};

TEST(Slicer, EvenTheFirstRunIsCutToLength) {
  TimedBlock block(std::vector<Time>(1000, 10us), /*chain=*/true);
  const std::vector<Time> took = block.Run(200us);

  EXPECT_LE(std::ranges::max(took), 200us);
  EXPECT_LE(took.size(), 1000 / 16 + 8);
}

TEST(Slicer, ItSettlesOnUnevenSteps) {
  std::vector<Time> times(333, 1us);
  for (size_t i = 200; i < 230; ++i) times[i] = 90us;
  TimedBlock block(times, /*chain=*/true);
  const std::vector<Time> took = block.Run(200us, /*runs=*/8);
  const size_t seen = block.seen.size();
  block.Run(200us, /*runs=*/8);

  EXPECT_LE(std::ranges::max(took), 200us);
  EXPECT_LE(took.size(), 30);
  EXPECT_EQ(block.seen.size(), seen);
}

TEST(Slicer, ItFollowsStepsThatGetSlowerAndFaster) {
  TimedBlock block(std::vector<Time>(64, 1us), /*chain=*/true);
  EXPECT_EQ(block.Run(200us, /*runs=*/4).size(), 1);
  std::ranges::fill(block.times, 150us);
  EXPECT_EQ(block.Run(200us, /*runs=*/2).size(), 64);
  std::ranges::fill(block.times, 1us);
  EXPECT_EQ(block.Run(200us, /*runs=*/4).size(), 1);
}

TEST(Slicer, LongStepsStayTogetherOnlyAsFarAsTheyOverlap) {
  for (const int side_by_side : {1, 8, 64}) {
    TimedBlock block(std::vector<Time>(64, 1ms), /*chain=*/false, side_by_side);

    EXPECT_EQ(block.Run(200us, /*runs=*/10).size(), 64 / side_by_side);
  }
}

}  // namespace
}  // namespace weft
