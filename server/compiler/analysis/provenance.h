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

  // The entry must have been verified, and must outlive this.
  explicit Provenance(const Function& entry);

  // For an operand with items, those of them all.
  Words Of(const Operand& operand) const;

 private:
  const Function& entry_;
  absl::flat_hash_map<RegisterId, Words> words_;
};

}  // namespace weft::ptx
