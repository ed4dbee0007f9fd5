// A checked graph: every id is in range, types and shapes agree, and child graphs are inlined. What
// depends on a run's bindings, such as whether data has a value, is left to the planner.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/graph/call.h"
#include "core/graph/error.h"
#include "core/graph/ids.h"
#include "core/graph/kernel.h"
#include "core/graph/layout.h"
#include "core/graph/place.h"
#include "core/graph/summary.h"
#include "core/graph/task_arguments.h"
#include "core/graph/view.h"

namespace weft {

constexpr uint32_t kMaxNesting = 32;  // Of loops and branches.

// The graph's name for an array. A token is an array with no elements that is filled.
struct Variable {
  std::string name;
  Layout layout;
  std::string fill;  // One element, its value at the start of a run; empty if it has none.
  Location location;
  bool takes_zeros = false;  // Some operand of it does.
  bool is_token = false;
  // A GlobalKernel, (T* to, const T* from, i64 count), that moves it to and from a device.
  std::optional<KernelId> copy;
};

struct Parameter {
  // A kernel takes the value as a narrower integer.
  struct Limit {
    DType dtype = DType::kI64;
    KernelId kernel{};
  };

  std::string name;
  DType dtype = DType::kI64;
  std::vector<Limit> limits;
};

struct PieceRef {
  VariableId variable{};
  uint32_t piece = 0;

  bool operator==(const PieceRef&) const = default;
};

// An operator for one element type.
struct Reduction {
  std::string name;
  bool commutative = true;
  std::optional<KernelId> fold;    // A FoldKernel. Without one, these two GlobalKernels:
  KernelId init{};                 // (T* out, i64 count)
  KernelId combine{};              // (T* earlier, const T* later, i64 count)
  bool has_wide_partials = false;  // As its fold's Operator has it.

  // The size of a partial, or of one part of it, for data of this size.
  uint64_t PartialBytes(uint64_t bytes) const { return has_wide_partials ? 2 * bytes : bytes; }
};

enum class Access : uint8_t { kRead, kWrite, kUpdate, kReduce };

struct Operand {
  // What its task said, where that isn't `access`; see core/footprint/accesses.h.
  enum class Declared : uint8_t { kAccess, kNothing, kRead, kWrite };

  Access DeclaredAccess() const {
    if (declared == Declared::kAccess) return access;
    return declared == Declared::kWrite ? Access::kWrite : Access::kRead;
  }

  PieceRef data;
  Access access = Access::kRead;  // To its view.
  bool reset = false;             // Only for kReduce.
  Declared declared = Declared::kAccess;
  bool takes_zeros : 1 = false;  // If the data has no value, the task finds zeros.
  bool is_frozen : 1 = false;
  bool is_packed : 1 = false;  // The task works on a dense copy, which goes back if it may change.
  bool is_value : 1 = false;   // It is a scalar that the task's formulas use.
  ReductionId reduction{};     // Only for kReduce.
  ViewId view{};
};

// Up to four operands need no heap allocation.
using Operands = absl::InlinedVector<Operand, 4>;

// In Graph::term_lists, whose first is empty.
enum class TermListId : uint32_t {};

struct ForEachTask {
  KernelId kernel{};
  int64_t count = 0;  // Of indices. It is a guess if the arguments have formulas for the range.
  TaskArguments arguments;
};

struct LaunchShape {
  Dim3 grid;  // A grid with no blocks does nothing.
  Dim3 block;
  uint32_t shared_bytes = 0;
  Dim3 cluster;  // 1, 1, 1 for none.
  bool cooperative = false;
};

struct KernelTask {
  KernelId kernel{};
  LaunchShape shape;
  TaskArguments arguments;
  std::vector<uint32_t> symbol_operands;  // The source of each of GlobalKernel::symbols.
  TermListId grid{};  // If it has formulas. The shape then has the most that it can be.
};

struct CaptureTask {
  KernelId function{};
  TaskArguments arguments;
  std::vector<CaptureArgument> signature;
};

// A part of a variable, in the whole array's coordinates. It may span tiles.
struct Slice {
  VariableId variable{};
  Box box;
};

// The boxes have the same extents, apart from those of 1.
struct CopyTask {
  Slice from;
  Slice to;
};

struct FillTask {
  Slice target;
  std::variant<std::string, ParameterId> value;  // One element.
};

// The task's first operands are the call's. It also does the copies and fills that no box
// describes.
struct CallTask {
  // One element of the factors' type, a parameter of that type, or the index of a scalar operand.
  using Factor = std::variant<std::string, ParameterId, uint32_t>;

  CallSpec spec;
  uint32_t array_count = 0;
  TermListId extents{};         // m, n and k, if any has a formula. The spec then has the most.
  std::vector<Factor> factors;  // alpha, then beta, as far as the call has them.
};

// Takes a variable back to how it starts a run: a child graph's own data, each time that it runs.
struct RestartTask {
  VariableId variable{};
};

// A formula has no scalar data. If it is negative there is no pass.
using LoopCount = std::variant<int64_t, ParameterId, FormulaId>;

struct RepeatTask {
  LoopCount count;
  std::vector<TaskId> body;
};

struct WhileTask {
  PieceRef flag;  // One bool, integer or real.
  int64_t limit = 0;
  bool stop_at_limit = false;
  std::vector<TaskId> body;
  ViewId flag_view{};
};

struct IfTask {
  PieceRef flag;
  std::vector<TaskId> then_body;
  std::vector<TaskId> else_body;
  ViewId flag_view{};
};

struct EmitTask {
  std::string name;
  Slice value;  // A whole variable, or a whole tile.
  // The value is the task's first operand instead, and the box only has its shape.
  bool is_view = false;
};

struct SaveTask {
  Slice value;  // A whole variable, which a run must bind to named data.
};

struct SignalTask {
  std::string event;
};

struct AwaitTask {
  std::string event;
};

// Does nothing, after Task::after. It stands for the start or the end of a child graph.
struct JoinTask {};

struct Task {
  std::variant<ForEachTask, KernelTask, CaptureTask, CopyTask, FillTask, CallTask, RestartTask,
               RepeatTask, WhileTask, IfTask, EmitTask, SaveTask, SignalTask, AwaitTask, JoinTask>
      work;
  // Of a for_each, kernel, capture or call. Tokens, and the scalars of formulas, come last.
  Operands operands;
  std::optional<Place> place;  // Its own, or that of its path or of a task around it.
  bool names_data_twice = false;
  bool is_plain = true;  // It has no view, offset or formula, and no operands that meet and change.
  std::vector<TaskId> after;  // Earlier tasks, from `after` and `path`.
  std::string name;
  uint32_t file = 0;  // In Graph::files.
  uint32_t line = 0;
};

// Tasks that follow each other in one body, and that a plan may run as one launch.
struct Fusion {
  TaskId first{};
  uint32_t count = 0;
  KernelId kernel{};  // A FusedKernel, with a member for each task.
};

// Records why a for_each task is not fused with the for_each before it.
struct FusionBarrier {
  TaskId task{};
  uint32_t reason = 0;  // In Graph::fusion_barrier_reasons.
};

struct Graph {
  IdVector<ModuleId, Module> modules;
  std::vector<std::vector<ModuleId>> scopes;  // The modules of the graph, and of each child graph.
  IdVector<KernelId, Kernel> kernels;
  IdVector<ReductionId, Reduction> reductions;
  IdVector<ParameterId, Parameter> parameters;
  IdVector<VariableId, Variable> variables;
  IdVector<TaskId, Task> tasks;  // In the order written, a loop or branch before its body.
  std::vector<TaskId> body;      // Those at the top level.
  std::vector<std::string> files = {""};
  bool device_launch = false;
  std::vector<Fusion> fusions;                 // In task order.
  std::vector<FusionBarrier> fusion_barriers;  // In task order.
  std::vector<std::string> fusion_barrier_reasons;
  ArgumentPool argument_pool;
  Formulas formulas;
  IdVector<ViewId, View> views = {View()};
  IdVector<TermListId, Terms> term_lists = {Terms()};
  // A kernel has a summary for each kind of place that it is compiled for. With none it is opaque.
  IdVector<KernelId, std::vector<Summary>> summaries;

  // For errors: `task "diffuse"`, or `the for_each task` if it has no name.
  std::string TaskLabel(TaskId id) const;
  std::string NumberedTask(TaskId id) const;  // For explanations: `task 3 "diffuse"`.
  ErrorDetails DetailsAt(TaskId id) const;
  std::string PieceName(PieceRef piece) const;            // "x" or "A.tile(0, 1)"
  std::string OperandName(const Operand& operand) const;  // "x" or "x[8:16]"

  // The first task after this one and its bodies.
  TaskId EndOf(TaskId id) const;
  // Formula::inputs, for all of a task's own formulas.
  uint64_t InputsOf(const Task& task) const;

  Extents ShapeOf(PieceRef piece) const;
  View ViewOf(const Operand& operand) const;
  // Whether the operand has all of its piece's elements, in every run.
  bool IsWhole(const Operand& operand) const;
  // False only if the two never have an element in common.
  bool MayMeet(const Operand& a, const Operand& b) const;
};

// Returns null unless the task is a for_each or a kernel. KernelOf takes only those.
const TaskArguments* ArgumentsOf(const Task& task);
KernelId KernelOf(const Task& task);

// Calls visit(variable, access) for each use that the task itself makes, a flag being read.
void ForEachUse(const Task& task, absl::FunctionRef<void(VariableId, Access)> visit);
// Visits the pieces that a task uses as its flag or through a slice, which Task::operands lacks.
void ForEachImpliedOperand(const Graph& graph, const Task& task,
                           absl::FunctionRef<void(const Operand&)> visit);

// The most passes that each loop around a task can make, the outermost first.
using LoopCounts = std::span<const LoopCount>;
// Visits every task in order, until a visit fails.
absl::Status ForEachTaskInLoops(const Graph& graph,
                                absl::FunctionRef<absl::Status(TaskId, LoopCounts)> visit);

// Visits the lists of tasks that a loop or a branch has.
void ForEachBody(const Task& task, absl::FunctionRef<void(const std::vector<TaskId>&)> visit);
inline bool IsControl(const Task& task) {
  return HoldsAny<RepeatTask, WhileTask, IfTask>(task.work);
}

std::string ToText(const Graph& graph);

}  // namespace weft
