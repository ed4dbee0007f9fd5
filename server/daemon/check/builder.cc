#include "server/daemon/check/builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/memory/heap_budget.h"
#include "server/compiler/source/source_module.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/structure_key.h"
#include "server/daemon/check/values.h"

namespace weft::check {

uint32_t GraphBuilder::FileNumber(std::string_view file) {
  if (file.empty()) return 0;
  const auto [entry, added] = files_.try_emplace(file, graph().files.size());
  if (added) graph().files.emplace_back(file);
  return entry->second;
}

const std::vector<std::string_view>& GraphBuilder::NamesIn(std::string_view body) {
  const auto [entry, added] = names_in_.try_emplace(body);
  if (added) entry->second = MentionedNames(entry->first);
  return entry->second;
}

bool GraphBuilder::ModulesDeclare(uint32_t scope, std::string_view name) {
  const auto [entry, added] = declared_names_.try_emplace(scope);
  for (const ModuleId id : added ? graph().scopes[scope] : std::vector<ModuleId>()) {
    const Module& module = graph().modules[id];
    if (module.kind != Module::Kind::kSource && module.kind != Module::Kind::kNvccSource) continue;
    const absl::StatusOr<SourceModule> source = SourceModule::From(module, id);
    if (!source.ok()) continue;  // Compiling will say what is wrong.
    for (const auto& [declared, file] : source->outline.names) entry->second.insert(declared);
  }
  return entry->second.contains(name);
}

ModuleId GraphBuilder::AddModule(const Module& module) {
  const auto [entry, added] = modules_.try_emplace(StructureKey(module), graph().modules.NextId());
  if (added) graph().modules.Add(module);
  return entry->second;
}

uint32_t GraphBuilder::AddScope(std::vector<ModuleId> modules) {
  const auto [entry, added] = scopes_.try_emplace(modules, graph().scopes.size());
  if (added) graph().scopes.push_back(std::move(modules));
  return entry->second;
}

absl::StatusOr<uint32_t> GraphBuilder::ModuleScope(const v1::Graph& message,
                                                   const GraphSource& source) {
  if (const auto known = scope_of_.find(&message); known != scope_of_.end()) return known->second;
  constexpr int kMaxModules = 4096;
  if (message.modules_size() > kMaxModules) {
    return MakeError(absl::StatusCode::kResourceExhausted, {},
                     absl::StrCat("the graph has over ", kMaxModules, " modules"), "join some");
  }
  std::vector<ModuleId> modules;
  for (const v1::Module& module : message.modules()) {
    ModuleId id{};
    if (module.has_id()) {
      const Module* kept = source.modules.at(module.id()).get();
      const auto [entry, added] = kept_modules_.try_emplace(kept);
      if (added) entry->second = AddModule(*kept);
      id = entry->second;
    } else {
      WEFT_ASSIGN_OR_RETURN(const Module given, ToModule(module));
      id = AddModule(given);
    }
    if (!std::ranges::contains(modules, id)) modules.push_back(id);
  }
  return scope_of_[&message] = AddScope(std::move(modules));
}

KernelId GraphBuilder::UseKernel(Kernel kernel) {
  const auto [entry, added] = kernels_.try_emplace(StructureKey(kernel), graph().kernels.NextId());
  if (added) return graph().kernels.Add(std::move(kernel));
  UseAgain(entry->second, kernel.on_host, kernel.on_device);
  return entry->second;
}

void GraphBuilder::UseAgain(KernelId id, bool on_host, bool on_device) {
  Kernel& known = graph().kernels[id];
  known.on_host |= on_host;
  known.on_device |= on_device;
  known.repeated = true;
}

ReductionId GraphBuilder::UseReduction(std::string_view name, const v1::Operator* declared,
                                       const ElementType& type, uint32_t scope,
                                       bool has_wide_partials) {
  const auto [entry, added] = reductions_.try_emplace(
      std::tuple(std::string(name), declared, type.Name(), type.bytes(), has_wide_partials),
      graph().reductions.NextId());
  if (!added) return entry->second;

  Reduction reduction{.name = std::string(name), .has_wide_partials = has_wide_partials};
  if (declared == nullptr) {
    // It needs no module, so that every graph shares its compiled code.
    reduction.fold = UseKernel(
        {.code = FoldKernel{type, {.name = reduction.name, .has_wide_partials = has_wide_partials}},
         .scope = AddScope({})});
    return graph().reductions.Add(std::move(reduction));
  }
  reduction.commutative = declared->commutative();
  const Location location = ToLocation(declared->location());
  const auto use = [&](decltype(Kernel::code) code) {
    return UseKernel({.code = std::move(code), .location = location, .scope = scope});
  };
  if (declared->combine_kernel().empty()) {
    reduction.fold = use(FoldKernel{type,
                                    {reduction.name, declared->identity(), declared->combine(),
                                     declared->commutative(), location}});
  } else {
    const ArgumentType target{ArgumentType::Kind::kWritePointer, type, 8};
    const ArgumentType later{ArgumentType::Kind::kReadPointer, type, 8};
    const ArgumentType count{ArgumentType::Kind::kValue, {.dtype = DType::kI64}, 8};
    reduction.init =
        use(GlobalKernel{.name = declared->init_kernel(), .arguments = {target, count}});
    reduction.combine =
        use(GlobalKernel{.name = declared->combine_kernel(), .arguments = {target, later, count}});
  }
  return graph().reductions.Add(std::move(reduction));
}

const Operator* GraphBuilder::ElementOperator(ReductionId reduction) const {
  const Graph& graph = checked_.graph;
  const std::optional<KernelId>& fold = graph.reductions[reduction].fold;
  return fold ? &std::get<FoldKernel>(graph.kernels[*fold].code).op : nullptr;
}

absl::StatusOr<VariableId> GraphBuilder::AddVariable(Variable variable) {
  HeapBudget::Check();
  pieces_ += variable.layout.PieceCount();
  if (pieces_ <= kMaxGraphPieces) return graph().variables.Add(std::move(variable));
  return MakeError(absl::StatusCode::kResourceExhausted,
                   {.location = variable.location, .data = variable.name},
                   absl::StrCat("with ", Quote(variable.name), " the graph has over ",
                                kMaxGraphPieces, " arrays and tiles"),
                   "use larger tiles");
}

absl::Status GraphBuilder::CountBundleMembers(uint64_t members) {
  constexpr uint64_t kMaxMembers = 1 << 23;
  bundle_members_ += members;
  if (bundle_members_ <= kMaxMembers) return absl::OkStatus();
  return MakeError(absl::StatusCode::kResourceExhausted, {},
                   absl::StrCat("the bundles that the graph's tasks name have over ", kMaxMembers,
                                " members in all"),
                   "name only the members that a task needs");
}

absl::Status GraphBuilder::CountFillBytes(uint64_t bytes) {
  constexpr uint64_t kMaxBytes = 256 << 20;
  fill_bytes_ += bytes;
  if (fill_bytes_ <= kMaxBytes) return absl::OkStatus();
  return MakeError(absl::StatusCode::kResourceExhausted, {},
                   absl::StrCat("the values of the graph's fills have over ", kMaxBytes, " bytes"),
                   "set large structs in a for_each");
}

void GraphBuilder::Finish() {
  std::vector<ParameterId>& counts = checked_.interface.counts;
  std::ranges::sort(counts);
  counts.erase(std::ranges::unique(counts).begin(), counts.end());

  // Partials may be folded wherever the graph has work.
  const auto on_host = [](const Task& task) { return task.place == Place::kHost; };
  if (std::ranges::none_of(graph().tasks, on_host)) return;
  for (const Reduction& reduction : graph().reductions) {
    graph().kernels[reduction.fold.value_or(reduction.init)].on_host = true;
    graph().kernels[reduction.fold.value_or(reduction.combine)].on_host = true;
  }
}

}  // namespace weft::check
