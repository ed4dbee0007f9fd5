#include "core/testing/symbolic.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "core/plan/chain_table.h"
#include "core/plan/pieces.h"

namespace weft {
namespace {

constexpr uint64_t kIdentity = 0;
constexpr uint64_t kGarbage = 0xBAD;

// Not absl::Hash, whose seed changes from run to run.
uint64_t Mix(uint64_t a, uint64_t b) {
  const uint64_t product = (a * 31 + b + 1) * 0x9E3779B97F4A7C15;
  return product ^ (product >> 29);
}

// Neither commutative nor associative, so only the order written gives the right answer.
uint64_t Combine(KernelId fold, uint64_t earlier, uint64_t later) {
  return earlier == kIdentity ? later : Mix(Mix(Number(fold), earlier), later);
}

uint64_t EntryValue(uint32_t array) { return Mix(array, 1000); }
bool IsSet(uint64_t flag) { return flag % 3 != 0; }

uint64_t WordAt(std::string_view bytes, size_t at) {
  uint64_t word = 0;
  std::memcpy(&word, bytes.data() + at, std::min(sizeof(word), bytes.size() - at));
  return word;
}

class Interpreter {
 public:
  explicit Interpreter(const Sketch& sketch) : sketch_(sketch), graph_(sketch.graph) {
    for (const Variable& variable : graph_.variables) {
      values_.push_back(variable.fill.empty() ? kIdentity : WordAt(variable.fill, 0));
    }
    for (const auto& binding : sketch.shape.bindings) {
      if (sketch.entry[PieceId{binding.array}].HasValue())
        values_[binding.variable] = EntryValue(binding.array);
    }
  }

  Outcome Run() && {
    Run(graph_.body);
    for (const VariableId output : sketch_.shape.outputs)
      outcome_.outputs.push_back(values_[output]);
    for (const auto& binding : sketch_.shape.bindings)
      outcome_.stored.push_back({values_[binding.variable]});
    return std::move(outcome_);
  }

 private:
  void Run(const std::vector<TaskId>& tasks) {
    for (const TaskId id : tasks) {
      std::visit(
          Overloaded{
              [&](const ForEachTask&) { Compute(id); },
              [&](const CopyTask& copy) {
                values_[copy.to.variable] = values_[copy.from.variable];
              },
              [&](const EmitTask& emit) { outcome_.emits.push_back(values_[emit.value.variable]); },
              [&](const RepeatTask& loop) {
                for (int64_t pass = 0; pass < std::get<int64_t>(loop.count); ++pass) Run(loop.body);
              },
              [&](const WhileTask& loop) {
                for (int64_t pass = 0; pass < loop.limit && IsSet(values_[loop.flag.variable]);
                     ++pass) {
                  Run(loop.body);
                }
              },
              [&](const IfTask& branch) {
                Run(IsSet(values_[branch.flag.variable]) ? branch.then_body : branch.else_body);
              },
              [](const auto&) {}},
          graph_.tasks[id].work);
    }
  }

  void Compute(TaskId id) {
    const Operands& all = graph_.tasks[id].operands;
    std::vector<Operand> operands(all.begin(), all.end());
    std::erase_if(operands, [&](const Operand& operand) {
      return graph_.variables[operand.data.variable].layout.bytes() == 0;
    });
    uint64_t result = Number(id);
    for (const Operand& operand : operands) {
      if (operand.access == Access::kRead || operand.access == Access::kUpdate) {
        result = Mix(result, values_[operand.data.variable]);
      }
    }
    for (const Operand& operand : operands) {
      if (operand.access == Access::kRead) continue;
      uint64_t& value = values_[operand.data.variable];
      result = Mix(result, 0);
      const bool combines = operand.access == Access::kReduce && !operand.reset;
      value = combines ? Combine(graph_.reductions[operand.reduction].fold.value(), value, result)
                       : result;
    }
  }

  const Sketch& sketch_;
  const Graph& graph_;
  IdVector<VariableId, uint64_t> values_;
  Outcome outcome_;
};

// What a job starts from, and leaves if it is suspended.
struct Progress {
  explicit Progress(const Sketch& sketch) : arrays(sketch.entry.size()) {
    for (uint32_t array = 0; array < arrays; ++array) values.push_back(EntryValue(array));
  }

  size_t arrays;                 // How many the job has of its own; carried ones follow.
  std::vector<uint64_t> values;  // Of each stored array.
  std::array<int64_t, kMaxNesting> counters = {};
  std::vector<uint64_t> emits;
};

class Simulator {
 public:
  Simulator(const Sketch& sketch, std::mt19937& random, const Progress& progress)
      : sketch_(sketch),
        job_(sketch.planned),
        plan_(job_.plan),
        random_(random),
        progress_(progress),
        states_(sketch.entry),
        counters_(progress.counters),
        outcome_{progress.emits} {
    for (const Fetch& fetch : MissingInstances(job_, states_))
      states_[fetch.piece].CopiedTo(fetch.to);
    for (const StoredInstance& instance : job_.instances) {
      if (!states_[instance.piece].valid.Has(instance.place)) continue;
      cells_[{instance.region, 0}] = {plan_.regions[instance.region].bytes,
                                      progress.values[Number(instance.piece)]};
    }
  }

  // Passes each stop with this chance. Null at the job's end.
  const Stop* RunToAStop(double chance) {
    while (next_ < plan_.program.size()) {
      const Stop* stop = plan_.StopAt(next_);
      if (stop != nullptr && (!stop->after_pass || counters_.at(stop->point.loops - 1) > 0) &&
          chance < 1 && !std::bernoulli_distribution(chance)(random_)) {
        return stop;
      }
      std::visit([&](const auto& instruction) { Follow(instruction); }, plan_.program[next_++]);
    }
    return nullptr;
  }

  // Makes `rest`, a copy of its sketch, what is left of the job.
  Progress Suspend(const Stop& stop, Sketch& rest) const {
    Progress progress = progress_;
    progress.counters = counters_;
    progress.emits = outcome_.emits;
    progress.values.resize(progress.arrays);
    rest.shape.start = stop.point;
    rest.shape.bindings.resize(progress.arrays);
    rest.entry.assign(states_.begin(), states_.begin() + static_cast<int64_t>(progress.arrays));
    for (uint32_t array = 0; array < progress.arrays; ++array) {
      const std::vector<uint64_t> values = ValuesOf(array);
      if (!values.empty()) progress.values[array] = values.front();
    }
    for (const PieceAtStop& piece : sketch_.AtStop(stop.instruction)) {
      PieceState state;
      if (piece.value || piece.carried) state.WrittenAt(Place::kHost);
      const uint64_t value = piece.value ? Load(*piece.value) : CarriedValue(piece.ref.variable);
      if (!piece.stored && state.HasValue()) {
        rest.shape.bindings.push_back({.variable = piece.ref.variable,
                                       .array = static_cast<uint32_t>(rest.entry.size()),
                                       .carried = true});
        rest.entry.push_back(state);
        progress.values.push_back(value);
      } else if (piece.stored &&
                 std::ranges::any_of(job_.phases.at(phase_), [&](const StateChange& change) {
                   return change.piece == piece.piece && change.written &&
                          change.first_write < reached_;
                 })) {
        rest.entry[piece.piece] = state;
        progress.values[Number(piece.piece)] = value;
      }
    }
    return progress;
  }

  Outcome End() && {
    const std::vector<uint64_t> offsets = TransferOffsets(sketch_.graph, sketch_.shape);
    for (size_t output = 0; output + 1 < offsets.size(); ++output) {
      outcome_.outputs.push_back(Load(job_.transfer.value(), offsets[output]));
    }
    for (uint32_t array = 0; array < progress_.arrays; ++array)
      outcome_.stored.push_back(ValuesOf(array));
    return std::move(outcome_);
  }

 private:
  struct Cell {
    uint64_t bytes = 0;
    uint64_t value = 0;
  };

  // Of each valid instance.
  std::vector<uint64_t> ValuesOf(uint32_t array) const {
    std::vector<uint64_t> values;
    states_[PieceId{array}].valid.ForEach([&](Place place) {
      const auto instance =
          std::ranges::find_if(job_.instances, [&](const StoredInstance& candidate) {
            return candidate.piece == PieceId{array} && candidate.place == place;
          });
      values.push_back(instance == job_.instances.end() ? progress_.values[array]
                                                        : Load(instance->region, 0));
    });
    return values;
  }

  uint64_t CarriedValue(VariableId variable) const {
    for (const JobShape::Binding& binding : sketch_.shape.bindings) {
      if (binding.carried && binding.variable == variable) return progress_.values[binding.array];
    }
    return kGarbage;
  }

  uint64_t Load(RegionId region, uint64_t offset) const {
    const auto cell = cells_.find({region, offset});
    return cell == cells_.end() ? kGarbage : cell->second.value;
  }
  uint64_t Load(BufferId buffer) const {
    return Load(plan_.buffers[buffer].region, plan_.buffers[buffer].offset);
  }

  uint64_t Load(Address at) const {
    return Load(plan_.buffers[at.buffer].region, plan_.buffers[at.buffer].offset + at.offset);
  }
  bool IsSkipped(const std::optional<Address>& guard) const {
    return guard && !IsSet(Load(*guard));
  }

  void Store(Address at, const Rows& rows, uint64_t value) {
    Buffer part = plan_.buffers[at.buffer];
    part.offset += at.offset;
    part.bytes = rows.Count() * rows.width;
    Store(part, value);
  }
  void Store(BufferId id, uint64_t value) { Store(plan_.buffers[id], value); }
  void Store(const Buffer& buffer, uint64_t value) {
    std::erase_if(cells_, [&](const auto& cell) {
      const auto [region, offset] = cell.first;
      return region == buffer.region && offset < buffer.offset + buffer.bytes &&
             buffer.offset < offset + cell.second.bytes;
    });
    cells_[{buffer.region, buffer.offset}] = {buffer.bytes, value};
  }

  void Follow(const instruction::Run& run) {
    reached_ = std::max(reached_, next_);
    const Block& block = plan_.blocks[run.block];
    std::vector<bool> done(block.steps.size());
    for (size_t count = 0; count < done.size(); ++count) {
      std::vector<StepId> ready;
      for (uint32_t step = 0; step < done.size(); ++step) {
        const auto is_done = [&](StepId earlier) -> bool { return done[Number(earlier)]; };
        if (!done[step] && std::ranges::all_of(block.steps[StepId{step}].after, is_done))
          ready.push_back(StepId{step});
      }
      const StepId chosen = ready.at(random_() % ready.size());
      done[Number(chosen)] = true;
      std::visit([&](const auto& action) { Do(action); }, block.steps[chosen].action);
    }
  }
  void Follow(const instruction::ResetCounter& reset) { counters_.at(reset.counter) = 0; }
  void Follow(const instruction::JumpIfCounted& jump) {
    if (counters_.at(jump.counter) >= std::get<int64_t>(jump.count)) next_ = jump.target;
  }
  void Follow(const instruction::JumpIfClear& jump) {
    if (!IsSet(Load(jump.flag))) next_ = jump.target;
  }
  void Follow(const instruction::Jump& jump) { next_ = jump.target; }
  void Follow(const instruction::NextPass& jump) {
    ++counters_.at(jump.counter);
    next_ = jump.target;
  }
  void Follow(const instruction::Emit& emit) { outcome_.emits.push_back(Load(emit.value.value())); }
  void Follow(const instruction::Commit& /*commit*/) {
    for (const StateChange& change : job_.phases.at(phase_++))
      change.ApplyTo(states_[change.piece]);
  }
  void Follow(const auto& /*other*/) {}

  // The numbers below `count`, in any order within each round of `width` of them.
  std::vector<uint32_t> Shuffled(uint32_t count, uint32_t width) {
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (auto round = order.begin(); round != order.end(); round += width) {
      std::shuffle(round, round + width, random_);
    }
    return order;
  }

  void Do(const auto& /*other*/) {}
  void Do(const CopyStep& copy) {
    if (!IsSkipped(copy.guard.address())) Store(copy.to, copy.rows, Load(copy.from));
  }
  void Do(const FillStep& fill) {
    if (!IsSkipped(fill.guard.address())) Store(fill.to, fill.rows, WordAt(fill.value.bytes, 0));
  }
  void Do(const MovesStep& moves) {
    const uint32_t copies = moves.copies.size();
    const uint32_t count = copies + moves.fills.size();
    for (const uint32_t move : Shuffled(count, count)) {
      move < copies ? Do(moves.copies[move]) : Do(moves.fills[move - copies]);
    }
  }
  void Do(const LaunchStep& launch) {
    const uint32_t rows = std::max(launch.rows, 1U);
    const size_t row_bytes = launch.arguments.bytes.size() / rows;
    for (const uint32_t row : Shuffled(rows, rows / std::max<uint32_t>(launch.stages, 1))) {
      size_t begin = row * row_bytes + (launch.rows > 0 ? sizeof(RowHeader) : 0);
      if (launch.stages > 0) {
        const ChainHeader header = ChainTable(launch, launch.arguments.bytes).header(row);
        if (header.blocks == 0) continue;
        begin = row * row_bytes + sizeof header;
        const auto& task = sketch_.graph.tasks.at(WordAt(launch.arguments.bytes, begin));
        // A row with another's code does nothing of use.
        if (header.member != Number(std::get<ForEachTask>(task.work).kernel)) continue;
      }
      std::vector<Patch> patches(launch.arguments.patches.begin(), launch.arguments.patches.end());
      std::erase_if(patches, [&](const Patch& patch) { return patch.at / row_bytes != row; });
      if (launch.is_guarded) {
        const Patch guard = patches.back();
        patches.pop_back();
        if (IsSkipped(Address{BufferId{guard.index}, WordAt(launch.arguments.bytes, guard.at)}))
          continue;
      }
      if (launch.purpose == LaunchStep::Purpose::kTask) {
        Compute(WordAt(launch.arguments.bytes, begin), begin, patches);
        continue;
      }
      const BufferId target{patches[0].index};
      uint64_t value = WordAt(launch.arguments.bytes, begin + 16) != 0 ? Load(target) : kIdentity;
      for (const Patch& partial : std::span(patches).subspan(1)) {
        value = Combine(launch.kernel, value, Load(BufferId{partial.index}));
      }
      Store(target, value);
    }
  }

  void Compute(uint32_t task, size_t begin, const std::vector<Patch>& patches) {
    const auto access = [&](const Patch& patch) {
      return sketch_.graph.tasks[TaskId{task}].operands[(patch.at - begin) / 8 - 1].access;
    };
    uint64_t result = task;
    for (const Patch& patch : patches) {
      const uint64_t value = Load(BufferId{patch.index});
      const bool is_read = access(patch) == Access::kRead || access(patch) == Access::kUpdate;
      if (is_read || (access(patch) == Access::kReduce && value != kIdentity))
        result = Mix(result, value);
    }
    for (const Patch& patch : patches) {
      if (access(patch) == Access::kRead) continue;
      result = Mix(result, 0);
      Store(BufferId{patch.index}, result);
    }
  }

  const Sketch& sketch_;
  const PlannedJob& job_;
  const Plan& plan_;
  std::mt19937& random_;
  const Progress progress_;
  IdVector<PieceId, PieceState> states_;
  std::map<std::pair<RegionId, uint64_t>, Cell> cells_;
  std::array<int64_t, kMaxNesting> counters_;
  uint32_t next_ = 0;
  uint32_t reached_ = 0;
  size_t phase_ = 0;
  Outcome outcome_;
};

}  // namespace

Outcome Interpret(const Sketch& sketch) { return Interpreter(sketch).Run(); }

Outcome Simulate(const Sketch& sketch, std::mt19937& random) {
  Simulator simulator(sketch, random, Progress(sketch));
  simulator.RunToAStop(/*chance=*/1);
  return std::move(simulator).End();
}

Outcome SimulateWithSuspensions(Sketch sketch, std::mt19937& random, int& suspensions) {
  Progress progress(sketch);
  while (true) {
    Simulator simulator(sketch, random, progress);
    const Stop* stop = simulator.RunToAStop(/*chance=*/0.7);
    if (stop == nullptr) return std::move(simulator).End();
    ++suspensions;
    Sketch rest = sketch;
    progress = simulator.Suspend(*stop, rest);
    rest.Plan();
    sketch = std::move(rest);
  }
}

}  // namespace weft
