// Stands in for <cuComplex.h>.
#pragma once

#include "server/compiler/prelude/complex.h"

#define WEFT_CU_COMPLEX(Pair, T, Name, suffix)                                         \
  using Name = Pair;                                                                   \
  inline Pair make_##Name(T real, T imaginary) { return {real, imaginary}; }           \
  inline T cuCreal##suffix(Pair a) { return a.x; }                                     \
  inline T cuCimag##suffix(Pair a) { return a.y; }                                     \
  inline T cuCabs##suffix(Pair a) { return hypot(a.x, a.y); }                          \
  inline Pair cuConj##suffix(Pair a) { return {a.x, -a.y}; }                           \
  inline Pair cuCadd##suffix(weft::Complex<T> a, weft::Complex<T> b) { return a + b; } \
  inline Pair cuCsub##suffix(weft::Complex<T> a, weft::Complex<T> b) { return a - b; } \
  inline Pair cuCmul##suffix(weft::Complex<T> a, weft::Complex<T> b) { return a * b; } \
  inline Pair cuCdiv##suffix(weft::Complex<T> a, weft::Complex<T> b) { return a / b; } \
  inline Pair cuCfma##suffix(Pair a, Pair b, Pair c) {                                 \
    return cuCadd##suffix(cuCmul##suffix(a, b), c);                                    \
  }
WEFT_CU_COMPLEX(float2, float, cuFloatComplex, f)
WEFT_CU_COMPLEX(double2, double, cuDoubleComplex, )
#undef WEFT_CU_COMPLEX

using cuComplex = cuFloatComplex;
inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
