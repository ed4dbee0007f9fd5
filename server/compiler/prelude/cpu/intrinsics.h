// CUDA's intrinsic functions on the CPU.
#pragma once

#include "server/compiler/prelude/cpu/math.h"
#include "server/compiler/prelude/traits.h"

// The C library declares these names for itself, and doesn't export them.
#define __expf(x) expf(x)
#define __exp10f(x) exp10f(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __log10f(x) log10f(x)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __tanf(x) tanf(x)
#define __tanhf(x) tanhf(x)
#define __powf(x, y) powf(x, y)
#define __sincosf(x, sine, cosine) sincosf(x, sine, cosine)

inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0F) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#define WEFT_ROUNDED(T, letter)                           \
  inline T __##letter##add_rn(T x, T y) { return x + y; } \
  inline T __##letter##sub_rn(T x, T y) { return x - y; } \
  inline T __##letter##mul_rn(T x, T y) { return x * y; } \
  inline T __##letter##div_rn(T x, T y) { return x / y; } \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }      \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
WEFT_ROUNDED(float, f)
WEFT_ROUNDED(double, d)
#undef WEFT_ROUNDED

inline int __float_as_int(float x) { return weft::BitCast<int>(x); }
inline unsigned __float_as_uint(float x) { return weft::BitCast<unsigned>(x); }
inline float __int_as_float(int x) { return weft::BitCast<float>(x); }
inline float __uint_as_float(unsigned x) { return weft::BitCast<float>(x); }
inline long long __double_as_longlong(double x) { return weft::BitCast<long long>(x); }
inline double __longlong_as_double(long long x) { return weft::BitCast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(weft::Word(high) << 32 | unsigned(low));
}

namespace weft::cpu {

// A GPU's conversions saturate.
template <typename T>
T Saturate(double whole) {
  const T lowest = T(-1) < 0 ? T(Word{1} << (8 * sizeof(T) - 1)) : 0;
  const T highest = ~lowest;
  if (whole != whole) return 0;
  return whole <= double(lowest) ? lowest : whole >= double(highest) ? highest : T(whole);
}

}  // namespace weft::cpu

#define WEFT_CONVERT(Real, name, T)                                                        \
  inline T __##Real##2##name##_rn(Real x) { return weft::cpu::Saturate<T>(nearbyint(x)); } \
  inline T __##Real##2##name##_rz(Real x) { return weft::cpu::Saturate<T>(trunc(x)); }     \
  inline T __##Real##2##name##_rd(Real x) { return weft::cpu::Saturate<T>(floor(x)); }     \
  inline T __##Real##2##name##_ru(Real x) { return weft::cpu::Saturate<T>(ceil(x)); }      \
  inline Real __##name##2##Real##_rn(T x) { return x; }
WEFT_CONVERT(float, int, int)
WEFT_CONVERT(float, uint, unsigned)
WEFT_CONVERT(float, ll, long long)
WEFT_CONVERT(float, ull, unsigned long long)
WEFT_CONVERT(double, int, int)
WEFT_CONVERT(double, uint, unsigned)
WEFT_CONVERT(double, ll, long long)
WEFT_CONVERT(double, ull, unsigned long long)
#undef WEFT_CONVERT
inline float __double2float_rn(double x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  return __builtin_bswap64((x & 0x0F0F0F0F0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0F));
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const weft::Word bytes = weft::Word{high} << 32 | low;
  unsigned result = 0;
  for (int at = 0; at < 4; ++at) result |= (bytes >> 8 * (selector >> 4 * at & 7) & 0xFF) << 8 * at;
  return result;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (weft::Word{high} << 32 | low) << min(shift, 32U) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (weft::Word{high} << 32 | low) >> min(shift, 32U);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mulhi(int x, int y) { return 1LL * x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ULL * x * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return __int128{x} * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}
inline int __mul24(int x, int y) {
  return 1LL * (int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8);
}
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xFFFFFF) * (y & 0xFFFFFF); }
inline unsigned __sad(int x, int y, unsigned z) { return llabs(1LL * x - y) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return llabs(1LL * x - y) + z; }
inline int __hadd(int x, int y) { return (1LL * x + y) >> 1; }
inline int __rhadd(int x, int y) { return (1LL * x + y + 1) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (1ULL * x + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (1ULL * x + y + 1) >> 1; }
inline int __dp4a(int x, int y, int sum) {
  for (int at = 0; at < 32; at += 8) {
    sum += static_cast<signed char>(x >> at) * static_cast<signed char>(y >> at);
  }
  return sum;
}
inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
  for (int at = 0; at < 32; at += 8) sum += (x >> at & 0xFF) * (y >> at & 0xFF);
  return sum;
}

#define WEFT_LOAD(name)      \
  template <typename T>      \
  T name(const T* address) { \
    return *address;         \
  }
#define WEFT_STORE(name)                          \
  template <typename T>                           \
  void name(T* address, weft::Exactly<T> value) { \
    *address = value;                             \
  }
// clang-format off
WEFT_LOAD(__ldg) WEFT_LOAD(__ldca) WEFT_LOAD(__ldcg) WEFT_LOAD(__ldcs) WEFT_LOAD(__ldlu)
WEFT_LOAD(__ldcv) WEFT_STORE(__stwb) WEFT_STORE(__stcg) WEFT_STORE(__stcs) WEFT_STORE(__stwt)
// clang-format on
#undef WEFT_LOAD
#undef WEFT_STORE

        inline void* __cvta_global_to_generic(size_t address) {
  return reinterpret_cast<void*>(address);
}

// Counts nanoseconds, which is about a GPU's rate.
extern "C" int weft_clock_gettime(int clock, long* time) asm("clock_gettime");
inline long long clock64() {
  long time[2];
  weft_clock_gettime(/*CLOCK_MONOTONIC*/ 1, time);
  return time[0] * 1'000'000'000 + time[1];
}
extern "C" inline clock_t clock() noexcept { return clock64(); }
