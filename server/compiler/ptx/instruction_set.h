// What Weft knows of PTX's instructions and special registers. Code with any other is *opaque*: it
// runs as it is, and no pass rewrites it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

enum class Role : uint8_t {
  kArithmetic,  // Its registers all have its type's size.
  kCompute,     // It too only computes, with operands of several types.
  kMemory,
  kReadOnlyCache,  // It reads memory through a cache that sees no writes of its own launch.
  kAsynchronous,   // What it starts may not be complete when its thread ends.
  kBarrier,
  kCollective,  // It waits for the other threads of its warp, unless those have ended.
  kBranch,
  kCall,
  kEnd,  // ret or exit.
  kTrap,
  kResources,  // It changes the size of its thread's stack, or its number of registers.
  kLaunch,     // It concerns its cluster, or other launches.
};

// Returns nothing for an instruction that Weft doesn't know.
std::optional<Role> RoleOf(const Instruction& instruction);

// Whether its results depend on its operands alone.
bool IsPure(const Instruction& instruction);
// Whether a load or a store is one by which threads talk to each other.
bool IsOrdered(const Instruction& instruction);
// False if it names another state space than the global one.
bool MayBeGlobal(const Instruction& instruction);

// A load, a store or an atomic that may be of global memory.
struct GlobalAccess {
  size_t address = 0;  // Among the operands.
  uint32_t bytes = 0;
  bool loads = false;
  bool stores = false;
};
std::optional<GlobalAccess> GlobalAccessOf(const Instruction& instruction);

// A for_each's probe, which is never assembled, has an instruction of Weft's own for each index
// that the body gives to an array:
//   weft.index.b64 result, base, index, extent, stride, dimension, is_last;
// Its result is base + index * stride, and is the base of the next dimension.
constexpr size_t kIndexOperand = 2;
constexpr size_t kExtentOperand = 3;
constexpr size_t kStrideOperand = 4;
constexpr size_t kDimensionOperand = 5;
constexpr size_t kIsLastOperand = 6;
constexpr size_t kIndexOperands = 7;
constexpr int kIndexOfReduction = 2;  // In place of 1 for is_last. No access follows.

// What a special register's value depends on.
enum class Scope : uint8_t {
  kThread,       // Or the block, the device or the time.
  kPlaceInGrid,  // %ctaid and %nctaid.
  kEntry,        // How the entry's shared memory is laid out.
  kLaunch,
};

// Takes a name with no component, such as "%tid". Returns nothing if it is no special register.
std::optional<Scope> SpecialRegisterScope(std::string_view name);

}  // namespace weft::ptx
