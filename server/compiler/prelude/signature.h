// Turns types into constants that the compiler's caller reads from the compiled file.
#pragma once

#include "server/compiler/prelude/traits.h"
#include "server/compiler/prelude/type_code.h"

namespace weft {

template <typename T, typename = int>
inline constexpr unsigned kSizeOrZero = 0;
template <typename T>
inline constexpr unsigned kSizeOrZero<T, If<!kSame<T, void> && sizeof(T) != 0>> = sizeof(T);

template <typename T, typename = int>
struct KindOf {
  static constexpr TypeCode::Kind kKind = kSame<T, void>             ? TypeCode::kVoid
                                          : kSame<T, bool>           ? TypeCode::kBool
                                          : kOneOf<T, float, double> ? TypeCode::kReal
                                          : kSame<T, __half>         ? TypeCode::kFloat16
                                          : kSame<T, __nv_bfloat16>  ? TypeCode::kBfloat16
                                                                     : TypeCode::kOther;
};
template <typename T>
struct KindOf<T, If<kInteger<T>>> {
  static constexpr TypeCode::Kind kKind = T(-1) < T(0) ? TypeCode::kSigned : TypeCode::kUnsigned;
};
template <typename T>
struct KindOf<T, If<__is_enum(T)>> : KindOf<__underlying_type(T)> {};

template <typename T>
struct Pointee {
  static constexpr TypeCode kCode = {KindOf<Unqualified<T>>::kKind, kSizeOrZero<Unqualified<T>>, 1,
                                     kSame<T, const T>};
};
template <typename T, decltype(sizeof 0) kCount>
struct Pointee<T[kCount]> : Pointee<T> {};

template <typename T>
struct Parameter {
  static constexpr TypeCode kCode = {KindOf<T>::kKind, sizeof(T), 0, 0};
};
template <typename T>
struct Parameter<T*> : Pointee<T> {};
template <typename T>
struct Parameter<T* __restrict__> : Pointee<T> {};

template <unsigned kCount>
struct TypeCodes {
  TypeCode codes[kCount];
};

// The parameters of a kernel, kEnd, and then the variables that its task sets.
template <typename Kernel, typename... Variables>
struct Signature;
template <typename... Parameters, typename... Variables>
struct Signature<void (*)(Parameters...), Variables...> {
  using Codes = TypeCodes<sizeof...(Parameters) + 1 + sizeof...(Variables)>;
  static constexpr Codes kCodes = {
      {Parameter<Parameters>::kCode..., TypeCode{},
       TypeCode{TypeCode::kOther, sizeof(Variables), 0, kSame<Variables, const Variables>}...}};
};
template <typename... Parameters, typename... Variables>
struct Signature<void (*)(Parameters...) noexcept, Variables...>
    : Signature<void (*)(Parameters...), Variables...> {};

}  // namespace weft
