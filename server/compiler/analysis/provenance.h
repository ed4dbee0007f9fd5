// Finds which of a kernel's arguments each register's value may be computed from. A value that is
// loaded from memory comes from none: a pointer can only get there by escaping.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/analysis/registers.h"

namespace weft::ptx {

class Provenance {
 public:
  using Words = std::vector<uint32_t>;  // The numbers of 8-byte words of the arguments, sorted.
  struct Origin {
    Words words;
    bool may_be_loaded = false;  // As a pointer, from memory or from a function's parameter.
    bool may_be_named = false;   // It may point at a variable.
  };

  // The function must have been verified, and must outlive this.
  explicit Provenance(const Function& function);

  // For an operand with items, that of them all.
  Origin Of(const Operand& operand) const;
  // The arguments whose values the instruction puts where they can't be followed.
  Words EscapesIn(const Instruction& instruction) const;

 private:
  const Function& function_;
  const ArgumentLoads arguments_;
  absl::flat_hash_map<RegisterId, Origin> origins_;
};

}  // namespace weft::ptx
