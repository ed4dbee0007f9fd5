// The code that a graph needs compiled, and how the planner passes arguments to it.
//
// A launch's arguments are one string of bytes. Each top-level argument starts at the next multiple
// of 8, and the whole is padded to one.
//
// A kernel has up to two entry points. The *plain* one takes those arguments. The *batched* one
// runs many launches as one: it takes (const char* table, unsigned row_bytes), and each row of the
// table is a RowHeader and then one launch's arguments. Its grid is (rows, the most blocks of any
// row, 1), and a block beyond its row's own grid returns at once. If row_bytes has kGuardedRows,
// each row ends with the address of a word, and does nothing if that word is 0.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/graph/error.h"
#include "core/graph/formula.h"
#include "core/graph/ids.h"
#include "core/graph/layout.h"

namespace weft {

struct Dim3 {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;

  uint64_t Volume() const { return uint64_t{x} * y * z; }
  bool operator==(const Dim3&) const = default;
};

struct RowHeader {
  Dim3 grid;
  uint32_t blocks = 0;  // grid.Volume()
};

constexpr uint32_t kArgumentAlignment = 8;
constexpr uint32_t kGuardedRows = 1;

// The block of every for_each and fold.
constexpr uint32_t kGeneratedBlockThreads = 256;

struct Module {
  enum class Kind : uint8_t { kSource, kNvccSource, kPtx, kCubin, kLibrary };
  struct Header {
    std::string name;  // As an #include spells it.
    std::string text;
    std::string file;  // For errors.
  };

  Kind kind = Kind::kSource;
  std::string content;
  Location location;
  std::vector<Header> headers;
  std::vector<std::pair<std::string, std::string>> defines;
  std::vector<std::string> flags;
  bool is_unchecked = false;  // Its code counts as opaque.
};

// An operator on single elements.
struct Operator {
  std::string name;  // With no expressions: sum, product, min, max, and, or or xor.
  std::string identity;
  std::string combine;  // Of `a`, the earlier value, and `b`.
  bool commutative = true;
  Location location;
  // The data has 16-bit floats and its partials have f32, so that a task's result is rounded once.
  bool has_wide_partials = false;
};

// A name that a for_each body can use.
struct BodyName {
  enum class Kind : uint8_t {
    kRead,       // Passed as a pointer and `rank` i64 extents. With rank 0 it is a plain variable.
    kWrite,      // The same, and not const.
    kReduce,     // The same, pointing at the task's partial; see ForEachKernel.
    kValue,      // Passed by value.
    kLoopIndex,  // A pointer to an i64 and an i64: the index is the first, or if that's null the
                 // second.
  };

  // Which of an array's elements the body may touch.
  enum class Reach : uint8_t {
    kAnywhere,
    kOwnElement,  // Only the one at the body's own index.
    kAssigned,    // The same, and it always assigns that before any other use.
  };

  std::string name;  // A bundle's members follow each other, named "S.row_start".
  Kind kind = Kind::kRead;
  ElementType type;
  uint32_t rank = 0;
  Operator op;                     // For kReduce.
  Reach reach = Reach::kAnywhere;  // Known only in a simple kernel.
  // Its task declares no access, so it is never const. It is kWrite until the body has been read.
  bool is_inferred = false;
  bool is_strided = false;  // Its extents are followed by as many strides, in elements.
  // For kReduce: a bit for each of the body's indices that the bins don't depend on. It only guides
  // the order of the indices.
  uint8_t reduced_axes = 0;
};

// Arguments: an i64 begin and an i64 extent for each dimension, then the names in order. Only the
// first extent may be 0. The grid is (any number of blocks, 1, 1); on the CPU too the order of a
// reduction depends on nothing but the range and that number.
//
// The partial of a scalar has one element for each block, all of which the kernel writes, and which
// combine in their order. The partial of an array arrives set to the identity. When an array has an
// operator that isn't commutative there is one block, and the indices run in order.
struct ForEachKernel {
  std::string body;
  uint32_t rank = 0;
  std::vector<BodyName> names;
};

// Combines partials into a value, element by element and in order:
//   target = ((keep ? target : identity) op first) op second ...
// except that without `keep` the first partial, if any, stands in for (identity op first).
// Only the batched entry exists. Arguments, all of 8 bytes: target, element count, keep, the number
// of partials, and for each a pointer and its number of parts. That is 1 unless the count is 1; the
// parts of one partial are first combined by an order-keeping tree that is the same on every back
// end. The grid is (any number of blocks, 1, 1), and is 1 when the count is.
struct FoldKernel {
  // In place of `keep`: the target is a wide partial, to be set to the identity.
  static constexpr uint64_t kInitialiseWidePartial = 2;

  ElementType type;
  Operator op;
};

// Several simple kernels as one. Its arguments and grid are a for_each's, with each *slot* passed
// once, where it is first named; core/graph/fusion.h has the rest of the layout.
struct FusedKernel {
  struct Member {
    ForEachKernel code;
    Location location;
    std::vector<uint32_t> slots;  // One for each name, numbered in order of first mention.
  };

  // Of one rank above 0. At each index they run in order; names for the same data share a slot.
  std::vector<Member> loops;
  // Of rank 0. One thread runs them in order, after folding the loops' scalar partials.
  std::vector<Member> tail;
};

// What a task passes for one parameter of a __global__ function.
struct ArgumentType {
  enum class Kind : uint8_t {
    kReadPointer,
    kWritePointer,
    kNull,
    kValue,
    kStruct,
    // The rest take the type of the kernel's parameter, and BindArguments makes each one of the
    // above.
    kData,
    kScalarData,
    kNumber,    // It has 8 bytes, of an i64, a u64 or an f64.
    kConstant,  // The same, but it keeps `type` where the kernel's can't be known.
    kVariable,  // A parameter of the graph, a loop's index, or a formula.
  };

  Kind kind = Kind::kValue;
  ElementType type;    // Of the value, or of what is pointed at.
  uint32_t bytes = 0;  // Of the argument itself; a struct's includes its natural tail padding.
  bool drops_fraction = false;  // It has a division of integers, which no float should be given.
};

struct SymbolUse {
  std::string name;
  uint64_t bytes = 0;  // To be copied into it; the variable must be at least so large.
};

// A value that a kernel's entry converts to the type of its parameter, in place of its task.
struct Conversion {
  uint32_t argument = 0;
  DType from = DType::kI64;
  DType to = DType::kI64;
  bool is_loaded = false;  // The task passes its address.

  // Whether a value may not fit. The ranges of parameters and of loops are tested beforehand.
  bool MayFail() const { return is_loaded && !Holds(to, from); }
};

// What a formula may be, to fit the kernel's parameter.
struct ArgumentRange {
  uint32_t argument = 0;
  uint32_t at = 0;
  DType dtype = DType::kI64;
  Bounds bounds;
};

// A __global__ function of one of the graph's modules.
struct GlobalKernel {
  std::string name;
  std::vector<ArgumentType> arguments;
  std::vector<SymbolUse> symbols;
  // BindArguments sets these.
  std::vector<Conversion> conversions;
  std::vector<uint32_t> const_pointers;  // Where they are among the arguments.
  std::vector<ArgumentRange> ranges;
};

// A host function of one of the graph's library modules.
struct CaptureFunction {
  std::string name;
};

// An argument of a kernel that points at an operand.
struct Pointer {
  // Whether two indices of a for_each may update one element. Such updates are made atomic.
  enum class Sharing : uint8_t { kNone, kPossible, kCertain };

  uint32_t at = 0;          // Among the arguments.
  bool is_checked = false;  // Some task may go outside its operand, so the entry tests each access.
  Sharing sharing = Sharing::kNone;
  bool has_offset = false;  // Some task points it into its operand, and not at the start.
};

struct Kernel {
  std::variant<ForEachKernel, FoldKernel, GlobalKernel, CaptureFunction, FusedKernel> code;
  Location location;      // Of its first task; for a for_each, of the body's first line.
  std::string task;       // That task's name, if it has one.
  uint32_t scope = 0;     // Which of Graph::scopes it can see.
  bool on_host = false;   // Whether it may run at the host.
  bool on_device = true;  // Whether it may run on a device.
  bool repeated = false;  // Several tasks use it, so a batched entry is worth compiling.
  // It is straight-line code that is proved to do nothing but compute with its operands. Such code
  // is compiled with no contraction of floats, so it gives the same bits fused as alone.
  bool simple = false;
  std::vector<Pointer> pointers;  // In order. An opaque kernel lists none.
  // The same code with no checked pointer, for runs whose parameters prove its indices.
  std::optional<KernelId> unchecked;

  // Whether its entry takes the further arguments of core/graph/checks.h.
  bool HasChecks() const;
};

// What the compiler found out about a kernel.
struct KernelFacts {
  // The largest block with which the batched entry can run; 0 when there is no such entry.
  uint32_t max_batched_threads = 0;
  // Set if it can see a module's __device__ or __constant__ variables. Kernels that share any have
  // the same number.
  uint32_t variable_group = 0;
  // The kernels of a group share one chained entry, which can run any of them; see
  // core/plan/chain_table.h. 0 means that the kernel is in no group.
  uint32_t kernel_group = 0;
  uint32_t chain_member = 0;         // Its number in the kernel group.
  uint32_t max_chained_threads = 0;  // The largest block with which that entry can run it.
  // Whether a block can go on to another stage after this kernel. It can't if some threads may exit
  // early while others still synchronise, since the barrier relies on those threads being gone.
  bool may_loop = false;
  // The most blocks that are sure to run at the same time and can wait for each other.
  uint32_t max_looping_blocks = 0;
  // About the most that one thread moves to or from memory; 0 if there is no telling.
  uint32_t bytes_of_a_thread = 0;
};

}  // namespace weft
