// Lifts a kernel's PTX to a function of CUDA C++, so that the optimiser can work on it again with
// all that a plan knows of its launches.
//
// Integers, jumps and accesses to operands become C++. Floats keep their operations and roundings,
// and so their bits. Any other instruction stays as it is, in an asm. The function is:
//
//   template <typename... Accessors>
//   void NAME(const Place* places, const Word* words, const Accessors&...);
//
// It takes a place for each of its threads, and an accessor for each pointer among the words.
// prelude/specialised/lifted.h defines these terms.
#pragma once

#include "absl/status/statusor.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

// Fails, and says why, if the kernel could tell that it has been lifted. Whether it fails doesn't
// depend on which words are pointers. It is for the caller to see that none of those escapes, and
// that no other word is used as one.
absl::StatusOr<Lifted> Lift(const Closure& kernel, const LiftRequest& request);

}  // namespace weft::ptx
