// Says which registers an instruction sets, and where a kernel's parameters lie.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Tells a register from all others of its function.
using RegisterId = std::pair<uint32_t, std::string_view>;

// Returns nothing unless the operand is a register, or an address in one.
std::optional<RegisterId> RegisterIn(const Function& function, const Operand& operand);

// The operands that an instruction sets, in order.
std::vector<const Operand*> ResultsOf(const Instruction& instruction);

constexpr uint64_t kMaxArgumentBytes = 32 << 10;  // No GPU takes more.

// Where a kernel's parameter starts among its arguments; core/graph/kernel.h has the layout.
uint64_t ArgumentOffset(const Function& entry, size_t parameter);

// Finds where a kernel loads its arguments: by a parameter's name, or through a register that only
// ever holds a parameter's address.
class ArgumentLoads {
 public:
  struct Source {
    uint32_t parameter = 0;
    uint64_t at = 0;  // Among the arguments.
  };

  // The function must have been verified, and must outlive this. Only an entry has arguments.
  explicit ArgumentLoads(const Function& function);

  std::optional<Source> SourceOf(const Instruction& instruction) const;
  // Where an operand points among the arguments, if that is known.
  std::optional<Source> TargetOf(const Operand& address) const;
  // Whether the instruction takes a parameter's address, and only such loads use that.
  bool OnlyServesLoads(const Instruction& instruction) const;

 private:
  const Function& function_;
  absl::flat_hash_map<RegisterId, std::optional<Source>> addresses_;
  absl::flat_hash_set<RegisterId> used_otherwise_;
};

}  // namespace weft::ptx
