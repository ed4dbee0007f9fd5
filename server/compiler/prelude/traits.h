// The few type traits that the preludes need. The standard's would slow every compilation, and
// NVRTC has none.
#pragma once

struct __half;
struct __nv_bfloat16;

namespace weft {

using Index = long long;
using Word = unsigned long long;

template <typename T>
struct Complex;

// The parameter of a constructor that stands in for one of the host's. Nothing can call it.
template <int>
struct HostOnly;

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;

template <typename T, typename... Others>
inline constexpr bool kOneOf = (kSame<T, Others> || ...);

template <typename T>
inline constexpr bool kInteger =
    kOneOf<T, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
           unsigned long, long long, unsigned long long>;
template <typename T>
inline constexpr bool kArithmetic = kInteger<T> || kOneOf<T, bool, float, double>;
template <typename T>
inline constexpr bool kHalf = kOneOf<T, __half, __nv_bfloat16>;
template <typename T>
inline constexpr bool kComplex = kOneOf<T, Complex<float>, Complex<double>>;

template <bool kCondition, typename T>
struct EnableIf {};
template <typename T>
struct EnableIf<true, T> {
  using Type = T;
};
template <bool kCondition, typename T = int>
using If = typename EnableIf<kCondition, T>::Type;

// Keeps a parameter out of template argument deduction.
template <typename T>
using Exactly = If<sizeof(T*) != 0, T>;

template <typename T>
struct Unqualify {
  using Type = T;
};
template <typename T>
struct Unqualify<const T> : Unqualify<T> {};
template <typename T>
struct Unqualify<volatile T> : Unqualify<T> {};
template <typename T>
struct Unqualify<const volatile T> : Unqualify<T> {};
template <typename T>
using Unqualified = typename Unqualify<T>::Type;

template <unsigned... kNumbers>
struct Sequence {};
template <unsigned kCount, unsigned... kNumbers>
struct MakeSequence : MakeSequence<kCount - 1, kCount - 1, kNumbers...> {};
template <unsigned... kNumbers>
struct MakeSequence<0, kNumbers...> {
  using Type = Sequence<kNumbers...>;
};

// The word at which parameter `kPosition` starts.
template <unsigned kPosition, typename... Parameters>
inline constexpr unsigned kFirstWord = 0;
template <unsigned kPosition, typename First, typename... Rest>
inline constexpr unsigned kFirstWord<kPosition, First, Rest...> =
    kPosition == 0 ? 0
                   : (sizeof(First) + 7) / 8 + kFirstWord<kPosition - (kPosition != 0), Rest...>;

// Room for a T, whatever its constructors.
template <typename T>
union Storage {
  __device__ Storage() {}
  Unqualified<T> value;
};

template <typename T>
__device__ __forceinline__ T Load(const void* bytes) {
  Storage<T> storage;
  memcpy(&storage.value, bytes, sizeof(T));
  return storage.value;
}

// A pointer from a launch's arguments, known to be to global memory. The optimiser forgets that of
// a plain cast; with __cvta_global_to_generic, NVRTC 13.0 never finishes some loops over structs.
template <typename T>
__device__ __forceinline__ T* Address(Word word) {
#ifdef WEFT_HOST_CODE
  return reinterpret_cast<T*>(word);
#else
  void* pointer;  // With T*, NVRTC 13.0 fails on a struct whose first member is a byte.
  asm("mov.u64 %0, %1;" : "=l"(pointer) : "l"(word));
  __builtin_assume(__isGlobal(pointer));
  return static_cast<T*>(pointer);
#endif
}

template <typename To, typename From>
__device__ __forceinline__ To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return Load<To>(&from);
}

}  // namespace weft
