// Gives C++ names to the functions and variables that translated code uses, and lays out shared
// memory. No name from the PTX reaches the C++.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/compiler/ptx/ir.h"
#include "server/protocol/cpu_abi.h"

namespace weft::ptx {

// Where a function or a variable is.
struct Symbol {
  std::string address;  // A char*, unless it is shared. Then it is an offset.
  bool is_shared = false;
  const Function* function = nullptr;
};

// The module must outlive this.
class Symbols {
 public:
  explicit Symbols(const Module& module);

  const Function* FindEntry(std::string_view name) const;
  // Each of these adds its symbol, and what that needs, to the declarations.
  absl::StatusOr<Symbol> Use(std::string_view name);
  // For a variable in the shared, global or constant space. Kernels never run in the same block, so
  // the shared variables of one, its `owner`, may lie where another's do.
  absl::StatusOr<Symbol> Use(const Variable& variable, const Function* owner = nullptr);

  // Returns null once every function that was used has been taken.
  const Function* TakeFunction();
  std::string NameOf(const Function& function) { return NameOf(&function, "f"); }

  // All that must come before the functions' definitions.
  std::string Declarations() const { return prototypes_ + definitions_; }

 private:
  std::string NameOf(const void* definition, std::string_view prefix);
  absl::StatusOr<Symbol> UseFunction(const Function& function);
  absl::StatusOr<uint32_t> PlaceShared(const Variable& variable, const Function* owner);
  absl::Status Define(const Variable& variable, std::string_view name);
  absl::StatusOr<std::string> InitialValue(std::span<const std::string> tokens,
                                           const Variable& variable);

  absl::flat_hash_map<std::string_view, const Definition*> by_name_;
  absl::flat_hash_map<const void*, uint32_t> numbers_;
  absl::flat_hash_map<const void*, Symbol> used_;
  std::vector<const Function*> untaken_;
  std::string prototypes_;
  std::string definitions_;
  int depth_ = 0;  // Of variables whose initial values name each other.

  // Kernels' own variables grow up from the start of the static part, and the rest down from its
  // end.
  absl::flat_hash_map<const Function*, uint64_t> owned_bytes_;
  uint64_t most_owned_bytes_ = 0;
  uint64_t common_bytes_ = 0;
};

}  // namespace weft::ptx
