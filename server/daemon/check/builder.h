// Builds the checked graph, with one entry for each distinct file, module, kernel and reduction,
// wherever it is written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "server/daemon/check/check.h"

namespace weft::check {

class GraphBuilder {
 public:
  GraphBuilder(CheckedGraph& checked, const Catalog& catalog)
      : checked_(checked), catalog_(catalog), formulas_(checked.graph.formulas) {}

  Graph& graph() { return checked_.graph; }
  CheckedGraph& checked() { return checked_; }
  const Catalog& catalog() const { return catalog_; }
  FormulaBuilder& formulas() { return formulas_; }

  uint32_t FileNumber(std::string_view file);
  const std::vector<std::string_view>& NamesIn(std::string_view body);
  // Whether one of the modules of Graph::scopes[scope] declares the name.
  bool ModulesDeclare(uint32_t scope, std::string_view name);

  // Returns the index in Graph::scopes of the modules of `message`, a graph within `source`.
  absl::StatusOr<uint32_t> ModuleScope(const v1::Graph& message, const GraphSource& source);

  // Returns the id of the kernel. `kernel` says whether this one use is on the host or on a device.
  KernelId UseKernel(Kernel kernel);
  void UseAgain(KernelId id, bool on_host, bool on_device);

  // `declared` is null for a built-in operator. Only those may have wide partials.
  ReductionId UseReduction(std::string_view name, const v1::Operator* declared,
                           const ElementType& type, uint32_t scope, bool has_wide_partials = false);
  // The operator on single elements, or null if the reduction has kernels instead.
  const Operator* ElementOperator(ReductionId reduction) const;

  absl::StatusOr<VariableId> AddVariable(Variable variable);

  // A short message can stand for many bundle members or fill bytes, so these enforce a limit on
  // each for the whole graph.
  absl::Status CountBundleMembers(uint64_t members);
  absl::Status CountFillBytes(uint64_t bytes);

  // Call this once all tasks have been added.
  void Finish();

 private:
  ModuleId AddModule(const Module& module);
  uint32_t AddScope(std::vector<ModuleId> modules);

  CheckedGraph& checked_;
  const Catalog& catalog_;
  FormulaBuilder formulas_;
  absl::flat_hash_map<std::string, uint32_t> files_;
  absl::node_hash_map<std::string, std::vector<std::string_view>> names_in_;
  absl::flat_hash_map<std::string, ModuleId> modules_;
  absl::flat_hash_map<const Module*, ModuleId> kept_modules_;
  absl::flat_hash_map<std::vector<ModuleId>, uint32_t> scopes_;
  absl::flat_hash_map<const v1::Graph*, uint32_t> scope_of_;
  absl::flat_hash_map<std::string, KernelId> kernels_;
  // By the operator's name, its declaration, the type's name and size, and the partials' width.
  absl::flat_hash_map<std::tuple<std::string, const v1::Operator*, std::string, uint32_t, bool>,
                      ReductionId>
      reductions_;
  absl::flat_hash_map<uint32_t, absl::flat_hash_set<std::string>> declared_names_;
  uint64_t pieces_ = 0;
  uint64_t bundle_members_ = 0;
  uint64_t fill_bytes_ = 0;
};

}  // namespace weft::check
