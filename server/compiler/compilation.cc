#include "server/compiler/compilation.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <thread>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/digest.h"
#include "server/compiler/cache.h"
#include "server/compiler/emit/generate.h"
#include "server/compiler/files.h"
#include "server/compiler/instrumented.h"
#include "server/compiler/kernel_group.h"
#include "server/compiler/module_set.h"
#include "server/compiler/record.h"
#include "server/compiler/runner.h"
#include "server/compiler/signature.h"
#include "server/compiler/source/tokens.h"
#include "server/compiler/unit.h"

namespace weft {
namespace {

using Sources = ModuleSet::Sources;

// Larger units would leave cores idle.
constexpr size_t kMaxUnitKernels = 48;

// One kernel on one target.
struct Request {
  KernelId id;
  Toolchain toolchain;
  bool on_cpu = false;
  Sources modules;
  uint32_t variable_group = 0;
  Unit::Member member;
  const BinaryModule* ptx = nullptr;
  bool is_spare = false;  // It is only there to keep its variable group's file the same.
};

uint32_t GroupNumber(std::string_view digest) {
  uint32_t number = 0;
  return absl::SimpleHexAtoi(digest.substr(0, 8), &number) && number != 0 ? number : 1;
}

std::string NameOf(const Kernel& kernel) {
  return std::visit(Overloaded{[&](const ForEachKernel&) {
                                 return kernel.task.empty() ? "for_each" : kernel.task;
                               },
                               [](const FusedKernel&) { return std::string("fused tasks"); },
                               [](const FoldKernel& fold) { return "fold " + fold.op.name; },
                               [](const auto& named) { return named.name; }},
                    kernel.code);
}

bool SetsSymbols(const Kernel& kernel) {
  const auto* global = std::get_if<GlobalKernel>(&kernel.code);
  return global != nullptr && !global->symbols.empty();
}

// Reads or builds the kernels of one graph.
class Compilation {
 public:
  Compilation(const Graph& graph, const CompileTools& tools, bool only_reads)
      : graph_(graph), tools_(tools), only_reads_(only_reads) {}

  absl::StatusOr<Readings> Read(const ModuleSet& modules) && {
    WEFT_RETURN_IF_ERROR(FindOrigins(modules));
    WEFT_RETURN_IF_ERROR(MakeRequests());
    WEFT_RETURN_IF_ERROR(BuildAll(UnitsForMissingKernels()));
    Readings readings(graph_.kernels.size());
    for (const Request& request : requests_)
      readings[request.id].push_back(records_.at(request.member.key));
    return readings;
  }

  absl::StatusOr<CompiledGraph> Build(const ModuleSet& modules) && {
    WEFT_RETURN_IF_ERROR(FindOrigins(modules));
    GroupByVariables();
    GroupByStaticVariables();
    WEFT_RETURN_IF_ERROR(MakeRequests());
    WEFT_RETURN_IF_ERROR(BuildAll(UnitsForMissingKernels()));
    std::erase_if(requests_, [](const Request& request) { return request.is_spare; });
    for (const Request& request : requests_) Deliver(request);
    WEFT_RETURN_IF_ERROR(AddKernelGroups(graph_, ChainableKernels(), tools_, result_));
    for (auto& [name, file] : files_) result_.files.push_back(std::move(file));
    return std::move(result_);
  }

 private:
  absl::Status FindOrigins(const ModuleSet& modules) {
    mentions_.resize(graph_.kernels.size());
    sources_.resize(graph_.kernels.size());
    result_.facts.resize(graph_.kernels.size());
    result_.ptx.resize(graph_.kernels.size());
    for (const Kernel& kernel : graph_.kernels) {
      const KernelId id =
          result_.code.Add({.name = NameOf(kernel), .parameter_bytes = ParameterBytes(kernel)});
      if (only_reads_ && !HoldsAny<ForEachKernel, GlobalKernel>(kernel.code)) continue;
      WEFT_ASSIGN_OR_RETURN(mentions_[id], MentionsOf(kernel));
      WEFT_ASSIGN_OR_RETURN(ModuleSet::Origin origin, modules.OriginOf(kernel, mentions_[id]));
      const auto* precompiled = std::get_if<ModuleSet::Precompiled>(&origin);
      if (precompiled == nullptr) {
        sources_[id] = std::get<Sources>(std::move(origin));
      } else if (!only_reads_) {
        WEFT_RETURN_IF_ERROR(UsePrecompiled(id, *precompiled));
      } else if (precompiled->module->pinned_ptx != nullptr) {
        WEFT_RETURN_IF_ERROR(AddPtxRequest(id, *precompiled, /*on_cpu=*/false, {}));
      }
    }
    return absl::OkStatus();
  }

  bool NeedsCpu(const Kernel& kernel) const {
    return kernel.on_host || (kernel.on_device && tools_.cuda_architecture == 0);
  }
  bool NeedsCuda(const Kernel& kernel) const {
    return kernel.on_device && tools_.cuda_architecture != 0;
  }

  absl::Status RefuseOnCpu(const Kernel& kernel, std::string_view what) const {
    return KernelError(
        kernel, absl::StrCat("the CPU can't run ", what, ", which \"", NameOf(kernel), "\" needs"),
        tools_.cuda_architecture == 0
            ? "use a daemon with a GPU, or give the device code as a .cu or .ptx module"
            : "place the task on a device");
  }

  absl::Status UsePrecompiled(KernelId id, const ModuleSet::Precompiled& precompiled) {
    const Kernel& kernel = graph_.kernels[id];
    const BinaryModule& binary = *precompiled.module;
    if (NeedsCpu(kernel) && binary.pinned_ptx == nullptr) {
      return RefuseOnCpu(kernel, binary.module->kind == Module::Kind::kCubin ? "a cubin module"
                                                                             : "a capture library");
    }
    if (!binary.variables.empty()) result_.facts[id].variable_group = GroupNumber(binary.file_name);
    WEFT_ASSIGN_OR_RETURN(std::vector<std::string> variables, VariablesSetBy(kernel, binary));
    if (NeedsCpu(kernel)) WEFT_RETURN_IF_ERROR(AddPtxRequest(id, precompiled, true, variables));
    if (!NeedsCuda(kernel)) return absl::OkStatus();
    if (!Hold(binary.file_name)) {
      WEFT_ASSIGN_OR_RETURN(files_[binary.file_name],
                            tools_.cache.Put(binary.file_name, binary.content));
    }
    result_.code[id].cuda = {.plain = {*files_[binary.file_name], precompiled.function->name},
                             .symbols = std::move(variables)};
    // Unless it is instrumented, its plain entry is the module's own, and this is only for its
    // variants.
    if (binary.pinned_ptx == nullptr || SetsSymbols(kernel)) return absl::OkStatus();
    return AddPtxRequest(id, precompiled, false, {});
  }

  static absl::StatusOr<std::vector<std::string>> VariablesSetBy(const Kernel& kernel,
                                                                 const BinaryModule& binary) {
    std::vector<std::string> names;
    if (!SetsSymbols(kernel)) return names;
    for (const SymbolUse& symbol : std::get<GlobalKernel>(kernel.code).symbols) {
      const auto found = BinaryModule::Find(binary.variables, symbol.name);
      if (found.size() != 1) {
        return KernelError(kernel, absl::StrCat("the module of \"", NameOf(kernel),
                                                "\" has no variable \"", symbol.name, "\""));
      }
      WEFT_RETURN_IF_ERROR(CheckSymbolSize(kernel, symbol, found[0]->bytes));
      names.push_back(found[0]->name);
    }
    return names;
  }

  absl::Status AddPtxRequest(KernelId id, const ModuleSet::Precompiled& precompiled, bool on_cpu,
                             std::vector<std::string> variables) {
    const Kernel& kernel = graph_.kernels[id];
    const auto& [binary, function] = precompiled;
    const uint32_t group = result_.facts[id].variable_group;
    WEFT_ASSIGN_OR_RETURN(const std::string identity,
                          on_cpu ? tools_.runner.Identity(Toolchain::kHost)
                                 : tools_.runner.Identity(Toolchain::kNvrtc).value_or(""));
    const bool batched = on_cpu ? group == 0 : kernel.repeated;
    std::string key =
        only_reads_
            ? DigestOf("read", binary->file_name, function->name)
            : DigestOf(identity, binary->file_name, function->name, InstrumentationOf(kernel),
                       absl::StrJoin(ParameterBytes(kernel), " "), absl::StrJoin(variables, " "),
                       absl::StrCat(on_cpu ? 0 : tools_.cuda_architecture, " ", batched));
    Recall(key);
    requests_.push_back({id,
                         Toolchain::kPtx,
                         on_cpu,
                         {},
                         group,
                         {&kernel, &mentions_[id], NameOf(kernel), std::move(key), batched,
                          function->name, std::move(variables)},
                         binary});
    return absl::OkStatus();
  }

  // Kernels that can see the same mutable variable form a variable group. They all get the same
  // modules, and a group number that depends on all of them.
  void GroupByVariables() {
    absl::flat_hash_map<const SourceModule*, const SourceModule*> parents;
    const auto root = [&](const SourceModule* module) {
      while (parents.at(module) != module) module = parents.at(module);
      return module;
    };
    for (KernelId id{}; id < sources_.NextId(); id = KernelId{Number(id) + 1}) {
      for (const SourceModule* module : sources_[id].value_or(Sources())) {
        const Kernel& kernel = graph_.kernels[id];
        if (module->outline.has_mutable_variables || SetsSymbols(kernel) ||
            (kernel.on_host && module->outline.has_host_statics)) {
          parents[module] = module;
        }
      }
    }
    const auto has_variables = [&](const SourceModule* module) { return parents.contains(module); };
    IdVector<KernelId, const SourceModule*> anchors;
    for (const std::optional<Sources>& sources : sources_) {
      const SourceModule* anchor = nullptr;
      for (const SourceModule* module : sources.value_or(Sources())) {
        if (!has_variables(module)) continue;
        if (anchor == nullptr) anchor = module;
        parents[root(module)] = root(anchor);
      }
      anchors.Add(anchor);
    }
    std::map<const SourceModule*, std::vector<KernelId>> groups;
    for (KernelId id{}; id < anchors.NextId(); id = KernelId{Number(id) + 1}) {
      if (anchors[id] != nullptr) groups[root(anchors[id])].push_back(id);
    }
    for (const auto& [anchor, ids] : groups) {
      absl::btree_set<const SourceModule*> modules;
      absl::btree_set<std::string> contents;
      for (const KernelId id : ids) {
        modules.insert(sources_[id]->begin(), sources_[id]->end());
        const Kernel& kernel = graph_.kernels[id];
        contents.insert(
            DigestOf(ContentOf(id, WithChecks(kernel, false), /*on_cpu=*/false, kernel.repeated),
                     absl::StrCat(kernel.on_host, kernel.on_device)));
      }
      const std::string digest =
          Digest(std::vector<std::string_view>(contents.begin(), contents.end()));
      for (const KernelId id : ids) {
        sources_[id] = Sources(modules.begin(), modules.end());
        group_digests_[id] = digest;
        result_.facts[id].variable_group = GroupNumber(digest);
      }
    }
  }

  // The tasks of one for_each share its body's static variables, and so run in order too.
  void GroupByStaticVariables() {
    for (KernelId id{}; id < sources_.NextId(); id = KernelId{Number(id) + 1}) {
      const auto* for_each = std::get_if<ForEachKernel>(&graph_.kernels[id].code);
      if (for_each == nullptr || !for_each->body.contains("static") ||
          result_.facts[id].variable_group != 0) {
        continue;
      }
      const std::string function =
          absl::StrCat("__device__ void body() {", CleanText(for_each->body), "\n}");
      if (!OutlineOf({&function, 1}).has_mutable_variables) continue;
      group_digests_[id] = ContentOf(id, graph_.kernels[id], /*on_cpu=*/false, /*batched=*/false);
      result_.facts[id].variable_group = GroupNumber(group_digests_[id]);
    }
  }

  // A digest of the source that is compiled for a kernel. The text's position in its file counts
  // only if the code can observe it.
  std::string ContentOf(KernelId id, const Kernel& kernel, bool on_cpu, bool batched) const {
    UnitText text(Toolchain::kNvrtc, on_cpu, /*with_locations=*/mentions_[id].knows_its_location);
    (only_reads_ ? GenerateProbe : GenerateKernel)(kernel, {"key"}, 1, text);
    std::vector<std::string_view> parts = PreludesOf(kernel, mentions_[id], on_cpu, only_reads_);
    const std::string instrumentation = only_reads_ ? "read" : InstrumentationOf(kernel);
    parts.insert(parts.end(), {text.source(), batched ? "batched" : "plain", instrumentation});
    if (on_cpu && MayBeHostCode(id)) parts.emplace_back("with host code");
    for (const SourceModule* module : *sources_[id]) parts.push_back(module->digest);
    return Digest(parts);
  }

  bool MayBeHostCode(KernelId id) const {
    const Kernel& kernel = graph_.kernels[id];
    return kernel.on_host && !std::holds_alternative<GlobalKernel>(kernel.code) && !kernel.simple &&
           !sources_[id]->empty();
  }

  absl::StatusOr<std::string> KeyOf(KernelId id, const Kernel& kernel, Toolchain toolchain,
                                    bool on_cpu, bool batched) const {
    WEFT_ASSIGN_OR_RETURN(const std::string identity, tools_.runner.Identity(toolchain));
    const auto group = group_digests_.find(id);
    // The host's compiler finishes the CPU's code, and NVRTC assembles the variants of nvcc's.
    WEFT_ASSIGN_OR_RETURN(const std::string finisher,
                          on_cpu ? tools_.runner.Identity(Toolchain::kHost)
                          : toolchain == Toolchain::kNvcc
                              ? tools_.runner.Identity(Toolchain::kNvrtc).value_or("")
                              : std::string());
    return DigestOf(kRecordFormat, identity, finisher, ContentOf(id, kernel, on_cpu, batched),
                    absl::StrCat(on_cpu ? 0 : tools_.cuda_architecture),
                    group == group_digests_.end() ? "" : group->second);
  }

  absl::Status MakeRequests() {
    for (KernelId id{}; id < sources_.NextId(); id = KernelId{Number(id) + 1}) {
      if (!sources_[id]) continue;
      const Kernel& kernel = graph_.kernels[id];
      const bool needs_nvcc = std::ranges::any_of(*sources_[id], &SourceModule::needs_nvcc);
      const Toolchain toolchain = needs_nvcc ? Toolchain::kNvcc : Toolchain::kNvrtc;
      // A variable group keeps its variables from graph to graph only while its file is the same.
      // So that has each function both with and without checks, whichever these tasks need.
      std::vector<const Kernel*> forms = {&kernel};
      if (result_.facts[id].variable_group != 0 &&
          std::holds_alternative<GlobalKernel>(kernel.code) && !kernel.pointers.empty()) {
        const bool is_checked = kernel.pointers[0].is_checked;
        forms.insert(is_checked ? forms.begin() : forms.end(),
                     &spares_.emplace_back(WithChecks(kernel, !is_checked)));
      }
      for (const Kernel* form : forms) {
        if (NeedsCpu(kernel))
          WEFT_RETURN_IF_ERROR(AddRequest(id, *form, toolchain, /*on_cpu=*/true));
        if (NeedsCuda(kernel))
          WEFT_RETURN_IF_ERROR(AddRequest(id, *form, toolchain, /*on_cpu=*/false));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddRequest(KernelId id, const Kernel& kernel, Toolchain toolchain, bool on_cpu) {
    const uint32_t group = result_.facts[id].variable_group;
    const bool is_fold = std::holds_alternative<FoldKernel>(kernel.code);
    // Only a __global__ function's PTX is searched for uses of its group's variables.
    const bool may_be_batched =
        is_fold || group == 0 || (!on_cpu && std::holds_alternative<GlobalKernel>(kernel.code));
    // On the CPU a batched entry costs nothing.
    const bool batched = !only_reads_ && may_be_batched && (is_fold || kernel.repeated || on_cpu);
    WEFT_ASSIGN_OR_RETURN(std::string key, KeyOf(id, kernel, toolchain, on_cpu, batched));
    if (!Recall(key) && !batched && group == 0 && !only_reads_) {
      WEFT_ASSIGN_OR_RETURN(std::string batched_key, KeyOf(id, kernel, toolchain, on_cpu, true));
      if (Recall(batched_key)) key = std::move(batched_key);
    }
    requests_.push_back({id,
                         toolchain,
                         on_cpu,
                         *sources_[id],
                         group,
                         {&kernel, &mentions_[id], NameOf(kernel), std::move(key), batched},
                         nullptr,
                         &kernel != &graph_.kernels[id]});
    return absl::OkStatus();
  }

  bool Hold(const std::string& name) {
    if (name.empty() || files_.contains(name)) return true;
    FileCache::File file = tools_.cache.Find(name);
    return file != nullptr && files_.emplace(name, std::move(file)).second;
  }

  bool HoldFilesOf(const KernelRecord& record) {
    return Hold(record.code.plain.path) && Hold(record.code.batched.path) && Hold(record.ptx.path);
  }

  // Whether the cache has a kernel and all its files.
  bool Recall(const std::string& key) {
    if (records_.contains(key)) return true;
    std::optional<KernelRecord> record = FindRecord(tools_.cache, key);
    if (!record || !HoldFilesOf(*record)) return false;
    records_[key] = *std::move(record);
    return true;
  }

  std::vector<Unit> UnitsForMissingKernels() {
    // The kernels of a variable group must all come from one file, or all be compiled again.
    std::map<std::pair<bool, uint32_t>, absl::flat_hash_set<std::string>> group_files;
    for (const Request& request : requests_) {
      if (request.variable_group == 0) continue;
      const auto record = records_.find(request.member.key);
      group_files[{request.on_cpu, request.variable_group}].insert(
          record == records_.end() ? "" : record->second.unit_file());
    }
    std::vector<Unit> units;
    std::map<std::tuple<bool, Sources, const BinaryModule*, uint32_t, bool, bool, bool>, size_t>
        open_units;
    absl::flat_hash_set<std::string_view> keys;
    absl::flat_hash_set<KernelId> compiled;
    for (const Request& request : requests_) {
      const bool in_group = request.variable_group != 0;
      if (records_.contains(request.member.key) &&
          (!in_group || group_files[{request.on_cpu, request.variable_group}].size() == 1)) {
        continue;
      }
      if (request.ptx == nullptr || request.on_cpu) compiled.insert(request.id);
      if (!keys.insert(request.member.key).second) continue;
      // A unit's kernels must agree on whether floats are contracted. One that may be host code is
      // alone, unless it shares variables, since the others may be able to be only device code.
      const bool may_be_host_code =
          request.on_cpu && request.ptx == nullptr && MayBeHostCode(request.id);
      const auto kind = std::tuple(
          request.on_cpu, request.modules, request.ptx, request.variable_group,
          request.member.kernel->simple, may_be_host_code && !in_group,
          !in_group && std::holds_alternative<GlobalKernel>(request.member.kernel->code));
      const auto [open, is_new] = open_units.emplace(kind, units.size());
      if (is_new) {
        units.push_back(
            {request.toolchain, request.on_cpu, request.ptx, request.modules, {}, in_group});
      }
      Unit& unit = units[open->second];
      unit.members.push_back(request.member);
      unit.may_be_host_code |= may_be_host_code;
      unit.is_only_read = only_reads_;
      if (!in_group && (request.member.mentions->has_directives || may_be_host_code ||
                        unit.members.size() == kMaxUnitKernels)) {
        open_units.erase(open);
      }
    }
    result_.kernels_compiled = compiled.size();
    return units;
  }

  absl::Status BuildAll(const std::vector<Unit>& units) {
    std::vector<absl::StatusOr<BuiltUnit>> built(units.size(), BuiltUnit());
    std::atomic<size_t> next = 0;
    const auto build = [&] {
      for (size_t at = next++; at < units.size(); at = next++) {
        built[at] = BuildUnit(units[at], tools_);
        if (!built[at].ok()) next = units.size();
      }
    };
    {
      std::vector<std::jthread> helpers;
      while (helpers.size() + 1 <
             std::min<size_t>(units.size(), std::thread::hardware_concurrency())) {
        helpers.emplace_back(build);
      }
      build();
    }
    for (size_t at = 0; at < units.size(); ++at) {
      WEFT_RETURN_IF_ERROR(built[at].status());
      for (size_t member = 0; member < built[at]->records.size(); ++member) {
        const std::string& key = units[at].members[member].key;
        const KernelRecord& record = records_[key] = std::move(built[at]->records[member]);
        if (!HoldFilesOf(record)) {
          return absl::UnavailableError("another process emptied the compile cache; try again");
        }
        WEFT_RETURN_IF_ERROR(PutRecord(tools_.cache, key, record));
      }
    }
    return absl::OkStatus();
  }

  void Deliver(const Request& request) {
    const Kernel& kernel = graph_.kernels[request.id];
    const KernelRecord& record = records_.at(request.member.key);
    KernelCode& both = result_.code[request.id];
    TargetCode& code = request.on_cpu ? both.cpu : both.cuda;
    code = record.code;
    if (!record.ptx.path.empty())
      result_.ptx[request.id] = {*files_.at(record.ptx.path), record.ptx.symbol};
    const bool wants_table = kernel.repeated || std::holds_alternative<FoldKernel>(kernel.code);
    if (!wants_table) code.batched = {};
    for (EntryPoint* entry : {&code.plain, &code.batched}) {
      if (!entry->path.empty()) entry->path = *files_.at(entry->path);
    }
    // A batch must work wherever the kernel runs. The CPU's request comes before the GPU's.
    const uint32_t threads = wants_table ? record.max_batched_threads : 0;
    uint32_t& limit = result_.facts[request.id].max_batched_threads;
    limit = &code == &both.cuda && NeedsCpu(kernel) ? std::min(limit, threads) : threads;
  }

  std::vector<ChainableKernel> ChainableKernels() const {
    std::vector<ChainableKernel> chainables;
    for (const Request& request : requests_) {
      const std::optional<StageCode>& stage = records_.at(request.member.key).stage;
      if (stage) chainables.push_back({request.id, request.member.key, &*stage});
    }
    return chainables;
  }

  const Graph& graph_;
  const CompileTools tools_;
  const bool only_reads_;

  IdVector<KernelId, Mentions> mentions_;
  IdVector<KernelId, std::optional<Sources>> sources_;  // Unset for a precompiled kernel.
  absl::flat_hash_map<KernelId, std::string> group_digests_;
  std::vector<Request> requests_;
  std::deque<Kernel> spares_;
  absl::flat_hash_map<std::string, KernelRecord> records_;   // By key.
  absl::flat_hash_map<std::string, FileCache::File> files_;  // By name.
  CompiledGraph result_;
};

}  // namespace

Kernel WithChecks(Kernel kernel, bool is_checked) {
  for (Pointer& pointer : kernel.pointers) pointer.is_checked = is_checked;
  return kernel;
}

absl::StatusOr<Readings> ReadKernels(const Graph& graph, const ModuleSet& modules,
                                     const CompileTools& tools) {
  return Compilation(graph, tools, /*only_reads=*/true).Read(modules);
}

absl::StatusOr<CompiledGraph> BuildKernels(const Graph& graph, const ModuleSet& modules,
                                           const CompileTools& tools) {
  return Compilation(graph, tools, /*only_reads=*/false).Build(modules);
}

}  // namespace weft
