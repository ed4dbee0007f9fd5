// Memory for translated PTX, and the functions that a GPU's driver provides.
//
// A generic address is the process's own, and so is one in the global, constant, local or parameter
// space. One in the shared space is an offset from Thread::shared.
#pragma once

#include "server/compiler/prelude/translated/threads.h"

namespace weft::cpu {

WEFT_INLINE bool IsShared(const Thread& thread, U64 address) {
  return address - thread.shared < kSharedBytes;
}
WEFT_INLINE bool IsLocal(const Thread& thread, U64 address) {
  constexpr U64 kLocalBytes = 512 * 1024;
  return thread.stack_top - address < kLocalBytes;
}
WEFT_INLINE bool IsGlobal(const Thread& thread, U64 address) {
  return !IsShared(thread, address) && !IsLocal(thread, address);
}

template <typename T>
WEFT_INLINE T LoadAtomically(const T* address) {
  return As<T>(__atomic_load_n(reinterpret_cast<const Bits<T>*>(address), __ATOMIC_ACQUIRE));
}
template <typename T>
WEFT_INLINE void StoreAtomically(T* address, T value) {
  __atomic_store_n(reinterpret_cast<Bits<T>*>(address), As<Bits<T>>(value), __ATOMIC_RELEASE);
}

// Replaces *address by change(*address) in one step, and returns what it was.
template <typename T, typename Change>
WEFT_INLINE T Atom(T* address, Change change) {
  Bits<T>* const cell = reinterpret_cast<Bits<T>*>(address);
  Bits<T> seen = __atomic_load_n(cell, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(cell, &seen, As<Bits<T>, T>(change(As<T>(seen))), true,
                                      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
  }
  return As<T>(seen);
}

// The same in shared memory, which only one OS thread uses.
template <typename T, typename Change>
WEFT_INLINE T AtomInBlock(T* address, Change change) {
  const T old = *address;
  *address = change(old);
  return old;
}

WEFT_INSTRUCTION T Inc(T old, T limit) { return old >= limit ? 0 : old + 1; }
WEFT_INSTRUCTION T Dec(T old, T limit) { return old == 0 || old > limit ? limit : old - 1; }
WEFT_INSTRUCTION T Exch(T, T value) { return value; }
WEFT_INSTRUCTION T Cas(T old, T expected, T value) { return old == expected ? value : old; }

WEFT_INLINE void Fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// cp.async, done at once. It reads only `read` of the bytes, and the rest become zeros.
WEFT_INLINE void CopyBytes(char* to, const char* from, U32 bytes, U32 read) {
  for (U32 at = 0; at < bytes; ++at) to[at] = at < read ? from[at] : 0;
}

// An mbarrier, in the eight bytes of shared memory that PTX gives it.
struct MemoryBarrier {
  void Start(U32 count) { *this = {count, count, 0}; }

  // Returns the phase in which it arrived. A thread that drops out isn't expected again.
  U64 Arrive(U32 count, bool drops_out) {
    const U64 arrived_in = phase;
    if (drops_out) expected -= count;
    pending -= count;
    if (pending == 0) *this = {expected, expected, !phase};
    return arrived_in;
  }

  // If it hasn't, all other threads get to run before this one asks again.
  WEFT_INLINE bool HasEnded(Thread& thread, U64 asked_phase) const {
    if (phase == asked_phase % 2) Converge(thread, ~0U);
    return phase != asked_phase % 2;
  }

  U32 expected;
  U32 pending : 31;
  U32 phase : 1;
};

template <typename T>
WEFT_INLINE T& Parameter(char* const* parameters, int number) {
  return *reinterpret_cast<T*>(parameters[number]);
}

inline void Vprintf(Thread& thread, char* const* parameters) {
  Parameter<S32>(parameters, 0) =
      thread.services->print(Parameter<char*>(parameters, 1), Parameter<char*>(parameters, 2));
}

inline void Malloc(Thread&, char* const* parameters) {
  Parameter<void*>(parameters, 0) = __builtin_malloc(Parameter<U64>(parameters, 1));
}

inline void Free(Thread&, char* const* parameters) {
  __builtin_free(Parameter<void*>(parameters, 0));
}

// Weft's own checks give a line of 0, and a message in place of a condition.
inline void AssertFail(Thread& thread, char* const* parameters) {
  const char* const condition = Parameter<char*>(parameters, 0);
  const U32 line = Parameter<U32>(parameters, 2);
  if (line == 0) Fail(thread, condition);
  char problem[512];
  __builtin_snprintf(problem, sizeof problem, "assertion failed: %s", condition);
  Fail(thread, problem, Parameter<char*>(parameters, 1), line);
}

}  // namespace weft::cpu
