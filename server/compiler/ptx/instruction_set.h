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
