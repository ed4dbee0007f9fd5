// Writes the operands of one function's instructions as C++.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "server/compiler/ptx/ir.h"
#include "server/compiler/translate/symbols.h"
#include "server/compiler/translate/types.h"

namespace weft::ptx {

// What can't be written is noted in status(), and the text is then of no use. That spares each
// instruction's writer a check after every operand.
class Operands {
 public:
  Operands(const Function& function, Symbols& symbols) : function_(function), symbols_(symbols) {}

  const Function& function() const { return function_; }

  // Makes `instruction` the one that at() and Refuse() are about.
  void MoveTo(const Instruction& instruction) { instruction_ = &instruction; }
  const Operand& at(size_t position);
  // Notes that the CPU can't run the instruction, and returns an empty string.
  std::string Refuse();
  const absl::Status& status() const { return status_; }

  // An expression of that type.
  std::string Read(const Operand& operand, const CppType& type);
  std::string Read(size_t position, const CppType& type) { return Read(at(position), type); }
  // A statement that sets a register to a value of that type.
  std::string Write(const Operand& operand, const CppType& type, std::string_view value);
  // A char* for an operand in brackets. `is_shared` says that the instruction names that space.
  std::string Pointer(const Operand& operand, bool is_shared);
  // A char* for a result or an argument of a call: a parameter's variable, or a register.
  std::string PointerTo(const Operand& operand);
  // What a name of the module, or of a variable in memory, stands for.
  Symbol SymbolOf(const Operand& operand);
  bool IsRegister(const Operand& operand, uint32_t bits = 0) const;

  // A number for Converge. It grows through the function, and a kernel's own are the highest, so
  // that lanes which are behind, or in a call, go first.
  uint32_t NextSite() { return (function_.is_entry ? 1U << 31 : 0) + ++sites_; }
  bool uses_grid_workspace() const { return uses_grid_workspace_; }

  // Of the registers and variables that the operands have named.
  std::string Declarations() const;

 private:
  struct Register {
    std::string name;
    CppType type;
  };

  Register RegisterOf(const Operand& operand);
  std::string ReadSpecial(const Operand& operand);
  std::string LocalAddress(const Operand& operand, const Variable& variable);

  const Function& function_;
  Symbols& symbols_;
  const Instruction* instruction_ = nullptr;
  absl::Status status_;
  absl::btree_map<std::string, std::string> declarations_;  // By name.
  uint32_t sites_ = 0;
  bool uses_grid_workspace_ = false;
};

}  // namespace weft::ptx
