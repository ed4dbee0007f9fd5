// Counter-based random numbers. Every rounding is spelt out, so each back end gives the same bits.
#pragma once

#include "server/compiler/prelude/traits.h"

namespace weft {

struct RandomBits {
  Word low, high;
};

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
__device__ inline RandomBits Philox(Word key, Word counter_low, Word counter_high) {
  unsigned a = counter_low, b = counter_low >> 32, c = counter_high, d = counter_high >> 32;
  unsigned key_low = key, key_high = key >> 32;
  for (int round = 0; round < 10; ++round) {
    const Word first = Word{0xD2511F53} * a, second = Word{0xCD9E8D57} * c;
    a = unsigned(second >> 32) ^ b ^ key_low;
    b = second;
    c = unsigned(first >> 32) ^ d ^ key_high;
    d = first;
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return {Word{b} << 32 | a, Word{d} << 32 | c};
}

__device__ inline double UnitInterval(Word bits) { return __dmul_rn(double(bits >> 11), 0x1p-53); }

// For a normal x > 0: the exponent's share, and the series of 2 atanh((m - 1) / (m + 1)).
__device__ inline double PortableLog(double x) {
  const Word bits = BitCast<Word>(x);
  const Index exponent = Index(bits - 0x3FE6A09E667F3BCD) >> 52;  // m is within a root of 2 of 1.
  const double m = BitCast<double>(bits - (Word(exponent) << 52));
  const double s = __ddiv_rn(__dadd_rn(m, -1), __dadd_rn(m, 1));
  const double square = __dmul_rn(s, s);
  double sum = 0;
#pragma unroll
  for (int odd = 21; odd > 0; odd -= 2) sum = __fma_rn(sum, square, 2.0 / odd);
  return __fma_rn(double(exponent), 0.6931471805599453, __dmul_rn(s, sum));
}

// For x within a quarter turn of 0.
__device__ inline double PortableSin(double x) {
  const double square = __dmul_rn(x, x);
  double sum = 1;
#pragma unroll
  for (int even = 20; even > 0; even -= 2) {
    sum = __fma_rn(__dmul_rn(square, -1.0 / (even * (even + 1))), sum, 1);
  }
  return __dmul_rn(x, sum);
}

// Draw n for index i, from [0, 1). It stays below 1 when stored as an f32.
__device__ inline double uniform(Word seed, Word i, Word n = 0) {
  const double value = UnitInterval(Philox(seed, i, n).low);
  return value < 1 - 0x1p-25 ? value : __dadd_rn(value, -0x1p-25);
}

// Draw n for index i, from the standard normal distribution, by Box and Muller's method.
__device__ inline double normal(Word seed, Word i, Word n = 0) {
  const RandomBits bits = Philox(seed, i, n);
  const double logarithm = PortableLog(__dadd_rn(1, -UnitInterval(bits.low)));
  const double angle = __dmul_rn(__dadd_rn(UnitInterval(bits.high), -0.5), 3.141592653589793);
  return __dmul_rn(__dsqrt_rn(__dmul_rn(-2, logarithm)), PortableSin(angle));
}

}  // namespace weft
