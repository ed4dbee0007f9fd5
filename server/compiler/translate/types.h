// PTX's types as the translated code spells them; see prelude/translated/numbers.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

struct CppType {
  // Takes a modifier such as "u32". Returns nothing unless it names a type that the CPU has.
  static std::optional<CppType> Named(std::string_view modifier);
  // The type of a variable that holds a register.
  static std::optional<CppType> Holding(Type type);
  static std::optional<CppType> Integer(uint32_t bits, bool is_signed = false);

  std::string_view name;
  uint32_t bits = 0;
  bool is_float = false;
  bool is_signed = false;
  std::string_view element;  // Set for a pair, such as f16x2, which is held in a U32.
};

constexpr CppType kPredicate = {"bool", 1};
constexpr CppType kU32 = {"U32", 32};
constexpr CppType kS32 = {"S32", 32, false, true};
constexpr CppType kU64 = {"U64", 64};

// Returns an expression for the same bits as another type, as the prelude's As gives them.
std::string Reinterpret(std::string_view value, const CppType& from, const CppType& to);

// Returns a PTX number as a C++ expression of that type, or nothing if it is no number.
std::optional<std::string> NumberAs(std::string_view number, const CppType& type);

}  // namespace weft::ptx
