#include "core/testing/sketch.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "core/plan/chain_table.h"
#include "core/plan/placement.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

std::string Word(uint64_t value) {
  Arguments word;
  AppendWord(word, value);
  return std::string(word.bytes);
}

// A task's arguments start with its number, and its line is one more than that.
uint32_t StageOf(const Plan& plan, const LaunchStep& launch, const std::string& task) {
  if (launch.stages == 0) return 0;
  const auto label =
      std::ranges::find(plan.labels, task, [](const Label& one) { return one.details.task; });
  const ChainTable table(launch, launch.arguments.bytes);
  uint32_t row = 0;
  while (table.header(row).blocks == 0 ||
         !table.arguments(row).starts_with(Word(label->details.location.line - 1))) {
    ABSL_CHECK_LT(++row, launch.rows);
  }
  return row / table.width();
}

}  // namespace

Sketch::TaskBuilder& Sketch::TaskBuilder::On(Place place) {
  sketch_.graph.tasks[id_].place = place;
  return *this;
}

Sketch::TaskBuilder& Sketch::TaskBuilder::After(TaskId earlier) {
  sketch_.graph.tasks[id_].after.push_back(earlier);
  return *this;
}

Sketch::TaskBuilder& Sketch::TaskBuilder::Over(int64_t count) {
  std::get<ForEachTask>(sketch_.graph.tasks[id_].work).count = count;
  return *this;
}

Sketch::TaskBuilder& Sketch::TaskBuilder::Code(KernelId kernel) {
  std::get<ForEachTask>(sketch_.graph.tasks[id_].work).kernel = kernel;
  return *this;
}

Sketch::TaskBuilder& Sketch::TaskBuilder::Uses(Operand operand) {
  weft::Task& task = sketch_.graph.tasks[id_];
  TaskArguments& arguments = std::get<ForEachTask>(task.work).arguments;
  std::vector<Relocation> relocations(arguments.relocations.begin(), arguments.relocations.end());
  relocations.push_back({static_cast<uint32_t>(arguments.bytes.size()), Relocation::Kind::kOperand,
                         static_cast<uint32_t>(task.operands.size())});
  arguments = sketch_.graph.argument_pool.Keep(std::string(arguments.bytes) + Word(0), relocations);
  task.operands.push_back(operand);
  return *this;
}

Sketch::Sketch(int devices, uint64_t device_bytes)
    : facts_({{.max_batched_threads = 1024}, {}, {}, {}}), budgets_(devices, device_bytes) {
  for (const KernelId kernel : {kChainable, kRelative, kSynchronising, kOfAnotherKernelGroup}) {
    facts_.push_back({.max_batched_threads = kernel == kChainable ? 1024U : 0U,
                      .kernel_group = kernel == kOfAnotherKernelGroup ? 2U : 1U,
                      .chain_member = Number(kernel),
                      .max_chained_threads = 1024,
                      .may_loop = kernel != kSynchronising,
                      .max_looping_blocks = kMaxLoopingBlocks});
  }
  graph.kernels.resize(facts_.size());
  graph.files = {"sketch"};
  graph.reductions = {{"sum", true, KernelId{2}}, {"max", true, KernelId{3}}};
}

VariableId Sketch::StoredData(std::string name, PieceState state, int64_t count) {
  const VariableId data = Temporary(std::move(name), count);
  shape.bindings.push_back({data, Number(entry.Add(state))});
  return data;
}

VariableId Sketch::HostData(std::string name, int64_t count) {
  return StoredData(std::move(name), {.valid = PlaceSet(Place::kHost), .modified = true}, count);
}

VariableId Sketch::Temporary(std::string name, int64_t count) {
  return graph.variables.Add({std::move(name), {{DType::kI64}, {count}}});
}

VariableId Sketch::Filled(std::string name, int64_t value, int64_t count) {
  const VariableId data = Temporary(std::move(name), count);
  graph.variables[data].fill = Word(value);
  return data;
}

Sketch::TaskBuilder Sketch::Task(std::string name) {
  const TaskArguments arguments = graph.argument_pool.Keep(Word(graph.tasks.size()));
  return {*this, Add(ForEachTask{kBatchable, 128, arguments}, std::move(name))};
}

Sketch::TaskBuilder Sketch::Copy(VariableId from, VariableId to) {
  return {*this, Add(CopyTask{Whole(from), Whole(to)})};
}

Sketch::TaskBuilder Sketch::Emit(VariableId data) {
  return {*this, Add(EmitTask{"emit", Whole(data)})};
}

void Sketch::Await(std::string event) { Add(AwaitTask{std::move(event)}); }

void Sketch::Repeat(int64_t count, const std::function<void()>& body) {
  const TaskId id = Add(JoinTask{});
  RepeatTask loop{count, Nested(body)};
  graph.tasks[id].work = std::move(loop);
}

void Sketch::While(VariableId flag, int64_t limit, const std::function<void()>& body) {
  const TaskId id = Add(JoinTask{});
  WhileTask loop{{flag}, limit, /*stop_at_limit=*/true, Nested(body)};
  graph.tasks[id].work = std::move(loop);
}

void Sketch::If(VariableId flag, const std::function<void()>& then_body,
                const std::function<void()>& else_body) {
  const TaskId id = Add(JoinTask{});
  IfTask branch{{flag}, Nested(then_body), Nested(else_body)};
  graph.tasks[id].work = std::move(branch);
}

std::vector<PieceAtStop> Sketch::AtStop(uint32_t instruction) const {
  const auto known = EntryStates(entry, PlacementIsOpen(graph, budgets_.size()));
  return PiecesAtStop({graph, facts_, shape, known}, planned, instruction).value();
}

absl::StatusOr<PlannedJob> Sketch::TryPlan() {
  const auto known = EntryStates(entry, PlacementIsOpen(graph, budgets_.size()));
  WEFT_ASSIGN_OR_RETURN(planned,
                        PlanJob({graph, facts_, shape, known, budgets_, {}, /*trace=*/true}));
  return planned;
}

Plan Sketch::Plan() {
  ABSL_CHECK_OK(TryPlan());
  return planned.plan;
}

std::vector<std::string> Sketch::Fetches() const {
  std::vector<std::string> fetches;
  for (const Fetch& fetch : MissingInstances(planned, entry)) {
    fetches.push_back(
        absl::StrCat(graph.variables[shape.bindings[Number(fetch.piece)].variable].name, ": ",
                     PlaceName(fetch.from), " -> ", PlaceName(fetch.to)));
  }
  return fetches;
}

std::string Sketch::States(VariableId data) const {
  const PieceId piece{std::ranges::find(shape.bindings, data, &JobShape::Binding::variable)->array};
  PieceState state = entry[piece];
  for (const Fetch& fetch : MissingInstances(planned, entry)) {
    if (fetch.piece == piece) state.CopiedTo(fetch.to);
  }
  for (const std::vector<StateChange>& phase : planned.phases) {
    for (const StateChange& change : phase) {
      if (change.piece == piece) change.ApplyTo(state);
    }
  }
  std::string text;
  for (size_t number = 0; number <= budgets_.size(); ++number) {
    const auto place = static_cast<Place>(number);
    absl::StrAppend(&text, number == 0 ? "" : " ", PlaceName(place), ":",
                    std::string(1, "ISMR"[Number(state.At(place))]));
  }
  return text;
}

TaskId Sketch::Add(decltype(weft::Task::work) work, std::string name) {
  const auto line = static_cast<uint32_t>(graph.tasks.size() + 1);
  return open_->emplace_back(
      graph.tasks.Add({.work = std::move(work), .name = std::move(name), .line = line}));
}

std::vector<TaskId> Sketch::Nested(const std::function<void()>& body) {
  std::vector<TaskId> tasks;
  std::vector<TaskId>* const outer = std::exchange(open_, &tasks);
  body();
  open_ = outer;
  return tasks;
}

Slice Sketch::Whole(VariableId data) const {
  return {data, Box::Whole(graph.variables[data].layout.shape)};
}

std::vector<std::string> Copies(const Plan& plan) {
  std::vector<std::string> copies;
  const auto add = [&](const CopyStep& copy) {
    if (copy.purpose != CopyStep::Purpose::kCoherence) return;
    copies.push_back(absl::StrCat(plan.buffers[copy.to.buffer].name, ": ",
                                  PlaceName(plan.PlaceOf(copy.from.buffer)), " -> ",
                                  PlaceName(plan.PlaceOf(copy.to.buffer))));
  };
  for (const Block& block : plan.blocks) {
    for (const Step& step : block.steps) {
      if (const auto* copy = std::get_if<CopyStep>(&step.action)) add(*copy);
      if (const auto* moves = std::get_if<MovesStep>(&step.action)) {
        std::ranges::for_each(moves->copies, add);
      }
    }
  }
  return copies;
}

bool RunConcurrently(const Plan& plan, const std::string& first, const std::string& second) {
  for (const Block& block : plan.blocks) {
    const auto find = [&](const std::string& name) -> size_t {
      const auto step = std::ranges::find_if(block.steps, [&](const Step& candidate) {
        const auto* launch = std::get_if<LaunchStep>(&candidate.action);
        return launch != nullptr && launch->purpose == LaunchStep::Purpose::kTask &&
               std::ranges::any_of(candidate.tasks, [&](LabelId task) {
                 return plan.labels[task].details.task == name;
               });
      });
      return step - block.steps.begin();
    };
    const auto [earlier, later] = std::minmax({find(first), find(second)});
    if (later == block.steps.size()) continue;
    if (earlier != later) return !Reachability(block)[later][earlier];
    const auto& both = std::get<LaunchStep>(block.steps.at(later).action);
    return StageOf(plan, both, first) == StageOf(plan, both, second);
  }
  return false;
}

std::vector<std::vector<bool>> Reachability(const Block& block) {
  std::vector<std::vector<bool>> reached;
  for (const Step& step : block.steps) {
    std::vector<bool> from(block.steps.size());
    for (const StepId earlier : step.after) {
      from[Number(earlier)] = true;
      for (size_t other = 0; other < Number(earlier); ++other) {
        if (reached.at(Number(earlier))[other]) from[other] = true;
      }
    }
    reached.push_back(std::move(from));
  }
  return reached;
}

}  // namespace weft
