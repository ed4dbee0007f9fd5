// Gives a kernel's operands as expressions of C++.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// "unsigned short" and the like.
std::string IntegerType(uint32_t bits, bool is_signed = false);
// The type of a variable that stands for a register.
std::string RegisterType(uint32_t bits);
// Extends or cuts an expression of one such type to another.
std::string Resized(const std::string& value, uint32_t bits, uint32_t wanted, bool is_signed);

class LiftedNames {
 public:
  explicit LiftedNames(const Function& entry) : entry_(entry) {}

  static bool IsLiftable(const Variable& variable);

  // The size of a register or a special register that C++ can name, or else 0.
  uint32_t BitsOf(const Operand& operand) const;
  // Takes an operand that has such a size, or a variable in local memory.
  std::string NameOf(const Operand& operand);
  // Returns an expression of RegisterType(type.bits), unless C++ can't name the operand.
  std::optional<std::string> Read(const Operand& operand, Type type);
  // Returns a statement that sets a register of any size, as a load of `type` would.
  std::optional<std::string> Write(const Operand& target, const std::string& value, Type type);

  // Of all that has been named.
  std::string Declarations() const;

 private:
  const Function& entry_;
  std::map<std::pair<uint32_t, std::string>, size_t> numbers_;
};

}  // namespace weft::ptx
