// CUDA's math functions. The overloads are templates, so that those of <math.h> win over them
// without a clash if a module includes it.
#pragma once

#include "server/compiler/prelude/traits.h"

#define WEFT_FLOAT_OVERLOAD(name)                            \
  template <typename T, weft::If<weft::kSame<T, float>> = 0> \
  float name(T x) {                                          \
    return name##f(x);                                       \
  }
#define WEFT_FLOATS_OVERLOAD(name)                           \
  template <typename T, weft::If<weft::kSame<T, float>> = 0> \
  float name(T x, T y) {                                     \
    return name##f(x, y);                                    \
  }
#define WEFT_DECLARE(Result, FloatResult, name, parameters, float_parameters) \
  extern "C" Result name parameters noexcept;                                 \
  extern "C" FloatResult name##f float_parameters noexcept;
#define WEFT_UNARY(name) \
  WEFT_DECLARE(double, float, name, (double), (float)) WEFT_FLOAT_OVERLOAD(name)
#define WEFT_BINARY(name) \
  WEFT_DECLARE(double, float, name, (double, double), (float, float)) WEFT_FLOATS_OVERLOAD(name)
#define WEFT_WITH_SECOND(name, Second, FloatSecond)                         \
  WEFT_DECLARE(double, float, name, (double, Second), (float, FloatSecond)) \
  template <typename T, weft::If<weft::kSame<T, float>> = 0>                \
  float name(T x, FloatSecond y) {                                          \
    return name##f(x, y);                                                   \
  }
// For what the C library may lack.
#define WEFT_DEFINE(name, result)                                       \
  extern "C" inline double name(double x) noexcept { return result; }   \
  extern "C" inline float name##f(float x) noexcept { return name(x); } \
  WEFT_FLOAT_OVERLOAD(name)
#define WEFT_CLASSIFY(name)                                 \
  template <typename T, weft::If<weft::kArithmetic<T>> = 0> \
  bool name(T x) {                                          \
    return __builtin_##name(double(x));                     \
  }

// clang-format off
WEFT_UNARY(acos) WEFT_UNARY(acosh) WEFT_UNARY(asin) WEFT_UNARY(asinh) WEFT_UNARY(atan)
WEFT_UNARY(atanh) WEFT_UNARY(cbrt) WEFT_UNARY(ceil) WEFT_UNARY(cos) WEFT_UNARY(cosh) WEFT_UNARY(erf)
WEFT_UNARY(erfc) WEFT_UNARY(exp) WEFT_UNARY(exp10) WEFT_UNARY(exp2) WEFT_UNARY(expm1)
WEFT_UNARY(fabs) WEFT_UNARY(floor) WEFT_UNARY(j0) WEFT_UNARY(j1) WEFT_UNARY(lgamma) WEFT_UNARY(log)
WEFT_UNARY(log10) WEFT_UNARY(log1p) WEFT_UNARY(log2) WEFT_UNARY(logb) WEFT_UNARY(nearbyint)
WEFT_UNARY(rint) WEFT_UNARY(round) WEFT_UNARY(sin) WEFT_UNARY(sinh) WEFT_UNARY(sqrt) WEFT_UNARY(tan)
WEFT_UNARY(tanh) WEFT_UNARY(tgamma) WEFT_UNARY(trunc) WEFT_UNARY(y0) WEFT_UNARY(y1)
WEFT_BINARY(atan2) WEFT_BINARY(copysign) WEFT_BINARY(fdim) WEFT_BINARY(fmax) WEFT_BINARY(fmin)
WEFT_BINARY(fmod) WEFT_BINARY(hypot) WEFT_BINARY(nextafter) WEFT_BINARY(pow) WEFT_BINARY(remainder)
WEFT_WITH_SECOND(frexp, int*, int*) WEFT_WITH_SECOND(ldexp, int, int)
WEFT_WITH_SECOND(modf, double*, float*) WEFT_WITH_SECOND(scalbn, int, int)
WEFT_CLASSIFY(isfinite) WEFT_CLASSIFY(isinf) WEFT_CLASSIFY(isnan) WEFT_CLASSIFY(signbit)
WEFT_DECLARE(int, int, ilogb, (double), (float))
WEFT_DECLARE(long, long, lrint, (double), (float))
WEFT_DECLARE(long, long, lround, (double), (float))
WEFT_DECLARE(long long, long long, llrint, (double), (float))
WEFT_DECLARE(long long, long long, llround, (double), (float))
WEFT_DECLARE(double, float, nan, (const char*), (const char*))
WEFT_DECLARE(double, float, jn, (int, double), (int, float))
WEFT_DECLARE(double, float, yn, (int, double), (int, float))
WEFT_DECLARE(double, float, fma, (double, double, double), (float, float, float))
WEFT_DECLARE(double, float, remquo, (double, double, int*), (float, float, int*))
WEFT_DECLARE(void, void, sincos, (double, double*, double*), (float, float*, float*))
    // clang-format on

    extern "C" {
  int abs(int) noexcept;
  long labs(long) noexcept;
  long long llabs(long long) noexcept;
}

namespace weft::cpu {

inline constexpr double kPi = 3.141592653589793;

// sin(pi x + quarters * pi / 2), exact at the multiples of a half.
inline double SinPi(double x, int quarters) {
  const double turn = remainder(x, 2), halves = nearbyint(2 * turn);
  if (isnan(turn)) return turn;
  const double rest = kPi * (turn - halves / 2);
  const int quadrant = (int(halves) + quarters) & 3;
  const double value = quadrant & 1 ? cos(rest) : sin(rest);
  return quadrant & 2 ? 0 - value : value;
}

// Newton's method on the logarithm, which converges from above.
inline double InverseErfc(double y) {
  if (y > 1) return -InverseErfc(2 - y);
  double x = sqrt(0 - log(y));
  if (!isfinite(x)) return x;
  if (x > 26) x = sqrt(x * x - log(x));  // Or erfc would underflow.
  for (int step = 0; step < 12; ++step) {
    x += log(erfc(x) / y) * (erfc(x) / exp(-x * x)) * (sqrt(kPi) / 2);
  }
  return x;
}

inline double InverseErf(double y) {
  if (!(fabs(y) < 0.5)) return copysign(InverseErfc(1 - fabs(y)), y);
  double x = y;
  for (int step = 0; step < 6; ++step) x -= (erf(x) - y) * exp(x * x) * (sqrt(kPi) / 2);
  return x;
}

}  // namespace weft::cpu

WEFT_DEFINE(rsqrt, 1 / sqrt(x))
WEFT_DEFINE(rcbrt, 1 / cbrt(x))
WEFT_DEFINE(sinpi, weft::cpu::SinPi(x, 0))
WEFT_DEFINE(cospi, weft::cpu::SinPi(x, 1))
WEFT_DEFINE(erfinv, weft::cpu::InverseErf(x))
WEFT_DEFINE(erfcinv, weft::cpu::InverseErfc(x))
WEFT_DEFINE(normcdf, erfc(-x / sqrt(2.0)) / 2)
WEFT_DEFINE(normcdfinv, -sqrt(2.0) * erfcinv(2 * x))

template <typename T, weft::If<weft::kOneOf<T, float, double>> = 0>
T abs(T x) {
  return fabs(x);
}
template <typename T, weft::If<weft::kOneOf<T, long, long long>> = 0>
T abs(T x) {
  return llabs(x);
}
// CUDA finds these calls ambiguous, and the C library would cut their argument to an int.
template <typename T, weft::If<weft::kOneOf<T, unsigned, unsigned long, unsigned long long>> = 0,
          typename... Never>
T abs(T x, Never...) {
  static_assert(sizeof(T) == 0, "abs of an unsigned number is ambiguous; cast it to a signed type");
  return x;
}
template <typename T, weft::If<weft::kSame<T, float>> = 0>
float fma(T x, T y, T z) {
  return fmaf(x, y, z);
}
inline float pow(float x, int y) { return powf(x, y); }
inline double pow(double x, int y) { return pow(x, double(y)); }
// Settles the calls that those two would leave ambiguous.
template <typename A, typename B,
          weft::If<weft::kArithmetic<A> && weft::kArithmetic<B> &&
                   !(weft::kSame<A, float> && weft::kSame<B, float>)> = 0,
          typename... Never>
double pow(A x, B y, Never...) {
  return pow(double(x), double(y));
}

inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
template <typename T>
void sincospi(weft::Exactly<T> x, T* sine, T* cosine) {
  *sine = sinpi(x);
  *cosine = cospi(x);
}
inline void sincospif(float x, float* sine, float* cosine) { sincospi(x, sine, cosine); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(norm3d(x, y, z), w); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float fdividef(float x, float y) { return x / y; }

// A NaN is passed over, as by fmin and fmax, which are slower.
#define WEFT_MIN_MAX(T, prefix)                                      \
  inline T prefix##min(T a, T b) { return b < a || a != a ? b : a; } \
  inline T prefix##max(T a, T b) { return a < b || a != a ? b : a; }
// clang-format off
WEFT_MIN_MAX(int, ) WEFT_MIN_MAX(unsigned, ) WEFT_MIN_MAX(long, ) WEFT_MIN_MAX(unsigned long, )
WEFT_MIN_MAX(long long, ) WEFT_MIN_MAX(unsigned long long, ) WEFT_MIN_MAX(float, )
WEFT_MIN_MAX(double, ) WEFT_MIN_MAX(unsigned, u) WEFT_MIN_MAX(long long, ll)
WEFT_MIN_MAX(unsigned long long, ull)
// clang-format on

#undef WEFT_FLOAT_OVERLOAD
#undef WEFT_FLOATS_OVERLOAD
#undef WEFT_DECLARE
#undef WEFT_UNARY
#undef WEFT_BINARY
#undef WEFT_WITH_SECOND
#undef WEFT_DEFINE
#undef WEFT_CLASSIFY
#undef WEFT_MIN_MAX
