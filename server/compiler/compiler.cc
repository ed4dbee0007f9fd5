#include "server/compiler/compiler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "core/footprint/accesses.h"
#include "core/footprint/run_proofs.h"
#include "core/memory/range_allocator.h"
#include "server/compiler/arguments.h"
#include "server/compiler/compilation.h"
#include "server/compiler/files.h"
#include "server/compiler/front_end.h"
#include "server/compiler/fusions.h"
#include "server/compiler/specialised.h"
#include "server/compiler/unit.h"

namespace weft {
namespace {

// The kernel has been read, so it has an origin.
ModuleSet::Origin OriginOf(const Kernel& kernel, const ModuleSet& modules) {
  return modules.OriginOf(kernel, MentionsOf(kernel).value()).value();
}

bool CountsAsOpaque(const Kernel& kernel, const ModuleSet::Origin& origin, const Summary& summary) {
  if (const auto* sources = std::get_if<ModuleSet::Sources>(&origin))
    return std::ranges::any_of(*sources, &SourceModule::is_unchecked);
  // A copy of the kernel with checks would be in another file, and so have other variables.
  return std::get<ModuleSet::Precompiled>(origin).module->module->is_unchecked ||
         summary.uses_variables || !std::get<GlobalKernel>(kernel.code).symbols.empty();
}

void KeepSummaries(const Readings& readings, const ModuleSet& modules, Graph& graph) {
  graph.summaries.assign(readings.size(), {});
  for (KernelId id{}; id < readings.NextId(); id = KernelId{Number(id) + 1}) {
    for (const KernelRecord& record : readings[id]) {
      const Summary& summary = record.reading.summary;
      const bool is_opaque =
          CountsAsOpaque(graph.kernels[id], OriginOf(graph.kernels[id], modules), summary);
      graph.summaries[id].push_back(is_opaque ? Summary() : summary);
    }
  }
}

bool IsNearVariables(const ModuleSet& modules, const Graph& graph, KernelId id) {
  const Kernel& kernel = graph.kernels[id];
  const ModuleSet::Origin origin = OriginOf(kernel, modules);
  const auto* sources = std::get_if<ModuleSet::Sources>(&origin);
  const auto has_variables = [](const SourceModule* module) {
    return module->outline.has_mutable_variables;
  };
  const auto* body = std::get_if<ForEachKernel>(&kernel.code);
  return sources != nullptr && (std::ranges::any_of(*sources, has_variables) ||
                                (body != nullptr && body->body.contains("static") &&
                                 graph.summaries[id][0].uses_variables));
}

// Variables last from graph to graph while their file is the same, so that mustn't depend on the
// tasks' sizes. A __global__ function is built both with all its checks and with none.
void SettleChecksNearVariables(Kernel& kernel) {
  const auto* body = std::get_if<ForEachKernel>(&kernel.code);
  const bool is_checked =
      body != nullptr || std::ranges::any_of(kernel.pointers, &Pointer::is_checked);
  for (size_t at = 0; at < kernel.pointers.size(); ++at) {
    Pointer& pointer = kernel.pointers[at];
    pointer.is_checked = is_checked;
    if (body != nullptr && body->rank > 0 && body->names[at].kind == BodyName::Kind::kWrite &&
        body->names[at].reach == BodyName::Reach::kAnywhere)
      pointer.sharing = std::max(pointer.sharing, Pointer::Sharing::kPossible);
  }
}

// Loops run side by side through their kernels' batched entries.
void AskForBatchedEntries(Graph& graph) {
  const auto is_while = [](const Task& task) {
    return std::holds_alternative<WhileTask>(task.work);
  };
  if (std::ranges::count_if(graph.tasks, is_while) < 2) return;
  for (const Task& task : graph.tasks) {
    if (!is_while(task)) continue;
    for (const TaskId id : std::get<WhileTask>(task.work).body) {
      if (ArgumentsOf(graph.tasks[id]) != nullptr)
        graph.kernels[KernelOf(graph.tasks[id])].repeated = true;
      const auto fusion = std::ranges::lower_bound(graph.fusions, id, {}, &Fusion::first);
      if (fusion != graph.fusions.end() && fusion->first == id)
        graph.kernels[fusion->kernel].repeated = true;
    }
  }
}

void AddUncheckedForms(const ModuleSet& modules, Graph& graph) {
  for (const KernelId id : KernelsThatRunsMayProve(graph)) {
    if (IsNearVariables(modules, graph, id)) continue;
    const KernelId form = graph.kernels.Add(WithChecks(graph.kernels[id], false));
    graph.kernels[id].unchecked = form;
  }
}

// Each access may fetch a sector of its own.
uint32_t BytesOfAThread(const Summary& summary) {
  constexpr uint32_t kSectorBytes = 32;
  const bool may_repeat =
      std::ranges::contains(summary.expressions, Expression::Op::kPass, &Expression::op) ||
      std::ranges::contains(summary.uses, MemoryUse::Kind::kEscape, &MemoryUse::kind);
  return summary.is_opaque || may_repeat ? 0 : kSectorBytes * summary.uses.size();
}

void NoteBytesOfThreads(const Graph& graph, CompiledGraph& compiled) {
  for (KernelId id{}; id < graph.summaries.NextId(); id = KernelId{Number(id) + 1}) {
    const Kernel& kernel = graph.kernels[id];
    if (!std::holds_alternative<GlobalKernel>(kernel.code) || graph.summaries[id].empty()) continue;
    compiled.facts[kernel.unchecked.value_or(id)].bytes_of_a_thread =
        compiled.facts[id].bytes_of_a_thread = BytesOfAThread(graph.summaries[id].back());
  }
}

absl::Status CheckRoomForChecks(const Kernel& kernel) {
  constexpr uint64_t kMaxBytes = 32760;
  uint64_t bytes = 0;
  for (const uint32_t one : ParameterBytes(kernel)) bytes += RoundUp(one, kArgumentAlignment);
  if (bytes <= kMaxBytes) return absl::OkStatus();
  return KernelError(kernel,
                     absl::StrCat("with its checks the task has ", bytes,
                                  " bytes of arguments, and the most is ", kMaxBytes),
                     "split the task, or pass its values in an array");
}

}  // namespace

struct Compiler::State {
  explicit State(const CompilerOptions& options)
      : cuda_architecture(options.cuda_architecture),
        cache(options.cache_directory, options.cache_bytes),
        runner(options.program, options.time_limit, cache) {}

  std::string NameOfNote(std::string_view key) const {
    return DigestOf(key, absl::StrCat(cuda_architecture)) + ".note";
  }

  const int cuda_architecture;
  FileCache cache;
  CompileRunner runner;
};

Compiler::Compiler(CompilerOptions options) : state_(std::make_unique<State>(options)) {}

Compiler::~Compiler() = default;

absl::StatusOr<CompiledGraph> Compiler::Compile(Graph& graph, absl::Time deadline) {
  WEFT_RETURN_IF_ERROR(state_->runner.CheckNotStopped());
  FrontEnd front_end;
  const CompileTools tools = {state_->cuda_architecture, state_->runner, state_->cache, deadline,
                              front_end};
  WEFT_ASSIGN_OR_RETURN(const ModuleSet modules, ModuleSet::Of(graph, &tools));
  WEFT_ASSIGN_OR_RETURN(const Readings readings, ReadKernels(graph, modules, tools));
  KeepSummaries(readings, modules, graph);
  WEFT_RETURN_IF_ERROR(BindArguments(readings, graph));
  WEFT_RETURN_IF_ERROR(InferAccesses(graph));
  for (KernelId id{}; id < graph.kernels.NextId(); id = KernelId{Number(id) + 1}) {
    if (graph.kernels[id].pointers.empty()) continue;
    if (IsNearVariables(modules, graph, id)) SettleChecksNearVariables(graph.kernels[id]);
    WEFT_RETURN_IF_ERROR(CheckRoomForChecks(graph.kernels[id]));
  }
  FindFusions(modules, graph);
  AskForBatchedEntries(graph);
  AddUncheckedForms(modules, graph);
  WEFT_ASSIGN_OR_RETURN(CompiledGraph compiled, BuildKernels(graph, modules, tools));
  NoteBytesOfThreads(graph, compiled);
  return compiled;
}

absl::StatusOr<CompiledGraph> Compiler::Specialise(const Graph& graph,
                                                   const CompiledGraph& compiled,
                                                   std::span<const SpecialisedKernel> kernels,
                                                   absl::Time deadline) {
  WEFT_RETURN_IF_ERROR(state_->runner.CheckNotStopped());
  FrontEnd front_end;
  return BuildSpecialised(
      graph, compiled, kernels,
      {state_->cuda_architecture, state_->runner, state_->cache, deadline, front_end});
}

std::string Compiler::NameOf(const CompiledGraph& compiled,
                             std::span<const SpecialisedKernel> kernels) {
  return DigestOfSpecialised(compiled, kernels);
}

void Compiler::Remember(std::string_view key, std::string_view text) {
  state_->cache.Put(state_->NameOfNote(key), text).IgnoreError();
}

std::string Compiler::Recall(std::string_view key) {
  const FileCache::File file = state_->cache.Find(state_->NameOfNote(key));
  return file == nullptr ? "" : ReadWholeFile(*file).value_or("");
}

uint64_t Compiler::ShrinkCache(uint64_t bytes) { return state_->cache.Shrink(bytes); }

void Compiler::Stop() { state_->runner.Stop(); }

}  // namespace weft
