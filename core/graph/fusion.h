// What the compiler and the planner must agree on about simple and fused kernels.
//
// A FusedKernel's arguments are, if it has loops:
//   - their range, and then each slot, as a for_each has them. An array that is held in registers
//     may be null, and is then neither loaded nor stored;
//   - a pointer to 32-bit counters, and the number of the one that is this launch's own. It is 0
//     before and after, and tells the last block to finish that it is. That block then folds and
//     runs the tail. With a null pointer the first block does, and waits for no other;
//   - for each slot that reduces into a scalar, where to fold its partial, or null to leave that to
//     a later step, and whether to keep the value that is there;
// and last the arguments of each member of its tail.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/graph/kernel.h"

namespace weft {

// On a GPU, a block of a simple kernel processes up to this many indices at a time.
constexpr uint32_t kTileIndices = 4 * kGeneratedBlockThreads;

// The size of each in a launch's arguments, in words of kArgumentAlignment bytes.
uint32_t WordsOf(const BodyName& name);
uint32_t WordsOf(const ForEachKernel& kernel);
uint32_t WordsOf(const FusedKernel& kernel);

inline bool ReducesScalar(const BodyName& name) {
  return name.kind == BodyName::Kind::kReduce && name.rank == 0;
}
inline bool ReducesArray(const BodyName& name) {
  return name.kind == BodyName::Kind::kReduce && name.rank > 0;
}

// One piece of data, or one value, that the loops of a kernel name.
struct Slot {
  const BodyName* name = nullptr;  // In the first loop that has it.
  uint32_t word = 0;               // Where it starts in the arguments.
  bool in_registers = false;       // An array of which each loop touches only its own element.
  bool loaded = false;             // What the array held before may be used.
  bool written = false;
  uint32_t last_writer = 0;
};

// The slots point into `loops`, which must outlive them.
std::vector<Slot> SlotsOf(std::span<const FusedKernel::Member> loops);

// How many neighbouring indices of a tile each thread has: 1, 2 or 4. The shape of a reduction's
// tree depends on this width, so reducing loops are fused only if their widths agree. The other
// loops adopt that width.
uint32_t VectorWidth(const ForEachKernel& kernel);
uint32_t VectorWidth(std::span<const FusedKernel::Member> loops);

}  // namespace weft
