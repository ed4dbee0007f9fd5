// What a kernel does with the memory that its arguments point at, as read from its PTX. It holds
// for any launch; core/footprint works it out for one.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft {

// An integer or a predicate that a thread computes. `a`, `b` and `c` are other expressions of the
// same summary. Arithmetic wraps around at `bits`, which is 1 for a predicate.
struct Expression {
  enum class Op : uint8_t {
    kUnknown,  // Such as what is loaded from memory.
    kConstant,
    kArgument,  // The one at byte `number` of the arguments.
    // For these, `number` is a dimension. A for_each has only kThread, which stands for its
    // indices.
    kThread,
    kBlock,
    kBlockExtent,
    kGridExtent,
    // How many passes of a loop have ended. The loop goes on only while `a` holds, and if `number`
    // is 1, nothing else ends it.
    kPass,
    kAfter,  // What `a` is in the pass in which `b` ends its loop.
    kCopy,
    kExtend,  // Of `a`, which has `number` bits.
    kAdd,
    kSubtract,
    kMultiply,
    kMultiplyAndShift,  // The whole product, without its low `number` bits.
    kShiftLeft,
    kShiftRight,
    kDivide,
    kRemainder,
    kAnd,
    kOr,
    kXor,
    kNot,
    kLess,  // These two compare operands of `number` bits.
    kEqual,
    kSelect,  // a ? b : c
    kEither,  // Two paths meet, and the thread came by `a` or by `b`.
    kPhi,     // `b` if it came by the first path of the kEither `a`, and otherwise `c`.
  };

  // Every summary starts with these two.
  static constexpr uint32_t kAnything = 0;
  static constexpr uint32_t kTrue = 1;

  Op op = Op::kUnknown;
  uint8_t bits = 64;
  bool is_signed = false;
  uint32_t a = 0;
  uint32_t b = 0;
  uint32_t c = 0;
  int64_t number = 0;

  auto operator<=>(const Expression&) const = default;
};

// One instruction's use of global memory.
struct MemoryUse {
  enum class Kind : uint8_t {
    kLoad,
    kStore,
    kAtomic,
    kEscape,  // The pointer goes where it can't be followed, such as to a function or to memory.
    kIndex,   // A for_each gives an index to an array. `address` is the index.
  };

  Kind kind = Kind::kLoad;
  std::vector<uint32_t> sources;      // The words of the arguments that its address may come from.
  uint32_t path = Expression::kTrue;  // A thread makes the use if and only if this holds.
  uint32_t address = Expression::kAnything;
  uint32_t bytes = 0;

  // The rest is known only in a for_each.
  // Set if the use is of the element at the body's own index: where in that element.
  std::optional<uint32_t> own_offset;
  bool is_update = false;        // It is the load or the store of something like `x(k) += 1`.
  std::vector<uint32_t> inputs;  // The integers and addresses that a stored value comes from.
  // For kIndex:
  uint32_t dimension = 0;
  uint32_t extent = Expression::kAnything;
  std::optional<Kind> leads_to;  // The access that surely follows.
};

// What a pass must know to run a kernel's threads in another launch than their own.
struct Threads {
  bool can_be_lifted = false;  // See server/compiler/lift/lift.h.
  // None waits for another or shares memory with its block, so they can be dealt into any blocks.
  bool are_independent = false;
  bool end_together = false;       // So a block can go on to other code, behind a barrier.
  bool only_use_operands = false;  // One that touches none has no effect, such as printing.
  bool read_grid = false;
  bool loop = false;
  uint32_t instructions = 0;
  uint32_t shared_bytes = 0;  // Static.
  uint32_t most_of_a_block = 0;
  std::array<uint32_t, 3> required_block{};  // Zeros if any will do.
};

struct Summary {
  bool is_opaque = true;  // Then the kernel may do anything.
  std::vector<Expression> expressions;
  std::vector<MemoryUse> uses;  // Those with the same path run in this order.
  bool may_store_through_escapes = false;
  bool uses_variables = false;        // Of its module.
  bool may_change_variables = false;  // One of those isn't __constant__.
  // Why a for_each isn't simple, as in "has a loop"; see Kernel::simple. Empty if it is.
  std::string objection;
  Threads threads;
};

}  // namespace weft
