// Loops and branches. Wherever two paths meet, each piece must be in the same state on both: what
// the body only reads is made valid in front of it, and what it writes is valid at one place, its
// home, whenever the body starts or ends.
#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/plan/lower/kept_pieces.h"
#include "core/plan/lower/operands.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

using Value = Instances::Value;

// What a loop or a branch does with one piece.
struct Usage {
  PieceUse first;
  Place first_place = Place::kHost;
  bool first_is_certain = false;  // Each pass makes that use, and makes it first.
  PlaceSet places;
  bool written = false;
  Place last_write_place = Place::kHost;
  bool mixed_operators = false;
  bool takes_zeros = false;  // Some use does.

  TaskId last{};  // The last task to use it.

  Place home = Place::kHost;
  Value at_start = Value::kNone;
  Value if_skipped = Value::kSome;  // What it lacked before zeros were put in for it.

  bool Accumulates() const { return first.access == Access::kReduce && !first.reset; }
  bool Overwrites() const { return !first.NeedsValue() && !Accumulates(); }
};

class Control {
 public:
  // `runs` says that the body is certain to run at least once.
  // `others` are loops that run side by side with it.
  Control(Planning& planning, bool runs, std::span<const TaskId> others = {})
      : planning_(planning), instances_(planning.instances), id_(planning.task_id()), runs_(runs) {
    Collect(id_, /*certain=*/true, /*outermost=*/true);
    for (const TaskId other : others) Collect(other, /*certain=*/true, /*outermost=*/true);
  }

  // `last` adds the last steps in front of the control.
  absl::Status Enter(absl::FunctionRef<absl::Status()> last = absl::OkStatus) {
    WEFT_RETURN_IF_ERROR(planning_.partials.FoldAll());
    for (auto& [piece, usage] : usages_) WEFT_RETURN_IF_ERROR(Hoist(piece, usage));
    instances_.EvictAll();
    if (IsOutermostLoop()) WEFT_RETURN_IF_ERROR(KeepPieces());
    AssumeAll(ValuesAtStart());
    WEFT_RETURN_IF_ERROR(last());
    span_ = planning_.controls.size();
    planning_.controls.push_back({planning_.builder.Next()});
    ++planning_.control_depth;
    return absl::OkStatus();
  }

  // Lowers one path through the control, and returns which pieces have a value at its end.
  absl::StatusOr<std::vector<Value>> Body(absl::FunctionRef<absl::Status()> lower, bool repeats) {
    for (const auto& [piece, usage] : usages_) {
      if (!usage.written) continue;
      // What has no value in the first pass may have one in the next.
      const bool uncertain = repeats && usage.at_start == Value::kNone;
      Assume(piece, usage, uncertain ? Value::kOnSomePaths : usage.at_start);
    }
    WEFT_RETURN_IF_ERROR(lower());
    planning_.builder.BeginTask(id_, {});
    WEFT_RETURN_IF_ERROR(planning_.partials.FoldAll());
    std::vector<Value> values;
    for (const auto& [piece, usage] : usages_) {
      // A child graph's own data is dead once the child is.
      values.push_back(usage.first.restart ? Value::kNone : instances_.ValueOf(piece));
      if (usage.written && values.back() == Value::kSome) {
        WEFT_RETURN_IF_ERROR(instances_.AcquireValue(piece, usage.home).status());
      }
      if (usage.first.restart) instances_.LoseValue(piece, Value::kNone);
    }
    instances_.EvictAll();
    return values;
  }

  // Puts each written piece in the state that it has where paths meet with these values.
  void AssumeAll(const std::vector<Value>& values) {
    auto value = values.begin();
    for (const auto& [piece, usage] : usages_) {
      if (usage.written) Assume(piece, usage, *value);
      ++value;
    }
  }

  std::vector<Value> ValuesAtStart() const {
    std::vector<Value> values;
    for (const auto& [piece, usage] : usages_) values.push_back(usage.at_start);
    return values;
  }

  // Merges the states of two paths.
  absl::Status Leave(std::vector<Value> one, const std::vector<Value>& other) {
    const auto merge = [](Value a, Value b) {
      return a == b                                       ? a
             : a == Value::kFailed || b == Value::kFailed ? Value::kFailed
                                                          : Value::kOnSomePaths;
    };
    size_t index = 0;
    for (const auto& [piece, usage] : usages_) {
      one[index] = merge(one[index], other[index]);
      if (usage.if_skipped != Value::kSome) one[index] = merge(one[index], usage.if_skipped);
      ++index;
    }
    AssumeAll(one);
    if (IsOutermostLoop()) instances_.ReleaseKept();
    planning_.controls[span_].end = planning_.builder.Next();
    --planning_.control_depth;
    // The worker has just been following the program itself, so a commit here costs nothing.
    if (planning_.control_depth == 0 && !instances_.staged() &&
        !CanDrive(planning_.builder.plan(), planning_.controls[span_])) {
      return planning_.Commit();
    }
    return absl::OkStatus();
  }

 private:
  void Collect(TaskId id, bool certain, bool outermost) {
    const Task& task = planning_.graph.tasks[id];
    const Place place = planning_.places[id];
    planning_.pieces.ForEachUse(task, [&](const PieceUse& use) {
      if (planning_.fuser.Vanishes(use.piece)) return;
      Usage& usage = usages_.try_emplace(use.piece, Usage{use, place, certain}).first->second;
      usage.last = id;
      usage.places.Add(place);
      usage.takes_zeros |= use.takes_zeros;
      if (use.access == Access::kRead) return;
      usage.written = true;
      usage.last_write_place = place;
      usage.mixed_operators |=
          use.access == Access::kReduce && !use.reset && use.reduction != usage.first.reduction;
    });
    const auto* repeat = std::get_if<RepeatTask>(&task.work);
    const auto* count = repeat == nullptr ? nullptr : std::get_if<int64_t>(&repeat->count);
    if (count != nullptr && *count <= 0) return;
    const bool reaches_body =
        outermost ? !std::holds_alternative<IfTask>(task.work) : count != nullptr;
    ForEachBody(task, [&](const std::vector<TaskId>& body) {
      for (const TaskId inner : body) Collect(inner, certain && reaches_body, /*outermost=*/false);
    });
  }

  using PieceSet = absl::flat_hash_set<PieceId>;

  // Adds the pieces that are written on every path through the tasks.
  void AddSurelyWritten(std::span<const TaskId> tasks, PieceSet& written) const {
    for (const TaskId id : tasks) {
      const Task& task = planning_.graph.tasks[id];
      planning_.pieces.ForEachUse(task, [&](const PieceUse& use) {
        if (use.access != Access::kRead) written.insert(use.piece);
      });
      if (const auto* branch = std::get_if<IfTask>(&task.work)) {
        PieceSet if_set, if_clear;
        AddSurelyWritten(branch->then_body, if_set);
        AddSurelyWritten(branch->else_body, if_clear);
        for (const PieceId piece : if_set)
          if (if_clear.contains(piece)) written.insert(piece);
      } else if (const auto* repeat = std::get_if<RepeatTask>(&task.work)) {
        const auto* count = std::get_if<int64_t>(&repeat->count);
        if (count != nullptr && *count > 0) AddSurelyWritten(repeat->body, written);
      }
    }
  }

  bool IsSurelyWritten(PieceId piece) {
    if (!surely_written_) AddSurelyWritten({&id_, 1}, surely_written_.emplace());
    return surely_written_->contains(piece);
  }

  // Whether the first task after the control that can see the piece's value takes zeros for none.
  bool TakesZerosLater(PieceId piece, const Usage& usage) const {
    const auto& tasks = planning_.graph.tasks;
    std::optional<bool> takes_zeros;
    for (uint32_t time = planning_.future.NextUse(piece, Number(usage.last));
         !takes_zeros && time < tasks.size(); time = planning_.future.NextUse(piece, time)) {
      planning_.pieces.ForEachUse(tasks[TaskId{time}], [&](const PieceUse& use) {
        if (use.piece == piece && (use.access != Access::kWrite || use.restart))
          takes_zeros = use.takes_zeros;
      });
    }
    return takes_zeros.value_or(false);
  }

  // Zeros go in before a control, or they could replace what one of its passes or paths has
  // written.
  void HoistZeros(PieceId piece, Usage& usage) {
    const Value value = instances_.ValueOf(piece);
    if (!planning_.pieces[piece].takes_zeros || value == Value::kSome) return;
    if (usage.first.NeedsValue() && !usage.first.takes_zeros) return;
    if (value == Value::kFailed && !(usage.first.replaces && usage.first_is_certain)) return;
    const bool may_be_left = usage.written && (!(runs_ || IsBranch()) || !IsSurelyWritten(piece));
    const bool later = may_be_left && value != Value::kFailed && TakesZerosLater(piece, usage);
    if (!later && !(usage.takes_zeros && (!usage.written || !IsBranch()))) return;
    if (may_be_left && !later) usage.if_skipped = value;
    instances_.ZeroUnlessSet(piece);
  }

  bool IsBranch() const { return std::holds_alternative<IfTask>(planning_.graph.tasks[id_].work); }

  bool IsOutermostLoop() const { return planning_.loop_depth == 0 && !IsBranch(); }

  absl::Status KeepPieces() {
    for (const auto& [piece, place] : PiecesToKeep(planning_, id_)) {
      const auto found = usages_.find(piece);
      if (found == usages_.end()) continue;
      Usage& usage = found->second;
      const bool has_value = instances_.ValueOf(piece) == Value::kSome;
      if (!has_value && !(usage.Overwrites() && usage.first_is_certain)) continue;
      WEFT_RETURN_IF_ERROR(instances_.Keep({piece, has_value}, place));
      usage.home = place;
    }
    return absl::OkStatus();
  }

  absl::Status Hoist(PieceId piece, Usage& usage) {
    if (!usage.written) HoistZeros(piece, usage);
    // Memory that is taken in the middle of a body may be in use earlier in its next pass.
    std::vector<Place> places;
    usage.places.ForEach(
        [&](Place place) { places.push_back(instances_.Residence(piece, place)); });
    for (const Place place : places) {
      const Instances::Want want{piece,
                                 !usage.written && instances_.ValueOf(piece) == Value::kSome};
      WEFT_RETURN_IF_ERROR(instances_.Acquire(place, {&want, 1}).status());
    }
    if (!usage.written) return absl::OkStatus();

    usage.home = instances_.Residence(
        piece, usage.Overwrites() ? usage.last_write_place : usage.first_place);
    if (usage.first.restart || (usage.Overwrites() && usage.first_is_certain && runs_)) {
      instances_.LoseValue(piece, Value::kNone);
    } else if (usage.Accumulates() && (usage.first_is_certain || !usage.mixed_operators) &&
               instances_.ValueOf(piece) == Value::kNone) {
      // Open the reduction here, so that the first pass combines with an earlier value as the
      // others do.
      WEFT_RETURN_IF_ERROR(planning_.partials.Open(usage.first, usage.first_place));
      WEFT_RETURN_IF_ERROR(planning_.partials.Fold(piece, usage.first_place));
    } else {
      HoistZeros(piece, usage);
    }
    usage.at_start = instances_.ValueOf(piece);
    return usage.at_start == Value::kSome ? instances_.AcquireValue(piece, usage.home).status()
                                          : absl::OkStatus();
  }

  void Assume(PieceId piece, const Usage& usage, Value value) {
    value == Value::kSome ? instances_.Assume(piece, usage.home)
                          : instances_.LoseValue(piece, value);
  }

  Planning& planning_;
  Instances& instances_;
  const TaskId id_;
  const bool runs_;
  absl::btree_map<PieceId, Usage> usages_;
  std::optional<PieceSet> surely_written_;  // It is found on demand.
  size_t span_ = 0;
};

// The flag of the current task. One that is a view is tested in a copy.
class Flag {
 public:
  Flag(Planning& planning, PieceRef data, ViewId view)
      : planning_(planning),
        operand_{.data = data, .view = view},
        type_(planning.graph.variables[data.variable].layout.type),
        place_(planning.instances.Residence(planning.place())) {}

  // Call this on each path that leads to Test.
  absl::Status Refresh() {
    if (operand_.view == ViewId{}) return absl::OkStatus();
    if (!copy_) {
      const Instances::Temporary one = {type_.bytes(), planning_.graph.OperandName(operand_)};
      WEFT_ASSIGN_OR_RETURN(const auto taken, planning_.Prepare(place_, {}, {&one, 1}));
      copy_ = taken[0];
    }
    return CopyOut(planning_, operand_, place_, {*copy_});
  }

  // Returns the jump, whose target the caller sets.
  absl::StatusOr<uint32_t> Test() {
    WEFT_ASSIGN_OR_RETURN(
        const BufferId buffer,
        copy_ ? *copy_ : planning_.Read(planning_.pieces.Find(operand_.data), place_));
    // Minus zero is false too.
    const uint32_t bits = 8 * type_.bytes() - (IsReal(type_.dtype) ? 1 : 0);
    return planning_.builder.Append(instruction::JumpIfClear{buffer, ~uint64_t{0} >> (64 - bits)});
  }

  void Release() {
    if (copy_) planning_.instances.Release(*copy_);
  }

 private:
  Planning& planning_;
  const Operand operand_;
  const ElementType& type_;
  const Place place_;
  std::optional<BufferId> copy_;
};

// Makes an earlier jump lead to the next instruction.
template <typename Jump>
void Land(Planning& planning, uint32_t jump) {
  const uint32_t target = planning.builder.Next();
  std::get<Jump>(planning.builder.plan().program[jump]).target = target;
}

// A loop that is `under_way` keeps the counter that the job started with.
void StartCounting(Planning& planning, bool under_way) {
  if (under_way) planning.builder.Append(instruction::Jump{planning.builder.Next() + 2});
  planning.builder.Append(instruction::ResetCounter{planning.loop_depth});
}

absl::StatusOr<std::vector<Value>> LoopBody(Planning& planning, Control& control,
                                            absl::FunctionRef<absl::Status()> body, uint32_t head,
                                            uint32_t passes = 1) {
  const uint32_t counter = planning.loop_depth++;
  planning.stops.AddAfterPass(planning.task_id(), head, passes);
  WEFT_ASSIGN_OR_RETURN(std::vector<Value> values, control.Body(body, /*repeats=*/true));
  --planning.loop_depth;
  planning.builder.Append(instruction::NextPass{counter, head});
  control.AssumeAll(values);
  WEFT_RETURN_IF_ERROR(planning.stops.Probe(head));
  return values;
}

// Returns the count in the plan's terms.
LoopCount CountOf(Planning& planning, const RepeatTask& task) {
  const auto* formula = std::get_if<FormulaId>(&task.count);
  if (formula == nullptr) return task.count;
  const Term count = planning.late.Resolve(Term::Of(*formula));
  if (count.is_known()) return count.number;
  planning.builder.Append(
      instruction::Evaluate{count.formula, planning.builder.TaskLabel(planning.task_id())});
  return count.formula;
}

absl::Status LowerLoop(Planning& planning, const RepeatTask& task, bool under_way) {
  const LoopCount passes = CountOf(planning, task);
  const auto* count = std::get_if<int64_t>(&passes);
  if (count != nullptr && *count <= 0) return absl::OkStatus();
  if (count != nullptr) {
    WEFT_ASSIGN_OR_RETURN(const bool is_unrolled, TryToUnroll(planning, task, *count));
    if (is_unrolled) return absl::OkStatus();
  }
  const bool runs = std::holds_alternative<int64_t>(task.count) && !under_way;
  const int64_t together = count != nullptr ? PassesOfABody(planning, task, *count) : 1;
  const auto lower_passes = [&](int64_t number) {
    std::optional<Rearrangement> rearranged;
    if (together > 1) rearranged.emplace(planning);
    for (int64_t pass = 0; pass < number; ++pass) {
      if (together > 1 && planning.builder.OrdersTasks()) planning.builder.Next();
      WEFT_RETURN_IF_ERROR(LowerTasks(planning, task.body));
    }
    return absl::OkStatus();
  };
  // Nothing is committed in front of the passes that are left over.
  if (together > 1) ++planning.control_depth;
  Control control(planning, runs);
  WEFT_RETURN_IF_ERROR(control.Enter());
  StartCounting(planning, under_way);
  const uint32_t head = planning.builder.Append(
      instruction::JumpIfCounted{planning.loop_depth, together > 1 ? *count / together : passes});
  WEFT_ASSIGN_OR_RETURN(
      const std::vector<Value> at_end,
      LoopBody(planning, control, [&] { return lower_passes(together); }, head, together));
  Land<instruction::JumpIfCounted>(planning, head);
  WEFT_RETURN_IF_ERROR(control.Leave(at_end, runs ? at_end : control.ValuesAtStart()));
  if (together == 1) return absl::OkStatus();
  ++planning.loop_depth;
  WEFT_RETURN_IF_ERROR(lower_passes(*count % together));
  --planning.loop_depth;
  --planning.control_depth;
  if (planning.builder.OrdersTasks()) planning.builder.Next();
  return absl::OkStatus();
}

// Fails the job in the name of the current task.
void FailAtLimit(Planning& planning) {
  const auto& task = std::get<WhileTask>(planning.task().work);
  const std::string flag = planning.graph.OperandName({.data = task.flag, .view = task.flag_view});
  planning.builder.Append(instruction::Fail{planning.builder.AddProblem(
      absl::StrCat("passed its limit of ", task.limit, " passes with \"", flag, "\" still set"),
      "raise the limit, or say on_limit: stop", planning.graph.PieceName(task.flag))});
}

absl::Status LowerLoop(Planning& planning, const WhileTask& task, bool under_way) {
  const TaskId id = planning.task_id();
  Control control(planning, /*runs=*/false);
  Flag flag(planning, task.flag, task.flag_view);
  WEFT_RETURN_IF_ERROR(control.Enter([&] { return flag.Refresh(); }));
  StartCounting(planning, under_way);
  WEFT_ASSIGN_OR_RETURN(const uint32_t head, flag.Test());
  const uint32_t limit =
      planning.builder.Append(instruction::JumpIfCounted{planning.loop_depth, task.limit});
  const auto body = [&] {
    WEFT_RETURN_IF_ERROR(LowerTasks(planning, task.body));
    planning.builder.BeginTask(id, {});
    return flag.Refresh();
  };
  WEFT_ASSIGN_OR_RETURN(const std::vector<Value> at_end, LoopBody(planning, control, body, head));
  Land<instruction::JumpIfCounted>(planning, limit);
  if (!task.stop_at_limit) FailAtLimit(planning);
  Land<instruction::JumpIfClear>(planning, head);
  flag.Release();
  return control.Leave(at_end, control.ValuesAtStart());
}

// Copies each loop's flag to its word of `active`, and sets `any` if one of those is set.
absl::Status GatherFlags(Planning& planning, std::span<const TaskId> loops, BufferId active,
                         BufferId any) {
  const Place place = planning.places[loops[0]];
  MovesStep gather = {.fills = {{.to = {any}, .rows = {1}, .value = {std::string(1, '\0')}}}};
  MovesStep merge;
  for (const TaskId id : loops) {
    const auto& loop = std::get<WhileTask>(planning.graph.tasks[id].work);
    const uint64_t bytes = planning.graph.variables[loop.flag.variable].layout.type.bytes();
    const Address word = {active, gather.copies.size() * sizeof(uint64_t)};
    planning.builder.BeginTask(id, {});
    WEFT_ASSIGN_OR_RETURN(const BufferId flag,
                          planning.Read(planning.pieces.Find(loop.flag), place));
    gather.copies.push_back(
        {.from = {flag, planning.graph.views[loop.flag_view].offset.number * bytes},
         .to = word,
         .rows = {bytes}});
    merge.fills.push_back(
        {.to = {any}, .rows = {1}, .value = {std::string(1, '\1')}, .guard = GuardWord::At(word)});
  }
  planning.builder.BeginTask(loops[0], {});
  planning.builder.AddSupport({std::move(gather), place});
  planning.builder.AddSupport({std::move(merge), place});
  return absl::OkStatus();
}

// The rest of a body runs just once, so it is lowered as straight-line work.
absl::Status LowerRestOfBody(Planning& planning, const std::vector<TaskId>& body,
                             ResumePoint start) {
  ++planning.control_depth;
  WEFT_RETURN_IF_ERROR(LowerFrom(planning, body, start));
  --planning.control_depth;
  return absl::OkStatus();
}

template <typename Loop>
absl::Status LowerRestOfLoop(Planning& planning, TaskId id, const Loop& loop, ResumePoint start) {
  if (id != start.task) {
    const uint32_t counter = planning.loop_depth++;
    WEFT_RETURN_IF_ERROR(LowerRestOfBody(planning, loop.body, start));
    --planning.loop_depth;
    planning.builder.Append(instruction::NextPass{counter, planning.builder.Next() + 1});
  } else if (start.loops != planning.loop_depth + 1) {
    return NoSuchPoint();
  }
  planning.builder.BeginTask(id, {});
  return LowerLoop(planning, loop, /*under_way=*/true);
}

}  // namespace

absl::Status LowerAsOneLoop(Planning& planning, std::span<const TaskId> loops) {
  PlanBuilder& builder = planning.builder;
  builder.BeginTask(loops[0], {});
  const auto& first = std::get<WhileTask>(planning.task().work);
  const Instances::Temporary wanted[] = {{loops.size() * sizeof(uint64_t), "the loops' flags"},
                                         {1, "any flag"}};
  WEFT_ASSIGN_OR_RETURN(const auto taken, planning.Prepare(planning.place(), {}, wanted));
  const auto [active, any] = std::pair(taken[0], taken[1]);
  builder.AddSupport(WholeFill(builder.plan(), active, {std::string(1, '\0')}));
  Control control(planning, /*runs=*/false, loops.subspan(1));
  WEFT_RETURN_IF_ERROR(control.Enter([&] { return GatherFlags(planning, loops, active, any); }));
  StartCounting(planning, /*under_way=*/false);
  const uint32_t head = builder.Append(instruction::JumpIfClear{any, UINT8_MAX});
  const uint32_t limit =
      builder.Append(instruction::JumpIfCounted{planning.loop_depth, first.limit});
  const auto bodies = [&] {
    for (size_t number = 0; number < loops.size(); ++number) {
      builder.SetGuard(Address{active, number * sizeof(uint64_t)});
      WEFT_RETURN_IF_ERROR(
          LowerTasks(planning, std::get<WhileTask>(planning.graph.tasks[loops[number]].work).body));
      WEFT_RETURN_IF_ERROR(planning.partials.FoldAll());
    }
    builder.SetGuard(std::nullopt);
    return GatherFlags(planning, loops, active, any);
  };
  WEFT_ASSIGN_OR_RETURN(const std::vector<Value> at_end, LoopBody(planning, control, bodies, head));
  Land<instruction::JumpIfCounted>(planning, limit);
  for (size_t number = 0; number < loops.size() && !first.stop_at_limit; ++number) {
    Buffer word = builder.plan().buffers[active];
    word.offset += number * sizeof(uint64_t);
    word.bytes = sizeof(uint64_t);
    builder.BeginTask(loops[number], {});
    const uint32_t test =
        builder.Append(instruction::JumpIfClear{builder.AddBuffer(std::move(word)), UINT64_MAX});
    FailAtLimit(planning);
    Land<instruction::JumpIfClear>(planning, test);
  }
  Land<instruction::JumpIfClear>(planning, head);
  for (const BufferId buffer : taken) planning.instances.Release(buffer);
  return control.Leave(at_end, control.ValuesAtStart());
}

absl::Status LowerRestOf(Planning& planning, TaskId control, ResumePoint start) {
  return std::visit(
      Overloaded{
          [&](const RepeatTask& loop) { return LowerRestOfLoop(planning, control, loop, start); },
          [&](const WhileTask& loop) { return LowerRestOfLoop(planning, control, loop, start); },
          [&](const IfTask& branch) {
            const bool in_else = !branch.else_body.empty() && start.task >= branch.else_body[0];
            return LowerRestOfBody(planning, in_else ? branch.else_body : branch.then_body, start);
          },
          [](const auto&) { return NoSuchPoint(); }},
      planning.graph.tasks[control].work);
}

absl::Status Lower(Planning& planning, const RepeatTask& task) {
  return LowerLoop(planning, task, /*under_way=*/false);
}

absl::Status Lower(Planning& planning, const WhileTask& task) {
  return LowerLoop(planning, task, /*under_way=*/false);
}

absl::Status Lower(Planning& planning, const IfTask& task) {
  Control control(planning, /*runs=*/false);
  Flag flag(planning, task.flag, task.flag_view);
  WEFT_RETURN_IF_ERROR(control.Enter([&] { return flag.Refresh(); }));
  WEFT_ASSIGN_OR_RETURN(const uint32_t test, flag.Test());
  const auto path = [&](const std::vector<TaskId>& body) {
    return control.Body([&] { return LowerTasks(planning, body); }, /*repeats=*/false);
  };
  WEFT_ASSIGN_OR_RETURN(const std::vector<Value> if_set, path(task.then_body));
  const uint32_t skip = planning.builder.Append(instruction::Jump{});
  Land<instruction::JumpIfClear>(planning, test);
  WEFT_ASSIGN_OR_RETURN(const std::vector<Value> if_clear, path(task.else_body));
  Land<instruction::Jump>(planning, skip);
  flag.Release();
  return control.Leave(if_set, if_clear);
}

}  // namespace weft
