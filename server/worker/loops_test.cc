// Loops, branches and emits give the same results whether a device or the worker follows them.

#include "absl/time/clock.h"
#include "server/worker/testing/rig.h"

namespace weft::test {
namespace {

using enum absl::StatusCode;
using from_worker::Emitted;

constexpr ParameterId kFirst{0};
constexpr ParameterId kSecond{1};
constexpr std::optional<Place> kDrivers[] = {Device(0), std::nullopt};

class Loops : public WorkerTest {
 protected:
  // Its jobs count, and emit the count at each pass.
  PlanInstanceId Counter(std::optional<Place> driver, const Instance& count) {
    Sketch s;
    const BufferId x = s.Buffer(count);
    s.DrivenBy(driver, [&] {
      s.Repeat(kFirst, [&] {
        s.Run({s.Launch("Add", {x, x, 1})});
        s.Add(instruction::Emit{TaskId{3}, x});
      });
    });
    return Load(s);
  }

  int64_t ReadEmit() {
    const Emitted emitted = Next<Emitted>();
    Send(to_worker::AcknowledgeEmits{emitted.ticket, emitted.bytes.size() + kEmitOverhead});
    int64_t value = 0;
    emitted.bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  // Waits for a count that stops changing, for longer than a busy machine keeps a thread waiting.
  int64_t SettledValue(const Instance& count) {
    for (int64_t last = -1, same = 0;;) {
      absl::SleepFor(absl::Milliseconds(20));
      RoundTrip();
      const int64_t now = Value(count);
      same = now == std::exchange(last, now) ? same + 1 : 0;
      if (same == 20 && now > 0) return now;
    }
  }
};
WEFT_ON_CPU_AND_CUDA(Loops);

TEST_P(Loops, NestedLoopsSeeTheirIndicesAndTakeNewCounts) {
  for (const auto driver : kDrivers) {
    Sketch s;
    const BufferId plain = s.Buffer(Allocate(Device(0))), batched = s.Buffer(Allocate(Device(0)));
    const Word outer_value(Patch::Kind::kLoopValue, 0), inner(Patch::Kind::kLoopIndex, 1);
    s.Repeat(2, [&] {
      s.DrivenBy(driver, [&] {
        s.Repeat(kFirst, [&] {
          s.Run({s.Launch("AppendIndex", {plain, inner, 0, outer_value}),
                 s.LaunchRows("AppendIndex", {{batched, inner, 0, kSecond}})})
              .bytes_copied = 5;
        });
      });
    });
    const PlanInstanceId plan_instance = Load(s);

    const auto expect = [&](int64_t count, int64_t by_plain, int64_t by_table, int built) {
      const Instance a = Allocate(Device(0)), b = Allocate(Device(0));
      const auto finished = Run(plan_instance, {{count, count}, {{plain, a}, {batched, b}}});
      EXPECT_THAT(finished, Succeeded());
      EXPECT_EQ(Value(a), by_plain);
      EXPECT_EQ(Value(b), by_table);
      EXPECT_EQ(finished.stats.bytes_copied, 10 * count);
      EXPECT_EQ(finished.stats.graphs_built, built);
    };
    expect(3, 12123, 345345, 1);
    expect(0, 0, 0, 0);
    expect(2, 112, 2323, 0);
  }
}

TEST_P(Loops, BranchesAndLoopsFollowTheirFlags) {
  for (const auto driver : kDrivers) {
    const Instance total = Allocate(Device(0)), out = Allocate(Place::kHost);
    Sketch s;
    const BufferId sum = s.Buffer(total), i = s.Buffer(Allocate(Device(0)));
    const BufferId more = s.Buffer(Allocate(Device(0))), odd = s.Buffer(Allocate(Device(0)));
    const Step test = s.Launch("Less", {more, i, kFirst});
    FillStep zero = {.to = {i}, .rows = {8}};
    zero.value.bytes += std::string(8, '\0');
    const Step clear = {zero, Device(0)};
    s.DrivenBy(driver, [&] {
      s.Run({clear, test});
      s.While(more, 10, "too many passes", [&] {
        s.Run({s.Launch("IsOdd", {odd, i})});
        s.If(
            odd, [&] { s.Repeat(3, [&] { s.Run({s.Launch("Add", {sum, sum, 100})}); }); },
            [&] { s.Run({s.Launch("Add", {sum, sum, 1})}); });
        s.Run({});
        s.Run({s.Launch("Add", {i, i, 1}), test, s.Copy(sum, s.Buffer(out))});
      });
    });
    const PlanInstanceId plan_instance = Load(s);

    const auto finished = Run(plan_instance, {{5}});
    EXPECT_THAT(finished, Succeeded());
    EXPECT_EQ(Value(out), 603);
    if (driver) {
      EXPECT_EQ(finished.stats.graphs_built, 1);
    }

    const auto failed = Run(plan_instance, {{50}});
    EXPECT_THAT(failed, FailedWith(kFailedPrecondition, "too many passes"));
    EXPECT_TRUE(failed.started);
    EXPECT_EQ(Value(total), 603 + 1505);
  }
}

TEST_P(Loops, OneWhoseUpdateIsRefusedIsBuiltAgain) {
  const Instance total = Allocate(Device(0)), on_host = Allocate(Place::kHost);
  Set(on_host, 7);
  Sketch s;
  const BufferId source = s.Buffer(Allocate(Device(0))), x = s.Buffer(total);
  s.DrivenBy(Device(0), [&] {
    s.Repeat(3, [&] { s.Run({s.Copy(source, x), s.Launch("Add", {source, x, 1})}); });
  });
  const PlanInstanceId plan_instance = Load(s);
  ASSERT_THAT(Run(plan_instance), Succeeded());

  // A memcpy node can't change the kind of memory that it reads.
  const auto finished = Run(plan_instance, {.rebind = {{source, on_host}}});

  EXPECT_THAT(finished, Succeeded());
  EXPECT_EQ(Value(total), 9);
  EXPECT_EQ(finished.stats.updates_refused, cuda() ? 1 : 0);
  EXPECT_EQ(finished.stats.graphs_built, cuda() ? 1 : 0);
}

TEST_P(Loops, OneWithAHostStepRunsThoughNoGpuCanDriveIt) {
  const Instance count = Allocate(Place::kHost);
  Sketch s;
  const BufferId x = s.Buffer(count);
  const Word index(Patch::Kind::kLoopIndex, 0);
  s.DrivenBy(Device(0), [&] {
    s.Repeat(4, [&] { s.Run({s.Launch("AppendIndex", {x, index, 0, 1}, Place::kHost)}); });
  });

  EXPECT_THAT(Run(Load(s)), Succeeded());
  EXPECT_EQ(Value(count), 1234);
}

TEST_P(Loops, AFailedStepEndsTheLoopAtItsPass) {
  for (const auto driver : kDrivers) {
    const Instance count = Allocate(Device(0));
    Sketch s;
    const BufferId x = s.Buffer(count), zero = s.Buffer(Allocate(Device(0)));
    const VerifyStep below_256 = {
        .a = {x, 1}, .b = {zero}, .bytes = 1, .failure = s.Problem("too large")};
    s.DrivenBy(driver, [&] {
      s.Repeat(1000, [&] { s.Run({s.Launch("Add", {x, x, 1}), {below_256, Device(0)}}); });
    });

    EXPECT_THAT(Run(Load(s)), FailedWith(kFailedPrecondition, "too large"));
    EXPECT_EQ(Value(count), 256);
  }
}

TEST_P(Loops, ASlowReaderPausesTheJobAndLosesNothing) {
  for (const auto driver : kDrivers) {
    const Instance count = Allocate(Device(0), 100'001);
    constexpr int64_t kPasses = 200;
    Start(Counter(driver, count), {{kPasses}});

    EXPECT_LT(SettledValue(count), kPasses);
    EXPECT_LE(unread().size(), kEmitWindow / (count.bytes + kEmitOverhead) + 1);
    for (int64_t pass = 1; pass <= kPasses; ++pass) ASSERT_EQ(ReadEmit(), pass);
    const auto finished = Finish();

    EXPECT_THAT(finished, Succeeded());
    EXPECT_GT(finished.stats.pauses, 0);
  }
}

TEST_P(Loops, EmitsArriveWholeEvenIfEmptyAndWithNoBlockAtAll) {
  for (const auto driver : kDrivers) {
    const Instance source = Allocate(Place::kHost, kMaxDeviceEmitBytes - 5);
    for (uint64_t i = 0; i < source.bytes; ++i) HostBytes(source)[i] = i % 251;
    Sketch s;
    const BufferId value = s.Buffer(Allocate(Device(0), source.bytes));
    s.Run({s.Copy(s.Buffer(source), value)});
    s.DrivenBy(driver, [&] {
      s.Repeat(9, [&] {
        s.Add(instruction::Emit{TaskId{1}, value});
        s.Add(instruction::Emit{TaskId{2}, std::nullopt});
      });
    });
    ASSERT_THAT(Run(Load(s)), Succeeded());

    for (uint32_t i = 0; i < 18; ++i) {
      const Emitted emitted = Next<Emitted>();
      ASSERT_EQ(emitted.task, TaskId{1 + i % 2});
      ASSERT_TRUE(emitted.bytes == (i % 2 == 0 ? Read(source) : ""));
    }
  }
}

TEST_P(Loops, AnEndlessOneCanBeCancelled) {
  for (const auto driver : kDrivers) {
    const Instance count = Allocate(Device(0));
    const Ticket ticket = Start(Counter(driver, count), {{INT64_MAX}});
    int64_t pass = 1;
    ASSERT_EQ(ReadEmit(), pass);

    while (pass < 100) ASSERT_EQ(ReadEmit(), ++pass);
    Send(to_worker::Cancel{ticket});
    const auto finished = Finish();

    EXPECT_THAT(finished, FailedWith(kCancelled, "cancelled"));
    EXPECT_TRUE(finished.started);
    unread().clear();
  }
}

TEST_P(Loops, OtherPlansComeAndGoBesideASilentEndlessOne) {
  for (const auto driver : kDrivers) {
    for (const bool has_block : {true, false}) {
      Sketch s;
      const BufferId x = s.Buffer(Allocate(Device(0)));
      s.DrivenBy(driver, [&] {
        s.Repeat(INT64_MAX, [&] {
          if (has_block) s.Run({s.Launch("Add", {x, x, 1})});
        });
      });
      const Ticket endless = Start(Load(s));

      // Use more plan instances than a GPU has hardware queues.
      std::vector<PlanInstanceId> others;
      for (int i = 0; i < 12; ++i) others.push_back(Counter(driver, Allocate(Device(0))));
      for (const int count : {1, 2}) {
        for (const PlanInstanceId other : others) {
          EXPECT_THAT(Run(other, {{1}}), Succeeded());
          EXPECT_EQ(ReadEmit(), count);
        }
      }
      for (const PlanInstanceId other : others) Send(to_worker::DropPlanInstance{other});
      Send(to_worker::Cancel{endless});
      EXPECT_THAT(Finish(), FailedWith(kCancelled, "cancelled"));
    }
  }
}

}  // namespace
}  // namespace weft::test
