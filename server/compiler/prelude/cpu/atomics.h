// CUDA's atomic functions on the CPU.
#pragma once

#include "server/compiler/prelude/cpu/launch.h"
#include "server/compiler/prelude/traits.h"

namespace weft::cpu {

template <unsigned kBytes>
struct Cell;
template <>
struct Cell<1> {
  using Type = unsigned char;
};
template <>
struct Cell<2> {
  using Type = unsigned short;
};
template <>
struct Cell<4> {
  using Type = unsigned;
};
template <>
struct Cell<8> {
  using Type = Word;
};

// Replaces *address by change(*address) in one step, and returns what it was.
template <typename T, typename Change>
T Update(T* address, Change change) {
  using Bits = typename Cell<sizeof(T)>::Type;
  Bits* const cell = reinterpret_cast<Bits*>(address);
  Bits seen = __atomic_load_n(cell, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(cell, &seen, BitCast<Bits, T>(change(BitCast<T>(seen))), true,
                                      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
  }
  return BitCast<T>(seen);
}

}  // namespace weft::cpu

#define WEFT_ATOMIC_AS(name, result)           \
  template <typename T>                        \
  T name(T* address, weft::Exactly<T> value) { \
    return result;                             \
  }
#define WEFT_ATOMIC(name, result)      \
  WEFT_ATOMIC_AS(name, result)         \
  WEFT_ATOMIC_AS(name##_block, result) \
  WEFT_ATOMIC_AS(name##_system, result)
#define WEFT_UPDATE(result) weft::cpu::Update(address, [&](T old) -> T { return result; })

template <typename T>
T weft_atomic_add(T* address, T value) {
  if constexpr (weft::kInteger<T>) {
    return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
  } else if constexpr (weft::kSame<T, float2>) {
    return {weft_atomic_add(&address->x, value.x), weft_atomic_add(&address->y, value.y)};
  } else if constexpr (weft::kSame<T, float4>) {
    return {weft_atomic_add(&address->x, value.x), weft_atomic_add(&address->y, value.y),
            weft_atomic_add(&address->z, value.z), weft_atomic_add(&address->w, value.w)};
  } else {
    return WEFT_UPDATE(old + value);
  }
}

WEFT_ATOMIC(atomicAdd, weft_atomic_add(address, value))
WEFT_ATOMIC(atomicSub, __atomic_fetch_sub(address, value, __ATOMIC_SEQ_CST))
WEFT_ATOMIC(atomicAnd, __atomic_fetch_and(address, value, __ATOMIC_SEQ_CST))
WEFT_ATOMIC(atomicOr, __atomic_fetch_or(address, value, __ATOMIC_SEQ_CST))
WEFT_ATOMIC(atomicXor, __atomic_fetch_xor(address, value, __ATOMIC_SEQ_CST))
WEFT_ATOMIC(atomicExch, (++weft::cpu::era, WEFT_UPDATE(value)))
WEFT_ATOMIC(atomicMin, WEFT_UPDATE(value < old ? value : old))
WEFT_ATOMIC(atomicMax, WEFT_UPDATE(old < value ? value : old))
WEFT_ATOMIC(atomicInc, WEFT_UPDATE(old >= value ? 0 : old + 1))
WEFT_ATOMIC(atomicDec, WEFT_UPDATE(old == 0 || old > value ? value : old - 1))

#undef WEFT_ATOMIC_AS
#define WEFT_ATOMIC_AS(name, result)                                                \
  template <typename T>                                                             \
  T name(T* address, weft::Exactly<T> expected, weft::Exactly<T> value) {           \
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST, \
                                __ATOMIC_SEQ_CST);                                  \
    ++weft::cpu::era;                                                               \
    return result;                                                                  \
  }
WEFT_ATOMIC(atomicCAS, expected)

#undef WEFT_ATOMIC_AS
#undef WEFT_ATOMIC
#undef WEFT_UPDATE
