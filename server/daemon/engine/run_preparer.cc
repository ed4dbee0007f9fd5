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

absl::StatusOr<std::shared_ptr<PreparedRun>> RunPreparer::Prepare(RunShape shape) {
  WEFT_RETURN_IF_ERROR(CheckPassNames(shape.disabled_passes));
  // A checked task runs alone, so that a fault can be traced to it.
  for (const Pass& pass : Passes()) {
    if (shape.check && pass.name != "prune") shape.disabled_passes.emplace_back(pass.name);
  }
  SortUnique(shape.disabled_passes);
  std::ranges::stable_sort(shape.bound, {}, &RunShape::Bound::variable);
  JobShape job_shape{{},          std::move(shape.inputs),          std::move(shape.outputs),
                     shape.check, std::move(shape.disabled_passes), shape.stops_often,
                     shape.start};
  auto run = std::make_shared<PreparedRun>();
  absl::flat_hash_map<const StoredData*, uint32_t> arrays;
  for (const RunShape::Bound& bound : shape.bound) {
    const auto [array, fresh] = arrays.emplace(bound.data.get(), arrays.size());
    job_shape.bindings.push_back(
        {bound.variable, array->second, bound.initial_value, bound.carried});
    if (!fresh) continue;
    run->uses.push_back({bound.data});
    for (StoredPiece& piece : bound.data->pieces) run->pieces.push_back({&piece, array->second});
  }
  WEFT_ASSIGN_OR_RETURN(run->charge,
                        plans_.ChargeForRun(run->pieces.size(), shape.start.has_value()));
  run->plan_set = plans_.PlanSetFor(std::move(shape.program), std::move(job_shape));
  for (size_t array = 0; array < run->uses.size(); ++array)
    run->uses[array].exclusive = run->plan_set->written_arrays[array];
  for (const KernelFacts& facts : run->plan_set->program->compiled.facts) {
    if (facts.variable_group == 0) continue;
    DataRef variables = VariablesOf(facts.variable_group);
    if (arrays.emplace(variables.get(), arrays.size()).second)
      run->uses.push_back({std::move(variables), /*exclusive=*/true});
  }
  return run;
}

std::shared_ptr<PreparedRun> RunPreparer::PrepareRest(const PreparedRun& run,
                                                      const JobProgress& progress) {
  const JobShape& old = run.plan_set->shape;
  RunShape shape{.program = run.plan_set->program,
                 .inputs = old.inputs,
                 .outputs = old.outputs,
                 .check = old.check,
                 .disabled_passes = old.disabled_passes,
                 .stops_often = old.stops_often,
                 .start = progress.point};
  for (const JobShape::Binding& binding : old.bindings) {
    if (!binding.carried)
      shape.bound.push_back(
          {binding.variable, run.uses[binding.array].data, binding.initial_value});
  }
  for (const auto& [variable, data] : progress.carried)
    shape.bound.push_back({.variable = variable, .data = data, .carried = true});
  return *Prepare(std::move(shape));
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
  RunShape shape{.program = std::move(program), .bound = {{VariableId{0}, std::move(data)}}};
  (upload ? shape.inputs : shape.outputs).push_back(VariableId{0});
  return *Prepare(std::move(shape));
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
