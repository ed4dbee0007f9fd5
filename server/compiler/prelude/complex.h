// Complex numbers, for kernels on every back end. The functions are not those of libcu++, whose
// sqrt(-4) has a negative real part, and whose sqrt and exp overflow where NumPy's don't.
#pragma once

#include "server/compiler/prelude/traits.h"

namespace weft {

// The type of c64 and c128 data. It converts to and from float2 or double2, which are cuComplex.
template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T x, y;

  Complex() = default;
  __device__ constexpr Complex(T real, T imaginary = 0) : x(real), y(imaginary) {}
  template <typename Pair, If<kComplex<Pair> || kOneOf<Pair, float2, double2>> = 0>
  __device__ constexpr Complex(Pair pair) : x(pair.x), y(pair.y) {}
  template <typename Pair, If<kOneOf<Pair, float2, double2> && sizeof(Pair) == 2 * sizeof(T)> = 0>
  __device__ operator Pair() const {
    return {x, y};
  }

  __device__ T real() const { return x; }
  __device__ T imag() const { return y; }

  __device__ Complex& operator+=(Complex other) { return *this = *this + other; }
  __device__ Complex& operator-=(Complex other) { return *this = *this - other; }
  __device__ Complex& operator*=(Complex other) { return *this = *this * other; }
  __device__ Complex& operator/=(Complex other) { return *this = *this / other; }

  friend __device__ Complex operator+(Complex a) { return a; }
  friend __device__ Complex operator-(Complex a) { return {-a.x, -a.y}; }
  friend __device__ Complex operator+(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }
  friend __device__ Complex operator-(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }
  friend __device__ Complex operator*(Complex a, Complex b) {
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
  }
  friend __device__ Complex operator*(Complex a, T b) { return {a.x * b, a.y * b}; }
  friend __device__ Complex operator*(T a, Complex b) { return b * a; }
  friend __device__ Complex operator/(Complex a, T b) { return {a.x / b, a.y / b}; }
  // Scaled, so that squaring the divisor can't overflow.
  friend __device__ Complex operator/(Complex a, Complex b) {
    const T scale = ::fmax(::fabs(b.x), ::fabs(b.y));
    if (scale == 0) return a / scale;
    if (::isinf(scale)) return a * conj(Complex(Direction(b.x), Direction(b.y))) * T(0);
    const Complex unit = b / scale;
    return a / scale * conj(unit) / norm(unit);
  }
  friend __device__ bool operator==(Complex a, Complex b) { return a.x == b.x && a.y == b.y; }
  friend __device__ bool operator!=(Complex a, Complex b) { return !(a == b); }

  friend __device__ T real(Complex a) { return a.x; }
  friend __device__ T imag(Complex a) { return a.y; }
  friend __device__ T abs(Complex a) { return ::hypot(a.x, a.y); }
  friend __device__ T arg(Complex a) { return ::atan2(a.y, a.x); }
  friend __device__ T norm(Complex a) { return a.x * a.x + a.y * a.y; }
  friend __device__ Complex conj(Complex a) { return {a.x, -a.y}; }
  friend __device__ Complex exp(Complex a) {
    const T length = ::exp(a.x);
    if (a.y == 0) return {length, a.y};
    if (!::isinf(length)) return length * Complex(::cos(a.y), ::sin(a.y));
    const T root = ::exp(a.x / 2);  // A part may be finite although the length isn't.
    return root * Complex(::cos(a.y), ::sin(a.y)) * root;
  }
  friend __device__ Complex log(Complex a) { return {::log(abs(a)), arg(a)}; }
  friend __device__ Complex sqrt(Complex a) {
    if (::isinf(a.y)) return {::fabs(a.y), a.y};
    // Scaled, so that the sum neither overflows nor vanishes.
    const T scale = ::fmax(::fabs(a.x), ::fabs(a.y)) > 1 ? T(2) : T(0.5);
    const Complex scaled = a / (scale * scale);
    const T larger = scale * ::sqrt((abs(scaled) + ::fabs(scaled.x)) / 2);
    if (larger == 0) return {0, a.y};
    const T smaller = ::fabs(a.y) / (2 * larger);
    return a.x >= 0 ? Complex(larger, ::copysign(smaller, a.y))
                    : Complex(smaller, ::copysign(larger, a.y));
  }
  friend __device__ Complex pow(Complex a, Complex b) {
    // As in NumPy, a small whole power is a product, which is exact where it can be.
    if (b.y != 0 || b.x != ::trunc(b.x) || ::fabs(b.x) >= 100) {
      return a == T(0) && b.x > 0 ? T(0) : exp(b * log(a));
    }
    Complex product = 1;
    for (int bits = int(::fabs(b.x)); bits != 0; bits /= 2, a *= a) {
      if (bits % 2 != 0) product *= a;
    }
    return b.x < 0 ? Complex(1) / product : product;
  }

 private:
  __device__ static T Direction(T part) { return ::copysign(T(::isinf(part) ? 1 : 0), part); }
};

using c64 = Complex<float>;
using c128 = Complex<double>;

#define WEFT_MIXED_PRECISION(op)                            \
  template <typename A, typename B, If<!kSame<A, B>> = 0>   \
  __device__ c128 operator op(Complex<A> a, Complex<B> b) { \
    return c128(a) op c128(b);                              \
  }
WEFT_MIXED_PRECISION(+)
WEFT_MIXED_PRECISION(-)
WEFT_MIXED_PRECISION(*)
WEFT_MIXED_PRECISION(/)
#undef WEFT_MIXED_PRECISION

}  // namespace weft
