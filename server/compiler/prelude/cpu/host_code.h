// For a task on the host that uses host code, which the host's own compiler builds. This has the
// little of CUDA that the other preludes need.
#pragma once

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WEFT_HOST_CODE 1
#define __device__
#define __host__
#define __constant__
#define __noinline__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))

#include "server/compiler/prelude/traits.h"
#include "server/protocol/cpu_abi.h"

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) double2 {
  double x, y;
};

// A NaN is passed over.
template <typename T, weft::If<weft::kArithmetic<T>> = 0, typename... Never>
T min(T a, T b, Never...) {
  return b < a || a != a ? b : a;
}
template <typename T, weft::If<weft::kArithmetic<T>> = 0, typename... Never>
T max(T a, T b, Never...) {
  return a < b || a != a ? b : a;
}

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __dsqrt_rn(double a) { return sqrt(a); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
template <typename T>
T atomicCAS(T* address, weft::Exactly<T> expected, weft::Exactly<T> value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}

namespace weft::cpu {

static thread_local const Services* services;

[[noreturn]] inline void Fail(const char* problem, const char* file, unsigned line) {
  services->fail(problem, file, line);
  __builtin_unreachable();
}

}  // namespace weft::cpu

// What the C library's assert calls.
extern "C" inline void __assert_fail(const char* condition, const char* file, unsigned line,
                                     const char*) noexcept {
  char problem[512];
  snprintf(problem, sizeof problem, "assertion failed: %s", condition);
  weft::cpu::Fail(problem, file, line);
}

#define WEFT_HOST_ENTRY(name, loop, pieces)                                                \
  extern "C" {                                                                             \
  __attribute__((visibility("default"))) ::weft::cpu::Entry name = {                       \
      [](const ::weft::cpu::Work& work) {                                                  \
        ::weft::cpu::services = work.services;                                             \
        loop(reinterpret_cast<const ::weft::Word*>(work.arguments),                        \
             {work.first_block, work.end_block, ::weft::Word{work.grid.x} * work.grid.y}); \
      },                                                                                   \
      pieces};                                                                             \
  }
