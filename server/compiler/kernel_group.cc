#include "server/compiler/kernel_group.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "core/plan/chain_table.h"
#include "server/compiler/emit/inline_ptx.h"
#include "server/compiler/files.h"
#include "server/compiler/prelude.h"
#include "server/compiler/record.h"

namespace weft {
namespace {

constexpr char kEntry[] = "weft_chained";

// A chain saves under a microsecond a launch, and its entry takes a tenth of a second to compile.
constexpr uint64_t kLeastSmallTasks = 8;
constexpr uint64_t kPassesOfALoop = 4;  // How many times a task in a loop counts.
// A thread of a for_each may have several indices.
constexpr int64_t kMaxSmallIndices = 4 * kMaxSmallLaunchBlocks * kGeneratedBlockThreads;

// These bound the time that a graph's kernel groups take to compile.
constexpr size_t kMaxKernels = 64;
constexpr size_t kMaxMembers = 32;
constexpr size_t kMaxGroupTextBytes = 256 << 10;
constexpr size_t kMaxUnrolledTextBytes = 12 << 10;  // See RunChain.
// With its rows and its dynamic shared memory, an entry stays within the 48 KiB that every GPU
// allows.
constexpr uint32_t kMaxGroupSharedBytes = 26 << 10;

constexpr int kFirstWithClusters = 90;
constexpr uint32_t kClusterBlocks = 8;  // The most that every GPU with clusters has.

// How often each kernel is launched with few blocks.
IdVector<KernelId, uint64_t> SmallUses(const Graph& graph) {
  IdVector<KernelId, uint64_t> uses(graph.kernels.size());
  std::vector<bool> in_loop(graph.tasks.size());
  const auto small_weight = [&](TaskId id) -> uint64_t {
    const auto& work = graph.tasks[id].work;
    const auto* loop = std::get_if<ForEachTask>(&work);
    const auto* kernel = std::get_if<KernelTask>(&work);
    const bool small = (loop == nullptr || loop->count <= kMaxSmallIndices) &&
                       (kernel == nullptr || kernel->shape.grid.Volume() <= kMaxSmallLaunchBlocks);
    return !small ? 0 : in_loop[Number(id)] ? kPassesOfALoop : 1;
  };
  for (TaskId id{}; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    const auto mark = [&](const std::vector<TaskId>& body, bool repeats) {
      for (const TaskId inner : body) in_loop[Number(inner)] = repeats;
    };
    std::visit(Overloaded{[&](const ForEachTask& task) { uses[task.kernel] += small_weight(id); },
                          [&](const KernelTask& task) { uses[task.kernel] += small_weight(id); },
                          [&](const RepeatTask& loop) { mark(loop.body, true); },
                          [&](const WhileTask& loop) { mark(loop.body, true); },
                          [&](const IfTask& branch) {
                            mark(branch.then_body, in_loop[Number(id)]);
                            mark(branch.else_body, in_loop[Number(id)]);
                          },
                          [](const auto&) {}},
               graph.tasks[id].work);
  }
  for (const Fusion& fusion : graph.fusions) uses[fusion.kernel] += small_weight(fusion.first);
  for (KernelId id{}; id < uses.NextId(); id = KernelId{Number(id) + 1}) {
    if (const std::optional<KernelId> form = graph.kernels[id].unchecked) uses[*form] = uses[id];
  }
  return uses;
}

// A launch with any other block than its kernel demands must fail, and in a chain it wouldn't.
std::vector<ChainableKernel> WithTheirRequiredBlocks(const Graph& graph,
                                                     std::span<const ChainableKernel> all) {
  IdVector<KernelId, std::optional<Dim3>> required(graph.kernels.size());
  for (const ChainableKernel& chainable : all)
    required[chainable.id] = chainable.code->required_block;
  std::set<KernelId> mismatched;
  for (const Task& task : graph.tasks) {
    const auto* launch = std::get_if<KernelTask>(&task.work);
    if (launch != nullptr &&
        required[launch->kernel].value_or(launch->shape.block) != launch->shape.block) {
      mismatched.insert(launch->kernel);
      mismatched.insert(graph.kernels[launch->kernel].unchecked.value_or(launch->kernel));
    }
  }
  std::vector<ChainableKernel> kept;
  std::ranges::copy_if(all, std::back_inserter(kept),
                       [&](const ChainableKernel& one) { return !mismatched.contains(one.id); });
  return kept;
}

// Whether a small launch of the kernel is sure to end almost at once, whatever its arguments. A
// simple body has no loop, but a reduction ends in a tree and a fold.
bool IsQuick(const Kernel& kernel, const StageCode& code) {
  if (!kernel.simple) return !code.loops_or_calls;
  const auto reduces = [](const ForEachKernel& loop) {
    return std::ranges::contains(loop.names, BodyName::Kind::kReduce, &BodyName::kind);
  };
  if (const auto* fused = std::get_if<FusedKernel>(&kernel.code)) {
    return std::ranges::none_of(fused->loops, reduces, &FusedKernel::Member::code);
  }
  const auto* loop = std::get_if<ForEachKernel>(&kernel.code);
  return loop != nullptr && !reduces(*loop);
}

// Kernels with the same code.
struct Member {
  const StageCode* code = nullptr;
  bool is_quick = false;
  std::vector<KernelId> ids;
};

class KernelGroup {
 public:
  bool HasRoomFor(const StageCode& code) const {
    return members_.size() < kMaxMembers &&
           shared_bytes_ + code.shared_bytes <= kMaxGroupSharedBytes &&
           text_bytes_ + code.body.size() + code.declarations.size() <= kMaxGroupTextBytes;
  }

  void Add(const Member& member) {
    members_.push_back(&member);
    shared_bytes_ += member.code->shared_bytes;
    text_bytes_ += member.code->body.size() + member.code->declarations.size();
  }

  const std::vector<const Member*>& members() const { return members_; }

  std::string Source() const {
    std::set<std::string_view> externals;
    std::string declarations;
    std::string cases;
    for (size_t number = 0; number < members_.size(); ++number) {
      const StageCode& code = *members_[number]->code;
      externals.insert(code.externals.begin(), code.externals.end());
      declarations += code.declarations;
      absl::StrAppend(&cases, number == 0 ? "default" : absl::StrCat("case ", number),
                      ": WEFT_RUN_PIECE(stage, ", PtxLiteral(code.body), "); break;\n");
    }
    for (const std::string_view external : externals)
      declarations.insert(0, absl::StrCat(external, "\n"));
    return absl::StrCat("#include \"server/compiler/prelude/cuda/chained.h\"\n",
                        DefineInPtx(declarations), "extern \"C\" __global__ void ", kEntry,
                        "(const ulonglong2* table, unsigned row_units, unsigned stages, "
                        "const unsigned long long* predicate) {\n"
                        "::weft::RunChain<",
                        text_bytes_ <= kMaxUnrolledTextBytes ? "true" : "false", ", ",
                        std::ranges::all_of(members_, &Member::is_quick) ? "true" : "false",
                        ">(table, row_units, stages, predicate, [](const ::weft::Stage& stage) {\n"
                        "switch (stage.member()) {\n",
                        cases, "}});}\n");
  }

 private:
  std::vector<const Member*> members_;
  uint32_t shared_bytes_ = 0;
  size_t text_bytes_ = 0;
};

struct Entry {
  FileCache::File file;  // Null if the assembler refused it.
  uint32_t max_threads = 0;
};

absl::StatusOr<Entry> FindOrBuild(const std::string& source, CudaTarget target,
                                  const CompileTools& tools) {
  const auto& [gpu_architecture, runner, cache, deadline, front_end] = tools;
  WEFT_ASSIGN_OR_RETURN(const std::string identity, runner.Identity(Toolchain::kNvrtc));
  const std::string flag = absl::StrCat("-arch=sm_", target.architecture);
  const std::string key = DigestOf(kRecordFormat, identity, absl::StrCat(gpu_architecture), source);
  if (const std::optional<KernelRecord> record = FindRecord(cache, key)) {
    if (record->max_batched_threads == 0) return Entry{};
    if (FileCache::File file = cache.Find(record->code.chained.path)) {
      return Entry{std::move(file), record->max_batched_threads};
    }
  }
  WEFT_ASSIGN_OR_RETURN(const auto scratch, cache.MakeScratch());
  const std::filesystem::path& directory = scratch->path();
  for (const EmbeddedFile& file : PreludeFiles()) {
    if (!file.name.ends_with("/chained.h") && !file.name.ends_with("/overlap.h")) continue;
    WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / file.name, file.content));
  }
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitSource, source));
  WEFT_RETURN_IF_ERROR(WriteWholeFile(directory / kUnitExpressions, ""));
  WEFT_ASSIGN_OR_RETURN(const auto outcome,
                        runner.Build(Toolchain::kNvrtc, directory, {"-std=c++17", flag}, deadline));
  Entry entry;
  KernelRecord record;
  if (outcome.succeeded) {
    WEFT_ASSIGN_OR_RETURN(const std::string binary,
                          ReadWholeFile(directory / (target.as_ptx ? kUnitPtx : kUnitBinary)));
    record.code.chained = {DigestOf(binary) + (target.as_ptx ? ".ptx" : ".cubin"), kEntry};
    record.max_batched_threads = entry.max_threads = ThreadsThatFit(kEntry, outcome.log);
    WEFT_ASSIGN_OR_RETURN(entry.file, cache.Put(record.code.chained.path, binary));
  }
  WEFT_RETURN_IF_ERROR(PutRecord(cache, key, record));
  return entry;
}

// The result is ordered by cache key, so that graphs with the same kernels get the same groups.
std::map<std::string_view, Member> MostUsed(const Graph& graph,
                                            std::span<const ChainableKernel> chainables,
                                            const IdVector<KernelId, uint64_t>& uses) {
  std::vector<ChainableKernel> sorted = WithTheirRequiredBlocks(graph, chainables);
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](const ChainableKernel& one) { return uses[one.id]; });
  std::map<std::string_view, Member> members;
  for (const auto& [id, key, code] : sorted) {
    if (uses[id] == 0 || members.size() == kMaxKernels) break;
    if (!KernelGroup().HasRoomFor(*code)) continue;
    members.try_emplace(key, code, IsQuick(graph.kernels[id], *code))
        .first->second.ids.push_back(id);
  }
  return members;
}

void AddCpuKernelGroup(const Graph& graph, CompiledGraph& compiled) {
  for (KernelId id{}; id < compiled.facts.NextId(); id = KernelId{Number(id) + 1}) {
    KernelFacts& facts = compiled.facts[id];
    if (facts.variable_group != 0 || std::holds_alternative<FoldKernel>(graph.kernels[id].code))
      continue;
    facts.kernel_group = 1;
    facts.max_chained_threads = UINT32_MAX;
    facts.may_loop = true;
    facts.max_looping_blocks = kClusterBlocks;
  }
}

}  // namespace

absl::Status AddKernelGroups(const Graph& graph, std::span<const ChainableKernel> chainables,
                             const CompileTools& tools, CompiledGraph& compiled) {
  if (tools.cuda_architecture == 0) {
    AddCpuKernelGroup(graph, compiled);
    return absl::OkStatus();
  }
  const IdVector<KernelId, uint64_t> uses = SmallUses(graph);
  uint64_t small_tasks = 0;
  for (const ChainableKernel& chainable : chainables) small_tasks += uses[chainable.id];
  if (small_tasks < kLeastSmallTasks) return absl::OkStatus();

  WEFT_ASSIGN_OR_RETURN(const CudaTarget target, tools.runner.NvrtcTarget(tools.cuda_architecture));
  const std::map<std::string_view, Member> members = MostUsed(graph, chainables, uses);
  std::vector<KernelGroup> groups;
  for (const auto& [key, member] : members) {
    const auto has_room = [&](const KernelGroup& group) { return group.HasRoomFor(*member.code); };
    const auto found = std::ranges::find_if(groups, has_room);
    (found == groups.end() ? groups.emplace_back() : *found).Add(member);
  }
  for (uint32_t group = 0; group < groups.size(); ++group) {
    WEFT_ASSIGN_OR_RETURN(const Entry entry, FindOrBuild(groups[group].Source(), target, tools));
    if (entry.file == nullptr) continue;
    compiled.files.push_back(entry.file);
    for (uint32_t number = 0; number < groups[group].members().size(); ++number) {
      const Member& member = *groups[group].members()[number];
      for (const KernelId id : member.ids) {
        compiled.code[id].cuda.chained = {*entry.file, kEntry};
        KernelFacts& facts = compiled.facts[id];
        facts.kernel_group = group + 1;
        facts.chain_member = number;
        facts.max_chained_threads = std::min(entry.max_threads, member.code->max_threads);
        facts.may_loop = member.code->may_loop;
        facts.max_looping_blocks = target.architecture >= kFirstWithClusters ? kClusterBlocks : 1;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
