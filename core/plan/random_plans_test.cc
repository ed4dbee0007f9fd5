// Seeded random graphs, planned for 1 to 3 devices with ample or scarce memory.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "core/plan/chain_table.h"
#include "core/plan/steps.h"
#include "core/testing/sketch.h"
#include "core/testing/symbolic.h"

namespace weft {
namespace {

constexpr int kSeeds = 4000;

class RandomSketch {
 public:
  explicit RandomSketch(int seed)
      : random(seed),
        scarce(Below(3) == 0),
        devices_(1 + Below(3)),
        sketch(devices_, scarce ? 8192 + 512 * Below(8) : 1 << 30) {
    for (int count = 3 + Below(10); count > 0; --count) data_.push_back(NewData());
    flag_ = sketch.Filled("flag", Below(3), 1);
    token_ = sketch.Token("token");
    AddTasks(5 + Below(25), 0);
    for (const VariableId data : data_) {
      if (Below(4) == 0) sketch.shape.outputs.push_back(data);
    }
    for (const char* pass : {"batch", "chain", "prune"}) {
      if (Below(4) == 0) sketch.shape.disabled_passes.emplace_back(pass);
    }
  }

  std::mt19937 random;
  bool scarce;

 private:
  int Below(int bound) { return static_cast<int>(random() % bound); }
  Place AnyPlace() { return static_cast<Place>(Below(devices_ + 1)); }
  VariableId AnyData() { return data_[Below(static_cast<int>(data_.size()))]; }

  VariableId NewData() {
    const std::string name = absl::StrCat("d", data_.size());
    const int count = 64 * (1 + Below(3));
    if (Below(12) == 0)
      return Below(2) == 0 ? sketch.Temporary(name, count) : sketch.StoredData(name, {}, count);
    if (Below(2) == 0) return sketch.Filled(name, 1 + Below(100), count);
    PieceState state;
    state.WrittenAt(AnyPlace());
    if (Below(2) == 0) state.CopiedTo(AnyPlace());
    return sketch.StoredData(name, state, count);
  }

  void AddTasks(int count, int depth) {
    const auto body = [this, depth] { AddTasks(Below(5), depth + 1); };
    for (; count > 0; --count) {
      const VariableId a = AnyData();
      const VariableId b = AnyData();
      const int kind = Below(depth < 3 ? 24 : 21);
      if (kind == 23) {
        sketch.Repeat(Below(4), body);
      } else if (kind == 22) {
        sketch.While(flag_, 3, body);
      } else if (kind == 21) {
        sketch.If(flag_, body, body);
      } else if (kind == 20) {
        sketch.Await("event");
      } else if (kind == 19) {
        sketch.Emit(a);
      } else if (kind >= 16 &&
                 sketch.graph.variables[a].layout == sketch.graph.variables[b].layout) {
        sketch.Copy(a, b).On(AnyPlace());
      } else {
        AddComputation();
      }
    }
  }

  void AddComputation() {
    Sketch::TaskBuilder task = sketch.Task(absl::StrCat("t", sketch.graph.tasks.size()));
    if (Below(mobility_) == 0) task.On(AnyPlace());
    constexpr KernelId kKernels[] = {Sketch::kBatchable,     Sketch::kUnbatchable,
                                     Sketch::kChainable,     Sketch::kChainable,
                                     Sketch::kChainable,     Sketch::kRelative,
                                     Sketch::kSynchronising, Sketch::kOfAnotherKernelGroup};
    task.Code(kKernels[Below(std::size(kKernels))]);
    if (Below(4) == 0) task.Over(1 << Below(20));
    if (Below(8) == 0 && !computations_.empty())
      task.After(computations_[Below(static_cast<int>(computations_.size()))]);
    std::ranges::shuffle(data_, random);
    for (int index = Below(3); index >= 0; --index) {
      const auto access = static_cast<Access>(Below(4));
      const auto reduction = static_cast<ReductionId>(Below(4) / 3);
      task.Uses({.data = {data_[index]},
                 .access = access,
                 .reset = Below(4) == 0,
                 .reduction = reduction});
    }
    if (Below(4) == 0) task.Writes(flag_);
    if (Below(8) == 0) task.Updates(token_);
    computations_.push_back(task.id());
  }

  int devices_;
  int mobility_ = Below(2) == 0 ? 2 : 12;  // One in so many tasks is placed.
  std::vector<VariableId> data_;
  std::vector<TaskId> computations_;
  VariableId flag_{};
  VariableId token_{};

 public:
  Sketch sketch;
};

// Some graphs read data that has no value; most must be planned.
void ForEachPlannedSketch(const std::function<void(RandomSketch&)>& check) {
  int planned = 0;
  for (int seed = 0; seed < kSeeds && !testing::Test::HasFailure(); ++seed) {
    RandomSketch random(seed);
    const absl::Status status = random.sketch.TryPlan().status();
    if (absl::IsFailedPrecondition(status)) continue;
    ASSERT_TRUE(status.ok()) << "seed " << seed << ": " << status;
    ++planned;
    check(random);
    EXPECT_FALSE(testing::Test::HasFailure())
        << "seed " << seed << "\n"
        << ToText(random.sketch.graph) << ToText(random.sketch.planned.plan);
  }
  EXPECT_TRUE(testing::Test::HasFailure() || planned > kSeeds / 2) << planned;
}

bool Conflict(const Plan& plan, const Step& first, const Step& second) {
  bool conflict = false;
  ForEachBuffer(first, [&](BufferId first_id, bool first_writes) {
    ForEachBuffer(second, [&](BufferId second_id, bool second_writes) {
      const Buffer& a = plan.buffers[first_id];
      const Buffer& b = plan.buffers[second_id];
      conflict |= (first_writes || second_writes) && a.region == b.region &&
                  a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
    });
  });
  return conflict;
}

int CountUnorderedConflicts(const Plan& plan) {
  int count = 0;
  for (const Block& block : plan.blocks) {
    const auto reached = Reachability(block);
    for (uint32_t later = 0; later < block.steps.size(); ++later) {
      for (uint32_t earlier = 0; earlier < later; ++earlier) {
        if (!reached[later][earlier] &&
            Conflict(plan, block.steps[StepId{earlier}], block.steps[StepId{later}]))
          ++count;
      }
    }
  }
  return count;
}

bool IsTheSequentialResult(const Sketch& sketch, const Outcome& actual) {
  const Outcome expected = Interpret(sketch);
  for (uint32_t array = 0; array < expected.stored.size(); ++array) {
    if (actual.stored[array].empty() && sketch.entry[PieceId{array}].HasValue()) return false;
    if (std::ranges::count(actual.stored[array], expected.stored[array][0]) !=
        actual.stored[array].size())
      return false;
  }
  return actual.emits == expected.emits && actual.outputs == expected.outputs;
}

bool GivesTheSequentialResult(const Sketch& sketch, std::mt19937& random) {
  return IsTheSequentialResult(sketch, Simulate(sketch, random));
}

TEST(RandomPlans, GiveTheSequentialResultWhereverTheyAreSuspended) {
  int suspensions = 0;
  ForEachPlannedSketch([&](RandomSketch& random) {
    Sketch& sketch = random.sketch;
    sketch.shape.stops_often = random.random() % 2 == 0;
    sketch.Plan();
    EXPECT_TRUE(
        IsTheSequentialResult(sketch, SimulateWithSuspensions(sketch, random.random, suspensions)));
  });
  EXPECT_GT(suspensions, kSeeds);
}

TEST(RandomPlans, GiveTheSequentialResultInAnyOrderThatTheirEdgesAllow) {
  ForEachPlannedSketch([](RandomSketch& random) {
    EXPECT_TRUE(GivesTheSequentialResult(random.sketch, random.random));
  });
}

TEST(RandomPlans, OrderEveryTwoConflictingSteps) {
  ForEachPlannedSketch([](RandomSketch& random) {
    EXPECT_EQ(CountUnorderedConflicts(random.sketch.planned.plan), 0);
  });
}

TEST(RandomPlans, KeepTheOrderOfTokensAndAfter) {
  ForEachPlannedSketch([](RandomSketch& random) {
    const Graph& graph = random.sketch.graph;
    const Task* last_holder = nullptr;
    for (const Task& task : graph.tasks) {
      std::vector<const Task*> earlier;
      for (const TaskId id : task.after) earlier.push_back(&graph.tasks[id]);
      if (!task.operands.empty() && graph.PieceName(task.operands.back().data) == "token") {
        if (last_holder != nullptr) earlier.push_back(last_holder);
        last_holder = &task;
      }
      for (const Task* other : earlier)
        EXPECT_FALSE(RunConcurrently(random.sketch.planned.plan, other->name, task.name));
    }
  });
}

TEST(RandomPlans, KeepTheMsirInvariantsAfterEachTask) {
  ForEachPlannedSketch([](RandomSketch& random) {
    for (const TracedState& traced : random.sketch.planned.trace) {
      const auto modified = std::ranges::count(traced.states, Msir::kModified);
      EXPECT_LE(modified, 1);
      EXPECT_TRUE(modified == 0 || !std::ranges::contains(traced.states, Msir::kShared));
      const Task& task = random.sketch.graph.tasks[traced.task];
      for (const Operand& operand : task.operands) {
        if (!task.place || operand.access == Access::kReduce ||
            random.sketch.graph.PieceName(operand.data) != traced.piece) {
          continue;
        }
        EXPECT_FALSE(std::ranges::contains(traced.states, Msir::kReduction));
        // With scarce memory it may already have been evicted, to make room for a fold.
        if (random.scarce) continue;
        EXPECT_NE(traced.states[Number(*task.place)], Msir::kInvalid);
        EXPECT_TRUE(operand.access == Access::kRead ||
                    traced.states[Number(*task.place)] == Msir::kModified);
      }
    }
  });
}

TEST(RandomPlans, PutEachRunInOneSegmentThatNoJumpEntersOrLeavesHalfWay) {
  ForEachPlannedSketch([](RandomSketch& random) {
    const Plan& plan = random.sketch.planned.plan;
    for (uint32_t at = 0; at < plan.program.size(); ++at) {
      const auto holds = [&](const Segment& segment) {
        return segment.begin <= at && at < segment.end;
      };
      std::visit(
          [&](const auto& instruction) {
            if constexpr (requires { instruction.block; }) {
              EXPECT_EQ(std::ranges::count_if(plan.segments, holds), 1);
            } else if constexpr (requires { instruction.target; }) {
              for (const Segment& segment : plan.segments) {
                const bool inside =
                    segment.begin < instruction.target && instruction.target < segment.end;
                EXPECT_TRUE(holds(segment) ? inside || instruction.target == segment.end : !inside);
              }
            }
          },
          plan.program[at]);
    }
  });
}

TEST(RandomPlans, LoopInOneLaunchOnlyWithFewBlocksOfOneKernelGroupThatEndTogether) {
  ForEachPlannedSketch([](RandomSketch& random) {
    for (const Block& block : random.sketch.planned.plan.blocks) {
      for (const Step& step : block.steps) {
        const auto* chain = std::get_if<LaunchStep>(&step.action);
        if (chain == nullptr || chain->stages == 0) continue;
        const ChainTable table(*chain, chain->arguments.bytes);
        EXPECT_EQ(chain->shape.grid.x, table.width());
        EXPECT_TRUE(chain->stages == 1 || chain->shape.grid.Volume() <= Sketch::kMaxLoopingBlocks);
        for (uint32_t row = 0; row < chain->rows; ++row) {
          const ChainHeader header = table.header(row);
          if (header.blocks == 0) continue;
          EXPECT_LE(header.blocks, chain->shape.grid.y);
          EXPECT_GE(header.kernel, Sketch::kChainable);
          EXPECT_EQ(header.kernel == Sketch::kOfAnotherKernelGroup,
                    chain->kernel == Sketch::kOfAnotherKernelGroup);
          EXPECT_TRUE(chain->stages == 1 || header.kernel != Sketch::kSynchronising);
        }
      }
    }
  });
}

TEST(RandomPlans, HaveEveryPassActOftenAndOnlyIfItIsOn) {
  std::map<std::string, int> seen;
  constexpr std::string_view kDeeds[] = {
      "independent launches into", "independent copies and fills", "stages of dependent launches",
      "overlap the next",          "of a group's kernels",         "nobody reads",
      "edges that others imply"};
  ForEachPlannedSketch([&](RandomSketch& random) {
    for (const auto& [pass, text] : random.sketch.planned.notes) {
      EXPECT_THAT(random.sketch.shape.disabled_passes, testing::Not(testing::Contains(pass)));
      for (const std::string_view deed : kDeeds) seen[std::string(deed)] += text.contains(deed);
    }
  });
  for (const std::string_view deed : kDeeds)
    EXPECT_GT(seen[std::string(deed)], kSeeds / 50) << deed;
}

TEST(RandomPlans, HaveNotesWhoseWordsAgreeWithTheirNumbers) {
  int singulars = 0;
  ForEachPlannedSketch([&](RandomSketch& random) {
    for (const auto& [pass, text] : random.sketch.planned.notes) {
      EXPECT_THAT(text, testing::Not(testing::ContainsRegex(
                            " 1 (launches|edges|copies)| [2-9] (launch|edge|copy)[ ,:]|\\|")));
      singulars += text.contains(" 1 launch");
    }
  });
  EXPECT_GT(singulars, 0);
}

// The checks above can fail.
TEST(RandomPlans, AreCaughtWhenAChainRunsTwoStagesAsOne) {
  Sketch sketch(/*devices=*/1);
  const VariableId x = sketch.HostData("x");
  sketch.Task("first").Code(Sketch::kChainable).Updates(x);
  sketch.Task("second").Code(Sketch::kRelative).Updates(x);
  sketch.Plan();
  std::mt19937 random(1);
  const auto always_right = [&] {
    return std::ranges::all_of(std::vector<int>(20),
                               [&](int) { return GivesTheSequentialResult(sketch, random); });
  };
  ASSERT_TRUE(always_right());
  auto& chain = std::get<LaunchStep>(sketch.planned.plan.blocks.at(0).steps.at(0).action);
  ASSERT_EQ(chain.stages, 2);

  chain.stages = 1;

  EXPECT_FALSE(always_right());
  EXPECT_TRUE(RunConcurrently(sketch.planned.plan, "first", "second"));
}

TEST(RandomPlans, AreCaughtWithoutAnEdgeOrACopy) {
  Sketch sketch(/*devices=*/2);
  const VariableId x = sketch.Temporary("x");
  const VariableId y = sketch.Temporary("y");
  sketch.Task("produce").On(Device(0)).Writes(x);
  sketch.Task("consume").On(Device(1)).Reads(x).Writes(y);
  sketch.shape.outputs = {y};
  const Plan intact = sketch.Plan();
  std::mt19937 random(1);
  const auto always_right = [&] {
    return std::ranges::all_of(std::vector<int>(20),
                               [&](int) { return GivesTheSequentialResult(sketch, random); });
  };
  ASSERT_TRUE(always_right());
  Step& copy = sketch.planned.plan.blocks[BlockId{0}].steps[StepId{1}];
  ASSERT_TRUE(std::holds_alternative<CopyStep>(copy.action));

  copy.after.clear();
  EXPECT_GT(CountUnorderedConflicts(sketch.planned.plan), 0);
  EXPECT_FALSE(always_right());

  copy = {JoinStep{}, Device(1), intact.blocks[BlockId{0}].steps[StepId{1}].after};
  EXPECT_FALSE(always_right());
}

}  // namespace
}  // namespace weft
