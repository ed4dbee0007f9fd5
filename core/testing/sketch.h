// Builds small graphs in a few lines, and asks their plans questions.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/plan/planner.h"

namespace weft {

class Sketch {
 public:
  // A for_each whose arguments are its task's number, and then its operands.
  class TaskBuilder {
   public:
    TaskBuilder(Sketch& sketch, TaskId id) : sketch_(sketch), id_(id) {}

    TaskBuilder& On(Place place);
    TaskBuilder& After(TaskId earlier);
    TaskBuilder& Over(int64_t count);
    TaskBuilder& Code(KernelId kernel);
    TaskBuilder& Reads(VariableId data) { return Uses({{data}, Access::kRead}); }
    TaskBuilder& Writes(VariableId data) { return Uses({{data}, Access::kWrite}); }
    TaskBuilder& Updates(VariableId data) { return Uses({{data}, Access::kUpdate}); }
    TaskBuilder& Reduces(VariableId data, ReductionId op = kSum, bool reset = false) {
      return Uses({.data = {data}, .access = Access::kReduce, .reset = reset, .reduction = op});
    }
    TaskBuilder& Uses(Operand operand);

    TaskId id() const { return id_; }

   private:
    Sketch& sketch_;
    TaskId id_;
  };

  static constexpr KernelId kBatchable{0};
  static constexpr KernelId kUnbatchable{1};
  // These three kernels are in one group, and only the first has a batched entry.
  static constexpr KernelId kChainable{4};
  static constexpr KernelId kRelative{5};
  static constexpr KernelId kSynchronising{6};  // It may not loop.
  static constexpr KernelId kOfAnotherKernelGroup{7};
  static constexpr uint32_t kMaxLoopingBlocks = 8;
  static constexpr ReductionId kSum{0};
  static constexpr ReductionId kMax{1};

  explicit Sketch(int devices, uint64_t device_bytes = uint64_t{1} << 40);

  // Each is an array of i64s.
  VariableId StoredData(std::string name, PieceState state, int64_t count = 128);
  VariableId HostData(std::string name, int64_t count = 128);
  VariableId Temporary(std::string name, int64_t count = 128);
  VariableId Filled(std::string name, int64_t value, int64_t count = 128);
  VariableId Token(std::string name) { return Filled(std::move(name), 0, 0); }

  TaskBuilder Task(std::string name);
  TaskBuilder Copy(VariableId from, VariableId to);
  TaskBuilder Emit(VariableId data);
  void Await(std::string event);
  void Repeat(int64_t count, const std::function<void()>& body);
  void While(VariableId flag, int64_t limit, const std::function<void()>& body);
  void If(VariableId flag, const std::function<void()>& then_body,
          const std::function<void()>& else_body);

  absl::StatusOr<PlannedJob> TryPlan();
  // The pieces of the last plan, at the stop that has this instruction.
  std::vector<PieceAtStop> AtStop(uint32_t instruction) const;
  // The job's plan, which must not be refused.
  weft::Plan Plan();
  // The copies in front of that plan: "x: host -> device:1".
  std::vector<std::string> Fetches() const;
  // The states of stored data after the fetches and the plan: "host:S device:0:I device:1:S".
  std::string States(VariableId data) const;

  Graph graph;
  JobShape shape;
  IdVector<PieceId, PieceState> entry;
  PlannedJob planned;

 private:
  TaskId Add(decltype(weft::Task::work) work, std::string name = "");
  std::vector<TaskId> Nested(const std::function<void()>& body);
  Slice Whole(VariableId data) const;

  IdVector<KernelId, KernelFacts> facts_;
  std::vector<uint64_t> budgets_;
  std::vector<TaskId>* open_ = &graph.body;
};

// The copies between places within a plan, other than of outputs: "x: device:0 -> device:1".
std::vector<std::string> Copies(const Plan& plan);
// Whether the launches of the two named tasks are in one block, with no path between them, nor in
// different stages of a chain.
bool RunConcurrently(const Plan& plan, const std::string& first, const std::string& second);
// For each step, the earlier ones from which a path leads to it.
std::vector<std::vector<bool>> Reachability(const Block& block);

}  // namespace weft
