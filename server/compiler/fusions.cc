#include "server/compiler/fusions.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/footprint/task_launch.h"
#include "core/graph/fusion.h"
#include "server/compiler/instrumented.h"
#include "server/compiler/source/mentions.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using Kind = BodyName::Kind;

// These limits bound a fused kernel's registers, its arguments and the time to compile it.
constexpr size_t kMaxMembers = 16;
constexpr size_t kMaxPieces = 24;
constexpr size_t kMaxNames = 32;  // Of one member.
constexpr size_t kMaxWords = 256;
constexpr size_t kMaxBodyBytes = 16 << 10;
// This limit bounds the time to compile a graph.
constexpr size_t kMaxFusedKernels = 32;
// Barriers only serve explanations, and nobody reads more than this many.
constexpr size_t kMaxFusionBarriers = 4096;

// What is known of one of the graph's kernels.
struct Verdict {
  std::string objection;
  ModuleSet::Sources sources;
};

std::string ObjectionTo(const Operator& op, const ElementType& type) {
  if (type.dtype == DType::kStruct) return "has elements that are structs";
  return op.commutative ? "" : "reduces with an operator that isn't commutative";
}

std::string ObjectionTo(const Graph& graph, KernelId id, const ForEachKernel& body) {
  if (IsOpaque(graph, id)) return "is opaque";
  if (body.names.size() > kMaxNames) return "is too large";
  for (const BodyName& name : body.names) {
    if (std::string objection = ObjectionTo(name.op, name.type); !objection.empty())
      return objection;
  }
  for (const Summary& summary : graph.summaries[id]) {
    if (!summary.objection.empty()) return summary.objection;
  }
  return "";
}

Verdict Examine(const Graph& graph, KernelId id, const ModuleSet& modules) {
  const Kernel& kernel = graph.kernels[id];
  if (!HoldsAny<ForEachKernel, FoldKernel>(kernel.code)) return {"is no for_each"};
  const absl::StatusOr<Mentions> mentions = MentionsOf(kernel);
  if (!mentions.ok()) return {"does not compile"};
  if (mentions->has_directives) return {"has a preprocessor directive"};
  const auto sources = std::get<ModuleSet::Sources>(modules.OriginOf(kernel, *mentions).value());
  for (const SourceModule* module : sources) {
    if (module->needs_nvcc || !module->options.cuda_flags.empty() ||
        module->options.architecture != 0)
      return {"uses a module that has a compiler or flags"};
    if (module->outline.has_mutable_variables) return {"uses a module that has variables"};
  }
  const auto* fold = std::get_if<FoldKernel>(&kernel.code);
  return {fold != nullptr ? ObjectionTo(fold->op, fold->type)
                          : ObjectionTo(graph, id, std::get<ForEachKernel>(kernel.code)),
          sources};
}

// Whether a body that needs none of the modules would mean the same beside them.
bool IsStrangerTo(const ForEachKernel& body, const ModuleSet::Sources& sources) {
  std::string text = absl::StrCat(CleanText(body.body), "\ni j k l");
  for (const BodyName& name : body.names)
    absl::StrAppend(&text, " ", name.name, " ", name.op.identity, " ", name.op.combine);
  return std::ranges::none_of(Tokenize(text), [&](const Token& token) {
    return std::ranges::any_of(sources, [&](const SourceModule* module) {
      return module->outline.names.contains(token.text);
    });
  });
}

// A task that could be fused: a for_each, or else a copy of one scalar to another.
struct Member {
  TaskId id{};
  const Task* task = nullptr;
  const ForEachTask* work = nullptr;
  uint32_t rank = 0;
};

// How a member uses one piece.
struct Use {
  PieceRef piece;
  uint32_t member = 0;
  Kind kind = Kind::kRead;
  bool is_array = false;
  bool own_element = false;
};

struct Obstacle {
  std::string_view text;
  std::optional<PieceRef> data;  // This piece's name is appended to the text.
};

class Finder {
 public:
  Finder(Graph& graph, IdVector<KernelId, Verdict> verdicts)
      : graph_(graph), verdicts_(std::move(verdicts)) {}

  void Run() && {
    Walk(graph_.body, /*repeats=*/false);
    std::ranges::sort(graph_.fusion_barriers, {}, &FusionBarrier::task);
    for (Kernel& kernel : fused_) graph_.kernels.push_back(std::move(kernel));
  }

 private:
  void Walk(const std::vector<TaskId>& tasks, bool repeats) {
    for (const TaskId id : tasks) {
      const Task& task = graph_.tasks[id];
      if (const std::optional<Member> member = AsMember(id)) {
        Admit(*member, repeats);
        continue;
      }
      EndRun(repeats);
      if (const auto* branch = std::get_if<IfTask>(&task.work)) {
        Walk(branch->then_body, repeats);
        Walk(branch->else_body, repeats);
      } else if (const auto* counted = std::get_if<RepeatTask>(&task.work)) {
        Walk(counted->body, /*repeats=*/true);
      } else if (const auto* loop = std::get_if<WhileTask>(&task.work)) {
        Walk(loop->body, /*repeats=*/true);
      }
    }
    EndRun(repeats);
  }

  const ForEachKernel& CodeOf(const ForEachTask& work) const {
    return std::get<ForEachKernel>(graph_.kernels[work.kernel].code);
  }

  std::optional<Member> AsMember(TaskId id) {
    const Task& task = graph_.tasks[id];
    if (const auto* copy = std::get_if<CopyTask>(&task.work)) {
      const Layout& from = graph_.variables[copy->from.variable].layout;
      const bool of_scalar = from.shape.empty() && from.type.dtype != DType::kStruct &&
                             from == graph_.variables[copy->to.variable].layout &&
                             copy->from.variable != copy->to.variable;
      return of_scalar ? std::optional(Member{id, &task}) : std::nullopt;
    }
    const auto* work = std::get_if<ForEachTask>(&task.work);
    if (work == nullptr) return std::nullopt;
    if (!graph_.kernels[work->kernel].simple) {
      if (graph_.fusion_barriers.size() < kMaxFusionBarriers)
        AddFusionBarrier(id, {"it " + verdicts_[work->kernel].objection});
      return std::nullopt;
    }
    if (!task.is_plain) {
      AddFusionBarrier(id, {"it has a view, or a value that is known only at run time"});
      return std::nullopt;
    }
    if (const Kernel& kernel = graph_.kernels[work->kernel]; NeedsInstrumenting(kernel)) {
      AddFusionBarrier(id, {kernel.HasChecks() ? "its indices are checked as it runs"
                                               : "its updates are atomic"});
      return std::nullopt;
    }
    const uint32_t rank = CodeOf(*work).rank;
    for (const Operand& operand : task.operands) {
      if (operand.access != Access::kReduce) continue;
      const std::optional<KernelId> fold = graph_.reductions[operand.reduction].fold;
      if (rank > 0 && fold && graph_.kernels[*fold].simple) continue;
      AddFusionBarrier(id, {"it needs a fold of its own for ", operand.data});
      return std::nullopt;
    }
    return Member{id, &task, work, rank};
  }

  // Lists a member's uses in the order of its names, where data comes before values.
  void FindUses(const Member& member, std::vector<Use>& uses) const {
    uses.clear();
    if (member.work == nullptr) {
      const auto& copy = std::get<CopyTask>(member.task->work);
      uses = {{.piece = {copy.from.variable}}, {.piece = {copy.to.variable}, .kind = Kind::kWrite}};
      return;
    }
    for (const Relocation& relocation : member.work->arguments.relocations) {
      if (relocation.kind != Relocation::Kind::kOperand) continue;
      const BodyName& name = CodeOf(*member.work).names[uses.size()];
      uses.push_back({.piece = member.task->operands[relocation.index].data,
                      .kind = name.kind,
                      .is_array = name.rank > 0,
                      .own_element = name.reach != BodyName::Reach::kAnywhere});
    }
  }

  void Admit(const Member& member, bool repeats) {
    FindUses(member, new_uses_);
    if (const std::optional<Obstacle> obstacle = ObstacleTo(member)) {
      if (member.work != nullptr) AddFusionBarrier(member.id, *obstacle);
      EndRun(repeats);
    }
    for (Use use : new_uses_) {
      use.member = run_.size();
      pieces_ += !std::ranges::contains(uses_, use.piece, &Use::piece);
      uses_.push_back(use);
    }
    run_.push_back(member);
    words_ += WordsFor(member);
    body_bytes_ += BodyBytes(member);
  }

  static size_t WordsFor(const Member& member) {
    return member.work == nullptr ? 2 : member.work->arguments.bytes.size() / kArgumentAlignment;
  }
  size_t BodyBytes(const Member& member) const {
    return member.work == nullptr ? 0 : CodeOf(*member.work).body.size();
  }

  std::optional<Obstacle> ObstacleTo(const Member& member) const {
    if (run_.empty()) return std::nullopt;
    for (const Member& earlier : run_) {
      if (const std::optional<Obstacle> obstacle = Disagreement(earlier, member)) return obstacle;
    }
    const Obstacle too_large = {"the kernel would be too large"};
    if (run_.size() == kMaxMembers || words_ + WordsFor(member) > kMaxWords ||
        body_bytes_ + BodyBytes(member) > kMaxBodyBytes) {
      return too_large;
    }
    size_t pieces = pieces_;
    for (const Use& use : new_uses_) {
      pieces += !std::ranges::contains(uses_, use.piece, &Use::piece);
      for (const Use& earlier : uses_) {
        if (earlier.piece != use.piece) continue;
        if (member.rank == 0 && !(earlier.kind == Kind::kReduce && earlier.is_array)) continue;
        if (earlier.kind == Kind::kReduce || use.kind == Kind::kReduce) {
          return Obstacle{"it and a task before it meet in a reduction, into ", use.piece};
        }
        const bool changed = earlier.kind == Kind::kWrite || use.kind == Kind::kWrite;
        if (changed && !(earlier.own_element && use.own_element)) {
          return Obstacle{"it may meet a task before it at another index of ", use.piece};
        }
      }
    }
    return pieces > kMaxPieces ? std::optional(too_large) : std::nullopt;
  }

  std::optional<Obstacle> Disagreement(const Member& earlier, const Member& later) const {
    const Task& first = *earlier.task;
    const Task& second = *later.task;
    const bool have_code = earlier.work != nullptr && later.work != nullptr;
    // How often a job file's line was expanded can depend on a size, and sizes must not change what
    // is compiled.
    const bool alike =
        have_code ? earlier.work->kernel == later.work->kernel : earlier.work == later.work;
    if (alike && first.file == second.file && first.line == second.line) {
      return Obstacle{"it repeats a task before it"};
    }
    if (first.place != second.place) return Obstacle{"it has another place"};
    if (later.rank > 0) {
      if (earlier.rank == 0) return Obstacle{"it follows a task that runs only once"};
      const auto range_of = [](const Member& member) {
        return std::string_view(member.work->arguments.bytes)
            .substr(0, size_t{2} * member.rank * kArgumentAlignment);
      };
      if (range_of(earlier) != range_of(later)) return Obstacle{"it runs over another range"};
      const auto tree = TreeOf(earlier);
      if (tree && TreeOf(later).value_or(*tree) != *tree) {
        return Obstacle{"it reduces by another tree than a task before it"};
      }
    }
    if (have_code && !CompileTogether(earlier.work->kernel, later.work->kernel)) {
      return Obstacle{"it uses other modules"};
    }
    return std::nullopt;
  }

  // What shapes a loop's reductions, apart from its range.
  std::optional<std::pair<uint32_t, bool>> TreeOf(const Member& loop) const {
    const ForEachKernel& code = CodeOf(*loop.work);
    if (!std::ranges::contains(code.names, Kind::kReduce, &BodyName::kind)) return std::nullopt;
    return std::pair(VectorWidth(code), std::ranges::any_of(code.names, ReducesArray));
  }

  bool CompileTogether(KernelId a, KernelId b) const {
    if (graph_.kernels[a].scope != graph_.kernels[b].scope) return false;
    if (verdicts_[a].sources == verdicts_[b].sources) return true;
    if (verdicts_[b].sources.empty()) std::swap(a, b);
    const auto [known, is_new] = strangers_.try_emplace({a, b});
    if (is_new)
      known->second =
          verdicts_[a].sources.empty() &&
          IsStrangerTo(std::get<ForEachKernel>(graph_.kernels[a].code), verdicts_[b].sources);
    return known->second;
  }

  // Cuts the run wherever no data joins its two sides. Such tasks can run side by side or in a
  // batch, and their ranges may be equal only by chance.
  void EndRun(bool repeats) {
    size_t begin = 0;
    for (size_t cut = 1; cut <= run_.size(); ++cut) {
      if (cut < run_.size()) {
        if ((repeats && run_[cut].rank == 0) || DataCrosses(cut)) continue;
        if (run_[cut].work != nullptr) {
          AddFusionBarrier(run_[cut].id, {"it shares no array with the tasks before it"});
        }
      }
      Propose(std::span(run_).subspan(begin, cut - begin), repeats);
      begin = cut;
    }
    run_.clear();
    uses_.clear();
    pieces_ = words_ = body_bytes_ = 0;
  }

  bool DataCrosses(size_t cut) {
    const auto later = std::ranges::lower_bound(uses_, cut, {}, &Use::member);
    return std::any_of(later, uses_.end(), [&](const Use& use) {
      return std::any_of(uses_.begin(), later, [&](const Use& earlier) {
        return earlier.piece == use.piece && (use.is_array || run_[use.member].rank == 0 ||
                                              ShareASizeClass(earlier.member, use.member));
      });
    });
  }

  // Arrays that one task indexes element by element are in one size class: their sizes change
  // together.
  void FindSizeClasses() {
    while (size_parents_.size() < graph_.variables.size())
      size_parents_.push_back(size_parents_.NextId());
    for (const Task& task : graph_.tasks) {
      const auto* work = std::get_if<ForEachTask>(&task.work);
      if (work == nullptr) continue;
      FindUses({.task = &task, .work = work}, member_uses_);
      std::optional<VariableId> size_class;
      for (const Use& use : member_uses_) {
        if (!use.own_element) continue;
        const VariableId own = SizeClassOf(use.piece.variable);
        size_class = size_parents_[own] = size_class.value_or(own);
      }
    }
  }

  VariableId SizeClassOf(VariableId variable) {
    for (; size_parents_[variable] != variable; variable = size_parents_[variable]) {
      size_parents_[variable] = size_parents_[size_parents_[variable]];
    }
    return variable;
  }

  bool ShareASizeClass(uint32_t first, uint32_t second) {
    if (size_parents_.empty()) FindSizeClasses();
    const auto size_class = [&](uint32_t member) {
      const auto own = std::ranges::find_if(
          uses_, [&](const Use& use) { return use.member == member && use.own_element; });
      return own == uses_.end() ? std::nullopt : std::optional(SizeClassOf(own->piece.variable));
    };
    return size_class(first).has_value() && size_class(first) == size_class(second);
  }

  void Propose(std::span<const Member> members, bool repeats) {
    const auto with_code = std::ranges::find_if(members, &Member::work);
    if (with_code == members.end()) return;
    // Fusing a single task saves only its fold, which is worth another kernel only if the task
    // repeats.
    if (members.size() == 1 &&
        !(repeats && std::ranges::any_of(CodeOf(*with_code->work).names, ReducesScalar))) {
      return;
    }
    FindSlots(members);
    const bool on_host = members[0].task->place == Place::kHost;
    auto known = numbers_.find(key_);
    if (known != numbers_.end()) {
      fused_[known->second].repeated = true;
    } else if (fused_.size() < kMaxFusedKernels) {
      known = numbers_.emplace(key_, fused_.size()).first;
      const Kernel& first = graph_.kernels[with_code->work->kernel];
      fused_.push_back({.code = CodeFor(members),
                        .location = LocationOf(first),
                        .task = first.task,
                        .scope = first.scope,
                        .on_device = false,
                        .simple = true});
    } else {
      return AddFusionBarrier(with_code->id,
                              {"the graph already has as many fused kernels as it may"});
    }
    (on_host ? fused_[known->second].on_host : fused_[known->second].on_device) = true;
    graph_.fusions.push_back({members[0].id, static_cast<uint32_t>(members.size()),
                              static_cast<KernelId>(graph_.kernels.size() + known->second)});
  }

  // Also sets the key that identifies the fused kernel. It has each member's kernel or type and,
  // for a loop, the slot of each name.
  void FindSlots(std::span<const Member> members) {
    key_.clear();
    slot_pieces_.clear();
    for (const Member& member : members) {
      key_.push_back(member.work != nullptr ? Number(member.work->kernel)
                                            : ~uint32_t{Number(CopiedType(member).dtype)});
      if (member.rank == 0) continue;
      FindUses(member, member_uses_);
      for (size_t at = 0; at < CodeOf(*member.work).names.size(); ++at) {
        const auto piece =
            at < member_uses_.size() ? std::optional(member_uses_[at].piece) : std::nullopt;
        key_.push_back(piece ? std::ranges::find(slot_pieces_, piece) - slot_pieces_.begin()
                             : slot_pieces_.size());
        if (key_.back() == slot_pieces_.size()) slot_pieces_.push_back(piece);
      }
    }
  }

  const ElementType& CopiedType(const Member& copy) const {
    return graph_.variables[std::get<CopyTask>(copy.task->work).from.variable].layout.type;
  }

  FusedKernel CodeFor(std::span<const Member> members) const {
    FusedKernel fused;
    auto next = key_.begin();
    for (const Member& member : members) {
      FusedKernel::Member& added = (member.rank > 0 ? fused.loops : fused.tail).emplace_back();
      if (member.work != nullptr) {
        added = {CodeOf(*member.work), LocationOf(graph_.kernels[member.work->kernel])};
      } else {
        added = {{.body = "weft_to = weft_from;",
                  .names = {{"weft_from", Kind::kRead, CopiedType(member)},
                            {"weft_to", Kind::kWrite, CopiedType(member)}}},
                 {"copy", 1}};
      }
      const auto slots = next + 1;
      next = slots + static_cast<ptrdiff_t>(member.rank > 0 ? added.code.names.size() : 0);
      added.slots.assign(slots, next);
    }
    return fused;
  }

  void AddFusionBarrier(TaskId task, const Obstacle& obstacle) {
    if (graph_.fusion_barriers.size() == kMaxFusionBarriers) return;
    std::string reason(obstacle.text);
    if (obstacle.data) absl::StrAppend(&reason, "\"", graph_.PieceName(*obstacle.data), "\"");
    const auto [entry, fresh] = reasons_.try_emplace(reason, graph_.fusion_barrier_reasons.size());
    if (fresh) graph_.fusion_barrier_reasons.push_back(std::move(reason));
    graph_.fusion_barriers.push_back({task, entry->second});
  }

  Graph& graph_;
  const IdVector<KernelId, Verdict> verdicts_;
  std::vector<Kernel> fused_;
  absl::flat_hash_map<std::vector<uint32_t>, uint32_t> numbers_;  // In `fused_`, by key.
  absl::flat_hash_map<std::string, uint32_t> reasons_;
  mutable absl::flat_hash_map<std::pair<KernelId, KernelId>, bool> strangers_;
  // A union-find forest of the size classes, built on demand.
  IdVector<VariableId, VariableId> size_parents_;

  // The tasks since the last obstacle.
  std::vector<Member> run_;
  std::vector<Use> uses_;
  size_t pieces_ = 0;
  size_t words_ = 0;
  size_t body_bytes_ = 0;

  // Kept so that a task costs no allocation.
  std::vector<Use> new_uses_;
  std::vector<Use> member_uses_;
  std::vector<uint32_t> key_;
  std::vector<std::optional<PieceRef>> slot_pieces_;
};

}  // namespace

void FindFusions(const ModuleSet& modules, Graph& graph) {
  const auto is_body = [](const Kernel& kernel) {
    return std::holds_alternative<ForEachKernel>(kernel.code);
  };
  if (std::ranges::none_of(graph.kernels, is_body)) return;
  IdVector<KernelId, Verdict> verdicts;
  for (Kernel& kernel : graph.kernels) {
    verdicts.push_back(Examine(graph, verdicts.NextId(), modules));
    kernel.simple = verdicts.back().objection.empty();
  }
  Finder(graph, std::move(verdicts)).Run();
}

}  // namespace weft
