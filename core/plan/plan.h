// A plan: blocks of steps on concrete instances, and a small program that says which block runs
// when.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/graph/call.h"
#include "core/graph/error.h"
#include "core/graph/graph.h"
#include "core/graph/ids.h"
#include "core/graph/kernel.h"
#include "core/graph/place.h"
#include "core/plan/arguments.h"

namespace weft {

enum class RegionId : uint32_t {};
enum class BufferId : uint32_t {};
enum class StepId : uint32_t {};  // Within one block.
enum class BlockId : uint32_t {};
enum class LabelId : uint32_t {};
enum class LateId : uint32_t {};  // In Plan::late_values, whose first list is empty.

// Regions and buffers start at multiples of this.
constexpr uint64_t kBufferAlignment = 256;

// Memory whose address each job supplies: an instance of stored data, the scratch memory at a
// place, or the job's inputs and outputs. One of 0 bytes has no address.
struct Region {
  Place place = Place::kHost;
  uint64_t bytes = 0;
};

// An instance or a partial. Buffers may overlap if the steps that use them are ordered.
struct Buffer {
  RegionId region{};
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::string name;
};

struct Address {
  BufferId buffer{};
  uint64_t offset = 0;
};

// A word that must not be 0, or its copy or fill is skipped. It is small, since it sets the size of
// every step.
struct GuardWord {
  static GuardWord At(Address word) { return {word.buffer, static_cast<uint32_t>(word.offset)}; }
  std::optional<Address> address() const {
    return offset == UINT32_MAX ? std::nullopt : std::optional(Address{buffer, offset});
  }

  BufferId buffer{};
  uint32_t offset = UINT32_MAX;  // That stands for no guard.
};

// A number in a step that the worker works out before each Run of the step's block.
struct LateValue {
  enum class Field : uint8_t {
    kWord,  // The 8 bytes at `index` of a launch's arguments.
    kGrid,
    kExtent,  // A call's m, n or k.
    // These three are of a call's operand `index`.
    kOffset,
    kShape,
    kStride,
  };

  Field field = Field::kWord;
  uint32_t index = 0;
  uint32_t dimension = 0;
  FormulaId formula{};
};

struct LaunchStep {
  enum class Purpose : uint8_t { kTask, kInitialise, kFold, kCopy };
  // The kernels of core/plan/specialised_kernel.h are numbered after the graph's.
  enum class Code : uint8_t { kOfTheGraph, kSpecialised, kSpecialisedToOverlap };

  bool is_specialised() const { return code != Code::kOfTheGraph; }

  KernelId kernel{};
  Purpose purpose = Purpose::kTask;
  LaunchShape shape;
  // With rows, this launches the batched entry: the arguments are the table, and the shape's grid
  // is that entry's. See core/graph/kernel.h.
  uint32_t rows = 0;
  Arguments arguments;
  // With stages, it launches the chained entry of the kernel's group instead, which runs the rows
  // in that many stages. See core/plan/chain_table.h.
  uint16_t stages = 0;
  bool is_guarded = false;  // Its rows are; see kGuardedRows.
  Code code = Code::kOfTheGraph;
  LateId late{};
};

// Rows of `width` contiguous bytes, in three more dimensions, the outermost first.
struct Rows {
  uint64_t width = 0;
  std::array<uint64_t, 3> counts = {1, 1, 1};

  uint64_t Count() const { return counts[0] * counts[1] * counts[2]; }
};
using Strides = std::array<uint64_t, 3>;  // In bytes.

// The two sides never overlap. With more than one row, each is at the step's place or in the job's
// inputs and outputs.
struct CopyStep {
  enum class Purpose : uint8_t { kTask, kCoherence, kOutput };

  Purpose purpose = Purpose::kTask;
  Address from;
  Address to;
  Rows rows;
  Strides from_strides = {};
  Strides to_strides = {};
  GuardWord guard = {};  // Only in a MovesStep.
};

struct FillStep {
  Address to;
  Rows rows;
  Strides strides = {};
  Arguments value;       // One element, of any size; it may be a parameter.
  GuardWord guard = {};  // As a copy's.
};

// Small copies and fills that need no order among themselves. No fill's value has a patch.
struct MovesStep {
  std::vector<CopyStep> copies;
  std::vector<FillStep> fills;
};

// Copies a whole buffer into the variable that GlobalKernel::symbols[symbol] names.
struct SymbolStep {
  KernelId kernel{};
  uint32_t symbol = 0;
  BufferId from{};
};

struct CallOperand {
  std::optional<BufferId> buffer;  // None if it is empty.
  bool written = false;
  int64_t offset = 0;  // Of its first element, in bytes.
  Extents shape;
  Extents strides;  // In elements.
};

struct CallStep {
  CallSpec spec;
  std::vector<CallOperand> operands;
  // The factors are either all constants, of one element each, or all in buffers at the step's
  // place.
  std::vector<std::string> constant_factors;
  std::vector<BufferId> factor_buffers;
  // The number of independent calls with this spec and these factors. Their operands are
  // concatenated.
  uint32_t count = 1;
  LateId late{};
};

struct CaptureStep {
  KernelId function{};
  Arguments arguments;
  std::vector<CaptureArgument> signature;
};

// Fails the job with `failure` unless its test holds.
struct VerifyStep {
  enum class Test : uint8_t {
    kEqual,    // The bytes at a and b are the same.
    kIntact,   // Each byte at a is kFirstPoison.
    kWritten,  // No element is all kFirstPoison at a and also all kSecondPoison at b.
  };
  static constexpr uint8_t kFirstPoison = 0xA5;
  static constexpr uint8_t kSecondPoison = 0x5A;

  Test test = Test::kEqual;
  Address a;
  Address b;
  uint64_t bytes = 0;
  uint32_t element_bytes = 1;
  LabelId failure{};
};

// Does nothing: it stands for the steps that it comes after.
struct JoinStep {};

// Lists of the usual length need no heap allocation.
using StepIds = absl::InlinedVector<StepId, 6>;
using LabelIds = absl::InlinedVector<LabelId, 4>;

struct Step {
  std::variant<LaunchStep, CopyStep, FillStep, SymbolStep, CallStep, CaptureStep, VerifyStep,
               JoinStep, MovesStep>
      action;
  Place place = Place::kHost;  // For a copy between the host and a device, the device.
  StepIds after;               // Earlier steps, ascending.
  LabelIds tasks;              // The tasks whose work it does, or on whose behalf it runs.
};

// Steps that may run in any order that their edges allow. A block starts when all earlier work is
// done.
struct Block {
  IdVector<StepId, Step> steps;
  uint64_t bytes_copied = 0;  // By coherence, each time that it runs.
};

// Text for errors: a task, as Graph::TaskLabel gives it, or a whole problem.
struct Label {
  std::string text;
  ErrorDetails details;
};

// The program runs from instruction 0 until it falls off the end. Its whole position is the next
// instruction and a counter for each depth of loop, so it can pause between any two.
namespace instruction {

struct Run {
  BlockId block{};
};
struct ResetCounter {
  uint32_t counter = 0;
};
// Jumps if the counter has reached the count. A parameter is read as an i64.
struct JumpIfCounted {
  uint32_t counter = 0;
  LoopCount count;
  uint32_t target = 0;
};
// Jumps if the buffer, a little-endian number of 1 to 8 bytes, has no bit of the mask set.
struct JumpIfClear {
  BufferId flag{};
  uint64_t mask = 0;
  uint32_t target = 0;
};
// Sets a counter, beyond those of the open loops, to the integer in the buffer.
struct Load {
  BufferId value{};
  bool is_signed = false;
  uint32_t counter = 0;
};
// Fails the job, in the task's name, if the formula does.
struct Evaluate {
  FormulaId formula{};
  LabelId task{};
};
struct Jump {
  uint32_t target = 0;
};
// Adds one to the counter and jumps back. A loop gives way here when it is asked to.
struct NextPass {
  uint32_t counter = 0;
  uint32_t target = 0;
};
struct Fail {
  LabelId problem{};
};
// Sends the buffer's bytes to the client.
struct Emit {
  TaskId task{};
  std::optional<BufferId> value;  // None if it is empty.
};
// Waits while weftd copies the stored data that PlannedJob::saves lists at this index.
struct Save {
  uint32_t index = 0;
};
struct Signal {
  std::string event;
};
struct Await {
  std::string event;
};
// Ends a phase: what has run so far stands, whatever happens later. It is never inside a loop or
// a branch, and the program's last instruction is one.
struct Commit {};

}  // namespace instruction

using Instruction =
    std::variant<instruction::Run, instruction::ResetCounter, instruction::JumpIfCounted,
                 instruction::JumpIfClear, instruction::Jump, instruction::NextPass,
                 instruction::Fail, instruction::Emit, instruction::Save, instruction::Signal,
                 instruction::Await, instruction::Commit, instruction::Load, instruction::Evaluate>;

// Instructions [begin, end), which become one CUDA graph. Every Run is in exactly one segment. The
// worker itself follows the instructions between segments.
struct Segment {
  uint32_t begin = 0;
  uint32_t end = 0;
  // Without a driver, the segment is one Run. With one, it has whole loops and branches, which that
  // device can follow alone: its steps, flags and emitted values are all there (but for copies from
  // and to the host), it has no Save, Signal, Await, Commit, Load, Evaluate or step that runs
  // alone, no kLoopValue or formula needs the index of one of its own loops, its emits are of at
  // most kMaxDeviceEmitBytes, and no jump leaves it other than to `end`.
  std::optional<Place> driver;
};

// A place in the graph where a job can be suspended, and from which another plan can go on.
struct ResumePoint {
  TaskId task{};  // The next to run.
  // How many loops are under way: those around the task, and the task itself if it is a loop that
  // is between two passes. Their counters complete the job's position.
  uint32_t loops = 0;

  bool operator==(const ResumePoint&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const ResumePoint& point) {
    return H::combine(std::move(hash), point.task, point.loops);
  }
};

// An instruction in front of which a job can be suspended.
struct Stop {
  uint32_t instruction = 0;
  ResumePoint point;
  bool after_pass = false;  // It is the head of a loop, and counts only once a pass has run.
  // The rest of the job may read a module's variables that it has set, which only the worker has.
  bool needs_variables = false;
  uint32_t passes_of_a_count = 1;  // The body of the loop at whose head it is has so many passes.
};

// Every CUDA graph holds GPU memory. So of the Runs that no device drives, only this many get a
// graph of their own. The rest are built as they come, like slices.
constexpr uint32_t kMaxUndrivenGraphs = 256;

constexpr uint64_t kMaxDeviceEmitBytes = 256 << 10;

struct Plan {
  IdVector<RegionId, Region> regions;
  IdVector<BufferId, Buffer> buffers;
  IdVector<BlockId, Block> blocks;
  IdVector<LabelId, Label> labels;
  std::vector<Instruction> program;
  std::vector<Segment> segments;
  std::vector<Stop> stops;  // In the order of their instructions.
  bool device_launch = false;
  Formulas formulas;
  IdVector<LateId, std::vector<LateValue>> late_values = {std::vector<LateValue>()};

  // Null if there is none at the instruction.
  const Stop* StopAt(uint32_t instruction) const;
  Place PlaceOf(BufferId buffer) const { return regions[buffers[buffer].region].place; }
};

std::string ToText(const Plan& plan);

}  // namespace weft
