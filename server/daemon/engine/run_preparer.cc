#include "server/daemon/engine/run_preparer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/plan/passes/passes.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

absl::Status CheckPassNames(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::contains(Passes(), name, &Pass::name)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("there is no pass named \"", name, "\"\n  the passes are ",
                     absl::StrJoin(Passes(), ", ",
                                   [](std::string* out, const Pass& pass) { *out += pass.name; })));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<PreparedRun>> RunPreparer::Prepare(
    std::shared_ptr<const Program> program, JobShape shape, std::span<const DataRef> arrays) {
  WEFT_RETURN_IF_ERROR(CheckPassNames(shape.disabled_passes));
  // A checked task runs alone, so that a fault can be traced to it.
  for (const Pass& pass : Passes()) {
    if (shape.check && pass.name != "prune") shape.disabled_passes.emplace_back(pass.name);
  }
  SortUnique(shape.disabled_passes);

  // Runs that differ only in their data must get equal shapes, so that they share plans.
  std::ranges::stable_sort(shape.bindings, {}, &JobShape::Binding::variable);
  auto run = std::make_shared<PreparedRun>();
  absl::flat_hash_map<const StoredData*, uint32_t> numbers;
  for (JobShape::Binding& binding : shape.bindings) {
    const DataRef& data = arrays[binding.array];
    const auto [number, fresh] = numbers.emplace(data.get(), numbers.size());
    binding.array = number->second;
    if (!fresh) continue;
    run->uses.push_back({data});
    for (StoredPiece& piece : data->pieces) run->pieces.push_back({&piece, binding.array});
  }
  WEFT_ASSIGN_OR_RETURN(run->charge,
                        plans_.ChargeForRun(run->pieces.size(), shape.start.has_value()));
  run->plan_set = plans_.PlanSetFor(std::move(program), std::move(shape));
  for (size_t array = 0; array < run->uses.size(); ++array)
    run->uses[array].exclusive = run->plan_set->written_arrays[array];
  for (const KernelFacts& facts : run->plan_set->program->compiled.facts) {
    if (facts.variable_group == 0) continue;
    DataRef variables = VariablesOf(facts.variable_group);
    if (numbers.emplace(variables.get(), numbers.size()).second)
      run->uses.push_back({std::move(variables), /*exclusive=*/true});
  }
  return run;
}

std::shared_ptr<PreparedRun> RunPreparer::PrepareRest(const PreparedRun& run,
                                                      const JobProgress& progress) {
  JobShape shape = run.shape();
  shape.start = progress.point;
  std::erase_if(shape.bindings, [](const JobShape::Binding& binding) { return binding.carried; });
  std::vector<DataRef> arrays;
  for (const DataUse& use : run.uses) arrays.push_back(use.data);
  for (const auto& [variable, data] : progress.carried) {
    shape.bindings.push_back(
        {.variable = variable, .array = static_cast<uint32_t>(arrays.size()), .carried = true});
    arrays.push_back(data);
  }
  return *Prepare(run.program(), std::move(shape), arrays);
}

std::shared_ptr<PreparedRun> RunPreparer::PrepareTransfer(DataRef data, bool upload) {
  const uint64_t bytes = data->layout.bytes();
  std::shared_ptr<const Program> program = transfers_[bytes].lock();
  if (!program) {
    Program fresh;
    fresh.graph.variables.Add({.name = "data", .layout = {.shape = {static_cast<int64_t>(bytes)}}});
    program = std::make_shared<const Program>(std::move(fresh));
    absl::erase_if(transfers_, [](const auto& entry) { return entry.second.expired(); });
    transfers_[bytes] = program;
  }
  JobShape shape{.bindings = {{VariableId{0}}}};
  (upload ? shape.inputs : shape.outputs).push_back(VariableId{0});
  return *Prepare(std::move(program), std::move(shape), {&data, 1});
}

// Data of no bytes that stands for a module's variables. Graphs with the same code share them, so
// their jobs must not overlap.
DataRef RunPreparer::VariablesOf(uint32_t group) {
  if (DataRef known = variables_[group].lock()) return known;
  absl::erase_if(variables_, [](const auto& entry) { return entry.second.expired(); });
  DataRef data = data_store_.Declare("module variables", {.shape = {0}});
  variables_[group] = data;
  return data;
}

}  // namespace weft
