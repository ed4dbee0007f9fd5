// Gives a kernel's operands as expressions of C++.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// "unsigned short" and the like.
std::string IntegerType(uint32_t bits, bool is_signed = false);
// Extends or cuts an expression of one such type to another.
std::string Resized(const std::string& value, uint32_t bits, uint32_t wanted, bool is_signed);

class LiftedNames {
 public:
  explicit LiftedNames(const Function& entry) : entry_(entry) {}

  static bool IsLiftable(const Variable& variable);

  // The names from now on are those of this one of the function's threads.
  void SetItem(uint32_t item) { item_ = item; }

  // The size of a register or a special register that C++ can name, or else 0.
  uint32_t BitsOf(const Operand& operand) const;
  // Takes an operand that has such a size, or a variable in local memory.
  std::string NameOf(const Operand& operand);
  // Returns an expression of IntegerType(type.bits), unless C++ can't name the operand.
  std::optional<std::string> Read(const Operand& operand, Type type);
  // Returns a statement that sets a register of any size, as a load of `type` would.
  std::optional<std::string> Write(const Operand& target, const std::string& value, Type type);

  // Of all that has been named.
  std::string Declarations() const;

 private:
  const Function& entry_;
  std::map<std::tuple<uint32_t, std::string, uint32_t>, size_t> numbers_;
  uint32_t item_ = 0;
};

}  // namespace weft::ptx
