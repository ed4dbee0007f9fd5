// A graph message on its way through weftd: parsed, checked, written as source, and planned.

#include "absl/log/absl_check.h"
#include "core/footprint/accesses.h"
#include "core/plan/planner.h"
#include "server/compiler/emit/generate.h"
#include "server/compiler/module_set.h"
#include "server/compiler/source/mentions.h"
#include "server/daemon/check/check.h"
#include "server/daemon/check/packed_tasks.h"
#include "server/daemon/check/structure_key.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/mutate_message.h"

namespace weft::fuzz {
namespace {

// Larger graphs are allowed, and only slow the search.
constexpr uint64_t kMostPiecesToPlan = 500;

class EmptyCatalog final : public check::Catalog {
 public:
  int DeviceCount() const override { return 2; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle&) const override {
    return absl::NotFoundError("there is no such data");
  }
  std::shared_ptr<const Module> FindModule(uint64_t) const override { return nullptr; }
  std::shared_ptr<const check::GraphSource> FindGraph(uint64_t) const override { return nullptr; }
};

absl::Status GenerateSources(const Graph& graph) {
  for (const Module& module : graph.modules) {
    if (module.kind == Module::Kind::kPtx)
      return absl::UnimplementedError("only weft-compile reads PTX");
  }
  WEFT_ASSIGN_OR_RETURN(const ModuleSet modules, ModuleSet::Of(graph, nullptr));
  for (const Kernel& kernel : graph.kernels) {
    WEFT_ASSIGN_OR_RETURN(const Mentions mentions, MentionsOf(kernel));
    WEFT_ASSIGN_OR_RETURN(const ModuleSet::Origin origin, modules.OriginOf(kernel, mentions));
    if (std::holds_alternative<ModuleSet::Precompiled>(origin)) continue;
    UnitText text(Toolchain::kNvrtc, /*on_cpu=*/false);
    GenerateProbe(kernel, {"k"}, 1, text);
    GenerateKernel(kernel, {"k"}, 1, text);
  }
  return absl::OkStatus();
}

void PlanWithAndWithoutRoom(const check::CheckedGraph& checked) {
  uint64_t pieces = 0;
  for (const Variable& variable : checked.graph.variables) pieces += variable.layout.PieceCount();
  if (pieces > kMostPiecesToPlan) return;

  IdVector<KernelId, KernelFacts> facts;
  while (facts.size() < checked.graph.kernels.size()) {
    facts.Add({.max_batched_threads = 1024,
               .kernel_group = 1,
               .chain_member = static_cast<uint32_t>(facts.size()),
               .max_chained_threads = 1024,
               .may_loop = true,
               .max_looping_blocks = 8});
  }
  JobShape shape = {.outputs = checked.interface.outputs};
  for (const auto& values : checked.values) shape.inputs.push_back(values.variable);
  const IdVector<PieceId, EntryState> no_stored_data;
  for (const uint64_t budget : {uint64_t{1} << 40, uint64_t{1} << 16}) {
    PlanJob({checked.graph, facts, shape, no_stored_data, {budget, budget}}).IgnoreError();
  }
}

}  // namespace

void Try(std::string_view input) {
  v1::RegisterGraphRequest request;
  if (!check::ParsePacking(input, request)) return;
  absl::StatusOr<check::CheckedGraph> checked =
      check::CheckGraph(std::move(*request.mutable_graph()), EmptyCatalog());
  if (!checked.ok()) return;
  ABSL_CHECK(!check::StructureKey(checked->graph).empty());
  if (GenerateSources(checked->graph).ok() && InferAccesses(checked->graph).ok())
    PlanWithAndWithoutRoom(*checked);
}

}  // namespace weft::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  weft::v1::RegisterGraphRequest request;
  return weft::fuzz::MutateMessage(request, {data, most}, size, seed);
}
