// For a for_each's probe: an entry that runs the body once, and that is only ever read.
#pragma once

#define WEFT_PROBE 1
#include "server/compiler/prelude/operands.h"

namespace weft {

// The optimiser keeps all that the value, and the operator's own code, are computed from.
template <typename Op, typename T>
__device__ __forceinline__ void Keep(const T& value) {
  const T combined = Op::Combine(Op::Combine(Op::Identity(), value), value);
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &combined, sizeof(T));
  for (const unsigned word : words) asm volatile("" : : "r"(word));
}

template <typename Op, int kRank>
class ProbedReducer : public Bins<ProbedReducer<Op, kRank>, typename Op::Type, kRank> {
 public:
  using T = typename Op::Type;

  __device__ explicit ProbedReducer(const Word* words) : Bins<ProbedReducer, T, kRank>(words) {}
  __device__ void Put(Index, T value) { Keep<Op>(value); }
};

template <typename Op>
class ProbedReducer<Op, 0> {
 public:
  __device__ explicit ProbedReducer(const Word*) {}
  __device__ void combine(typename Op::Type value) { Keep<Op>(value); }
};

}  // namespace weft
