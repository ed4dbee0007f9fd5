#include "server/worker/backend/cpu/step_runner.h"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/plan/chain_table.h"
#include "server/worker/backend/cpu/calls/calls.h"
#include "server/worker/backend/cpu/crash.h"
#include "server/worker/backend/cpu/grid/grid.h"
#include "server/worker/backend/cpu/memory_steps.h"
#include "server/worker/backend/program.h"

namespace weft::cpu {
namespace {

// An error that RunGrid reports leaves the process usable, so it must not be ABORTED.
absl::Status Contained(const absl::Status& status) {
  return absl::IsAborted(status) ? absl::FailedPreconditionError(status.message()) : status;
}

const Label* FirstTask(const Plan& plan, const Step& step) {
  return step.tasks.empty() ? nullptr : &plan.labels[step.tasks.front()];
}

bool IsSet(const char* guard) { return *reinterpret_cast<const uint64_t*>(guard) != 0; }

// Returns the table with no blocks in each row whose guard is clear.
std::string ApplyGuards(std::string_view table, uint32_t rows) {
  std::string applied(table);
  const size_t row_bytes = table.size() / rows;
  for (size_t at = 0; at < table.size(); at += row_bytes) {
    const char* guard = nullptr;
    std::memcpy(static_cast<void*>(&guard), &table[at + row_bytes - sizeof guard], sizeof guard);
    if (!IsSet(guard)) std::memset(&applied[at], 0, sizeof(RowHeader));
  }
  return applied;
}

// Runs the calls in parallel, and returns the error of the lowest-numbered one that fails.
absl::Status RunEach(size_t count, absl::FunctionRef<absl::Status(size_t)> run) {
  if (count == 1) return run(0);
  std::vector<absl::Status> statuses(count);
  tbb::parallel_for(size_t{0}, count, [&](size_t number) { statuses[number] = run(number); });
  const auto failed = std::ranges::find(statuses, false, &absl::Status::ok);
  return failed == statuses.end() ? absl::OkStatus() : *failed;
}

}  // namespace

StepRunner::StepRunner(const Executable& executable, const BoundPlan& bound)
    : executable_(executable), bound_(bound), targets_(bound.step_count()) {
  for (uint32_t id = 0; id < bound.step_count(); ++id) {
    if (const auto* symbol = std::get_if<SymbolStep>(&bound.step(BoundStepId{id}).action)) {
      paths_with_symbol_steps_.insert(executable.code[symbol->kernel].cpu.plain.path);
    }
  }
}

absl::Status StepRunner::Prepare(BoundStepId id) {
  const absl::StatusOr<void*> target = FindTarget(bound_.step(id));
  targets_[id] = target.value_or(nullptr);
  return Blame(bound_.plan(), bound_.step(id), target.status());
}

absl::StatusOr<void*> StepRunner::FindTarget(const Step& step) {
  if (const auto* launch = std::get_if<LaunchStep>(&step.action)) {
    if (launch->stages == 0) return FindEntry(launch->kernel, step);
    const ChainTable table(*launch, launch->arguments.bytes);
    for (uint32_t row = 0; row < launch->rows; ++row) {
      const ChainHeader header = table.header(row);
      if (header.blocks == 0 || chained_entries_.contains({header.kernel, step.place})) continue;
      WEFT_ASSIGN_OR_RETURN(void* entry, FindEntry(header.kernel, step));
      chained_entries_[{header.kernel, step.place}] = entry;
    }
    return nullptr;
  }
  if (const auto* symbol = std::get_if<SymbolStep>(&step.action)) {
    const KernelCode& code = executable_.code[symbol->kernel];
    const std::string& name =
        symbol->symbol < code.cpu.symbols.size() ? code.cpu.symbols[symbol->symbol] : "";
    WEFT_ASSIGN_OR_RETURN(void* found, Find(code, code.cpu.plain.path, name, step.place));
    return VariableAddress(found);
  }
  if (std::holds_alternative<CaptureStep>(step.action)) {
    return absl::InvalidArgumentError("a capture needs a CUDA device");
  }
  return nullptr;
}

absl::StatusOr<void*> StepRunner::FindEntry(KernelId kernel, const Step& step) {
  const auto& launch = std::get<LaunchStep>(step.action);
  const KernelCode& code = executable_.code[kernel];
  const EntryPoint& entry =
      launch.rows > 0 && launch.stages == 0 ? code.cpu.batched : code.cpu.plain;
  WEFT_ASSIGN_OR_RETURN(void* found, Find(code, entry.path, entry.symbol, step.place));
  // A launch without blocks has its shape checked, and does nothing.
  LaunchShape trial = launch.shape;
  trial.grid = {0, 0, 0};
  WEFT_RETURN_IF_ERROR(RunGrid(found, trial, 0, ""));
  return found;
}

absl::StatusOr<void*> StepRunner::Find(const KernelCode& code, const std::string& path,
                                       const std::string& symbol, Place place) {
  if (path.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("kernel \"", code.name, "\" has no code for the CPU"));
  }
  std::unique_ptr<Library>& library = libraries_[{path, place}];
  if (library == nullptr) {
    WEFT_ASSIGN_OR_RETURN(library, Library::Open(path, paths_with_symbol_steps_.contains(path)));
  }
  if (void* found = library->Find(symbol)) return found;
  return absl::InvalidArgumentError(
      absl::StrCat("the module of kernel \"", code.name, "\" has no \"", symbol, "\""));
}

absl::Status StepRunner::RunPart(BoundStepId id, uint32_t first, uint32_t end) const {
  const Plan& plan = bound_.plan();
  const Step& step = bound_.step(id);
  // The queue reports a failed check. Later steps would only work on junk.
  if (bound_.HasFailed()) return absl::OkStatus();
  if (const auto* launch = std::get_if<LaunchStep>(&step.action); launch && launch->stages > 0) {
    for (uint32_t stage = first; stage < end && !bound_.HasFailed(); ++stage)
      WEFT_RETURN_IF_ERROR(RunStage(id, stage));
    return absl::OkStatus();
  }
  if (const auto* verify = std::get_if<VerifyStep>(&step.action)) {
    const char* b =
        verify->test == VerifyStep::Test::kIntact ? nullptr : bound_.AddressOf(verify->b);
    return Holds(*verify, bound_.AddressOf(verify->a), b) ? absl::OkStatus()
                                                          : Problem(plan, verify->failure);
  }
  const Suspect suspect(FirstTask(plan, step));
  absl::Status status;
  if (const auto* launch = std::get_if<LaunchStep>(&step.action)) {
    const std::string_view arguments = bound_.arguments(id);
    status = launch->is_guarded ? RunGrid(targets_[id], launch->shape, launch->rows,
                                          ApplyGuards(arguments, launch->rows))
                                : RunGrid(targets_[id], launch->shape, launch->rows, arguments);
  } else if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
    Copy(*copy, bound_.AddressOf(copy->from), bound_.AddressOf(copy->to));
  } else if (const auto* fill = std::get_if<FillStep>(&step.action)) {
    Fill(*fill, bound_.arguments(id), bound_.AddressOf(fill->to));
  } else if (const auto* moves = std::get_if<MovesStep>(&step.action)) {
    const auto runs = [&](const auto& one) {
      const std::optional<Address> guard = one.guard.address();
      return !guard || IsSet(bound_.AddressOf(*guard));
    };
    for (const CopyStep& one : moves->copies) {
      if (runs(one)) Copy(one, bound_.AddressOf(one.from), bound_.AddressOf(one.to));
    }
    for (const FillStep& one : moves->fills) {
      if (runs(one)) Fill(one, one.value.bytes, bound_.AddressOf(one.to));
    }
  } else if (const auto* symbol = std::get_if<SymbolStep>(&step.action)) {
    std::memcpy(targets_[id], bound_.AddressOf(symbol->from), plan.buffers[symbol->from].bytes);
  } else if (const auto* call = std::get_if<CallStep>(&step.action)) {
    status = RunCalls(*call);
  }
  return Blame(plan, step, Contained(status));
}

// Adjacent rows of the same task and kernel run as one table.
absl::Status StepRunner::RunStage(BoundStepId id, uint32_t stage) const {
  const Plan& plan = bound_.plan();
  const Step& step = bound_.step(id);
  const auto& launch = std::get<LaunchStep>(step.action);
  const ChainTable table(launch, bound_.arguments(id));
  struct Stretch {
    ChainHeader first;
    uint32_t rows = 0;
    std::string bytes;
  };
  std::vector<Stretch> stretches;
  for (uint32_t row = stage * table.width(); row < (stage + 1) * table.width(); ++row) {
    const ChainHeader header = table.header(row);
    if (header.blocks == 0) continue;
    if (stretches.empty() || stretches.back().first.kernel != header.kernel ||
        stretches.back().first.task != header.task) {
      stretches.push_back({header});
    }
    const RowHeader plain = {header.grid(), header.blocks};
    stretches.back().bytes.append(reinterpret_cast<const char*>(&plain), sizeof plain);
    stretches.back().bytes += table.arguments(row);
    ++stretches.back().rows;
  }
  return RunEach(stretches.size(), [&](size_t number) {
    const auto& [first, rows, bytes] = stretches[number];
    const bool known = first.task != kUnknownTask;
    const Suspect suspect(known ? &plan.labels[first.task] : FirstTask(plan, step));
    const absl::Status status =
        RunGrid(chained_entries_.at({first.kernel, step.place}), launch.shape, rows, bytes);
    if (status.ok()) return status;
    return Blame(plan, {.tasks = known ? LabelIds{first.task} : step.tasks}, Contained(status));
  });
}

absl::Status StepRunner::RunCalls(const CallStep& call) const {
  const CallAddresses all = bound_.AddressesOf(call);
  const size_t operands = all.operands.size() / call.count;
  return RunEach(call.count, [&](size_t number) {
    const auto own = std::span(all.operands).subspan(number * operands, operands);
    return RunCall(call, {{own.begin(), own.end()}, all.factors});
  });
}

}  // namespace weft::cpu
