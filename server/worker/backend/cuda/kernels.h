#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/worker/backend/backend.h"
#include "server/worker/backend/cuda/machine.h"

namespace weft::cuda {

// Loads a tenant's kernels for one execution queue. A lookup returns INVALID_ARGUMENT if the step
// doesn't fit the kernel or the GPU.
class Kernels {
 public:
  Kernels(Machine& machine, const Executable& executable);

  absl::StatusOr<CUfunction> FunctionFor(const LaunchStep& launch, Place place);
  absl::StatusOr<char*> VariableFor(const SymbolStep& symbol, Place place);

 private:
  using Entry = EntryPoint TargetCode::*;

  absl::StatusOr<CUmodule> Module(const KernelCode& code, const std::string& path, Place place);
  absl::StatusOr<CUfunction> Find(const KernelCode& code, Entry which, Place place);

  Machine& machine_;
  const Executable& executable_;
  std::set<std::string> paths_with_symbol_steps_;
  std::map<std::pair<std::string, Place>, Machine::Module> modules_;
  std::map<std::pair<const EntryPoint*, Place>, CUfunction> functions_;
};

}  // namespace weft::cuda
