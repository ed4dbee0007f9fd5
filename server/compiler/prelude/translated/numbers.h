// PTX's types, and its ways of rounding, for PTX that has been translated to C++. The files of this
// directory include no standard header, since that would slow every compilation.
#pragma once

#define WEFT_INLINE inline __attribute__((always_inline))

// <fenv.h>, with the values that x86-64 gives its modes.
extern "C" int fesetround(int mode) noexcept;

namespace weft::cpu {

using U8 = unsigned char;
using U16 = unsigned short;
using U32 = unsigned;
using U64 = unsigned long long;
using U128 = unsigned __int128;
using S8 = signed char;
using S16 = short;
using S32 = int;
using S64 = long long;
using S128 = __int128;
using F32 = float;
using F64 = double;

template <int kFractionBits>
struct Half {
  static constexpr int kFraction = kFractionBits;
  U16 bits;
};
using F16 = Half<10>;
using Bf16 = Half<7>;

// An instruction's modifiers, each named as in PTX.
using Flags = U64;
// clang-format off
enum : Flags {
  kRz = 1 << 0, kRm = 1 << 1, kRp = 1 << 2, kRni = 1 << 3, kRzi = 1 << 4, kRmi = 1 << 5,
  kRpi = 1 << 6, kFtz = 1 << 7, kSat = 1 << 8, kRelu = 1 << 9, kNaN = 1 << 10, kHi = 1 << 11,
  kWide = 1 << 12, kCc = 1 << 13, kShiftamt = 1 << 14, kClamp = 1 << 15, kL = 1 << 16,
  kAdd = 1 << 17, kSatfinite = 1 << 18,
};
// clang-format on
inline constexpr Flags kDirected = kRz | kRm | kRp;

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;
template <typename T>
inline constexpr bool kIsHalf = kSame<T, F16> || kSame<T, Bf16>;
template <typename T>
inline constexpr bool kIsFloat = kSame<T, F32> || kSame<T, F64> || kIsHalf<T>;
template <typename T>
inline constexpr bool kIsSigned =
    kSame<T, S8> || kSame<T, S16> || kSame<T, S32> || kSame<T, S64> || kSame<T, S128>;
template <typename T>
inline constexpr unsigned kWidth = 8 * sizeof(T);

template <unsigned kBytes, bool kSigned>
constexpr auto IntegerOf() {
  if constexpr (kSigned) {
    if constexpr (kBytes == 4) return S32();
    if constexpr (kBytes == 8) return S64();
    if constexpr (kBytes == 16) return S128();
  } else {
    if constexpr (kBytes == 1) return U8();
    if constexpr (kBytes == 2) return U16();
    if constexpr (kBytes == 4) return U32();
    if constexpr (kBytes == 8) return U64();
    if constexpr (kBytes == 16) return U128();
  }
}
template <typename T>
using Bits = decltype(IntegerOf<sizeof(T), false>());
// An integer of twice the size.
template <typename T>
using Wide = decltype(IntegerOf<2 * sizeof(T), kIsSigned<T>>());
// An integer in which T's arithmetic wraps around, with no promotion to int.
template <typename T>
using Wrapping = decltype(Bits<T>() + 0U);

template <typename T>
inline constexpr T kHighest = T(Bits<T>(-1) >> kIsSigned<T>);
template <typename T>
inline constexpr T kLowest = T(~kHighest<T>);
template <typename T>
inline constexpr Bits<T> kSignBit = Bits<T>(1) << (kWidth<T> - 1);

// The same bits as another type. An integer is cut, or extended as its own sign says.
template <typename To, typename From>
WEFT_INLINE To As(From from) {
  if constexpr (!kIsFloat<To> && !kIsFloat<From>) {
    return To(from);
  } else if constexpr (sizeof(To) == sizeof(From)) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
  } else {
    return As<To>(Bits<To>(As<Bits<From>>(from)));
  }
}

// The halves of a pair such as f16x2.
template <typename T>
WEFT_INLINE T Low(U32 pair) {
  return As<T>(pair);
}
template <typename T>
WEFT_INLINE T High(U32 pair) {
  return As<T>(pair >> 16);
}
template <typename T>
WEFT_INLINE U32 Pair(T low, T high) {
  return As<U16>(low) | U32{As<U16>(high)} << 16;
}

// An operand as C++ can compute with it.
template <Flags kFlags = 0, typename T>
WEFT_INLINE auto Value(T x) {
  if constexpr ((kFlags & kFtz) != 0 && kIsFloat<T>) {
    constexpr U64 kLeastNormal = U64{1} << (kSame<T, F64>   ? 52
                                            : kSame<T, F32> ? 23
                                            : kSame<T, F16> ? 10
                                                            : 7);
    const auto bits = As<Bits<T>>(x);
    return Value((bits & ~kSignBit<T>) < kLeastNormal ? As<T>(Bits<T>(bits & kSignBit<T>)) : x);
  } else if constexpr (kSame<T, F16>) {
    const U32 sign = U32{x.bits} >> 15 << 31, rest = (x.bits & 0x7FFF) << 13;
    return rest >= 0x7C00U << 13 ? As<F32>(sign | 0x7F800000 | rest)
                                 : As<F32>(sign | rest) * 0x1p112F;
  } else if constexpr (kSame<T, Bf16>) {
    return As<F32>(U32{x.bits} << 16);
  } else {
    return x;
  }
}

// Rounds to the nearest T, and a tie to the even one.
template <typename T>
WEFT_INLINE T Nearest(F64 x) {
  if constexpr (kIsHalf<T>) {
    constexpr int kFraction = T::kFraction, kBias = (1 << (14 - kFraction)) - 1;
    constexpr U64 kInfinity = 0x7FFF >> kFraction << kFraction;
    if (__builtin_isnan(x)) return {0x7FFF};
    const U64 bits = As<U64>(x), sign = bits >> 63 << 15;
    const int exponent = int(bits >> 52 & 0x7FF) - 1023 + kBias;
    const int dropped = 52 - kFraction + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53) return {U16(sign)};
    const U64 digits = (bits & ((U64{1} << 52) - 1)) | U64{1} << 52;
    const U64 rounded =
        (digits + (U64{1} << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
    const U64 size = (U64(exponent < 1 ? 0 : exponent - 1) << kFraction) + rounded;
    return {U16(sign | (size < kInfinity ? size : kInfinity))};
  } else {
    return T(x);
  }
}

// The neighbour above, if the step is 1, or below, if it is -1. This and the next two have no
// branches, since those would go either way at random.
template <typename T>
WEFT_INLINE T Next(T x, int step) {
  const auto bits = As<Bits<T>>(x);
  // A zero that steps takes the sign of its step.
  const auto sign =
      Bits<T>((Value(x) == 0) & (step != 0) ? (step < 0 ? kSignBit<T> : 0) : bits & kSignBit<T>);
  return As<T>(Bits<T>(sign | ((bits & ~kSignBit<T>)+(sign != 0 ? -step : step))));
}

// Rounds `nearest + excess` in the flags' direction.
template <Flags kFlags, typename T, typename Real>
WEFT_INLINE T Directed(T nearest, Real excess) {
  const bool up = (kFlags & kRp) != 0 || ((kFlags & kRz) != 0 && Value(nearest) < 0);
  const bool down = (kFlags & kRm) != 0 || ((kFlags & kRz) != 0 && Value(nearest) > 0);
  return Next(nearest, (up & (excess > 0)) - (down & (excess < 0)));
}

// Rounds `nearest + excess` to an odd last bit unless it is exact. Rounding that once more, to a
// narrower type, gives what a single rounding would. `nearest` is 0 only if it is exact.
template <typename Real>
WEFT_INLINE F64 ToOdd(F64 nearest, Real excess) {
  const U64 is_inexact = (excess > 0) | (excess < 0);
  const U64 is_too_large = is_inexact & ((excess < 0) != (nearest < 0));
  return As<F64>((As<U64>(nearest) - is_too_large) | is_inexact);
}

// For a sum that doesn't overflow.
template <Flags kFlags>
WEFT_INLINE F64 OddSum(F64 a, F64 b) {
  const F64 sum = a + b, from_b = sum - a;
  // An exact zero is negative when rounding down.
  return ToOdd((kFlags & kRm) != 0 ? -(-a - b) : sum, (a - (sum - from_b)) + (b - from_b));
}

// Flushes or clamps a rounded result as the flags say.
template <Flags kFlags, typename T>
WEFT_INLINE T Finish(T x) {
  if constexpr ((kFlags & (kFtz | kSat | kRelu | kSatfinite)) == 0) {
    return x;
  } else {
    auto value = Value<kFlags>(x);
    if ((kFlags & kSat) != 0) value = value > 1 ? 1 : value > 0 ? value : 0;
    if ((kFlags & kRelu) != 0 && value <= 0) value = 0;
    if ((kFlags & kSatfinite) != 0 && __builtin_isinf(value)) return Next(x, value < 0 ? 1 : -1);
    if constexpr (kIsHalf<T>) {
      return Nearest<T>(value);
    } else {
      return value;
    }
  }
}

// `x` is exact, or comes from ToOdd.
template <Flags kFlags, typename T>
WEFT_INLINE T Round(F64 x) {
  const T nearest = Nearest<T>(x);
  if constexpr ((kFlags & kDirected) == 0) {
    return Finish<kFlags>(nearest);
  } else {
    return Finish<kFlags>(Directed<kFlags>(nearest, x - Value(nearest)));
  }
}

// Has the processor round in the flags' direction, for f64, which has no wider type to work in.
template <Flags kFlags, typename Compute>
F64 InDirection(Compute compute, F64 a, F64 b = 0, F64 c = 0) {
  const volatile F64 operands[] = {a, b, c};
  fesetround((kFlags & kRm) != 0 ? 0x400 : (kFlags & kRp) != 0 ? 0x800 : 0xC00);
  const volatile F64 result = compute(operands[0], operands[1], operands[2]);
  fesetround(0);
  return result;
}

template <Flags kFlags, typename Real>
WEFT_INLINE Real Whole(Real x) {
  constexpr bool kSingle = kSame<Real, F32>;
  if ((kFlags & kRni) != 0) return kSingle ? __builtin_nearbyintf(x) : __builtin_nearbyint(x);
  if ((kFlags & kRzi) != 0) return kSingle ? __builtin_truncf(x) : __builtin_trunc(x);
  if ((kFlags & kRmi) != 0) return kSingle ? __builtin_floorf(x) : __builtin_floor(x);
  if ((kFlags & kRpi) != 0) return kSingle ? __builtin_ceilf(x) : __builtin_ceil(x);
  return x;
}

template <typename To>
WEFT_INLINE To Saturate(S128 x) {
  return x < kLowest<To> ? kLowest<To> : x > kHighest<To> ? kHighest<To> : To(x);
}

template <Flags kFlags, typename To, typename From>
WEFT_INLINE To Cvt(From from) {
  if constexpr (!kIsFloat<From> && !kIsFloat<To>) {
    return (kFlags & kSat) != 0 ? Saturate<To>(from) : To(from);
  } else if constexpr (!kIsFloat<From>) {
    if constexpr ((kFlags & kDirected) == 0 && !kIsHalf<To>) return Finish<kFlags>(To(from));
    const auto nearest = F64(from);
    const long double excess = static_cast<long double>(from) - nearest;
    if constexpr (kSame<To, F64>) return Finish<kFlags>(Directed<kFlags>(nearest, excess));
    return Round<kFlags, To>(ToOdd(nearest, excess));
  } else {
    // In a conversion, .ftz applies only to f32.
    const auto x = Whole<kFlags>(Value<kSame<From, F32> ? kFlags : 0>(from));
    if constexpr (kIsFloat<To>) {
      return Round<kSame<To, F32> ? kFlags : kFlags & ~kFtz, To>(x);
    } else {
      using Real = decltype(x);
      if (__builtin_isnan(x)) return kSame<From, F64> || sizeof(To) == 8 ? To(kSignBit<To>) : To(0);
      return x <= Real(kLowest<To>) ? kLowest<To> : x >= Real(kHighest<To>) ? kHighest<To> : To(x);
    }
  }
}

}  // namespace weft::cpu
