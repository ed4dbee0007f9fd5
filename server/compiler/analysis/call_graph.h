// Finds the functions and variables that a kernel uses.
#pragma once

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// A kernel, and all else that it needs of its module, in the module's order.
struct Closure {
  const Function* entry = nullptr;
  std::vector<const Definition*>
      needs;  // A function may be there twice: its prototype comes first.

  // Visits the entry, and each other function that has a body.
  void ForEachFunction(absl::FunctionRef<void(const Function&)> visit) const;
};

// The module must outlive this.
class CallGraph {
 public:
  explicit CallGraph(const Module& module);

  // Fails if there is no such kernel, or if any of its code is opaque. Code that takes a function's
  // address is, since a copy of the function would have another.
  absl::StatusOr<Closure> ClosureOf(std::string_view entry) const;

 private:
  absl::flat_hash_map<std::string_view, std::vector<const Definition*>> by_name_;
};

}  // namespace weft::ptx
