#include "tests/random/generator.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/random/launch_kinds.h"

namespace weft::test {
namespace {

using TaskList = google::protobuf::RepeatedPtrField<v1::Task>;

constexpr int kMaxNesting = 3;

struct ParameterKind {
  const char* name;
  v1::DType dtype;
  int64_t low;
  int64_t high;
};

constexpr ParameterKind kParameters[] = {{"p", v1::I64, -1000, 1000},
                                         {"word", v1::U32, 0, UINT32_MAX},
                                         {"factor", v1::F32, -2, 2},
                                         {"passes", v1::I64, 0, 3}};

class Generator {
 public:
  Generator(Dice& dice, const Limits& limits, v1::Graph& graph)
      : dice_(dice),
        limits_(limits),
        graph_(graph),
        pool_(dice, graph, limits.piece_bytes),
        mobility_(dice.Among({2, 5, 1000})),
        has_control_(!dice.OneIn(4)),
        talks_(dice.OneIn(2)) {
    AddVocabulary(graph);
    for (const ParameterKind& kind : kParameters) {
      v1::Parameter& parameter = *graph.add_parameters();
      parameter.set_name(kind.name);
      parameter.set_dtype(kind.dtype);
      parameter.mutable_value()->set_integer(dice.Between(kind.low, kind.high));
    }
    graph.add_sizes()->set_name("size");
    graph.mutable_sizes(0)->set_value(dice.Between(0, 99));
    graph.add_data()->set_name("token");
    graph.mutable_data(0)->set_token(true);
    if (limits.dialect != nullptr) {
      graph.add_data()->set_name(kNothing);
      *graph.mutable_data(1)->mutable_layout() = LayoutOf(Type::kWord, {0});
    }
    if (dice.OneIn(4)) (*graph.mutable_path_places())["left"] = RandomPlace();
    if (dice.OneIn(4)) place_ = RandomPlace();
  }

  void UseStored(const Variable& stored) {
    v1::Data& data = Declare(stored, /*has_value=*/true);
    (dice_.OneIn(6) ? data.mutable_copy_of() : data.mutable_stored())->set_name(stored.name);
  }

  void AddTasks(int count, int nesting) { AddTasks(*graph_.mutable_tasks(), count, nesting); }

  void AddOutputs() {
    const bool few = dice_.OneIn(4);
    for (const Variable& variable : pool_.variables()) {
      if (variable.type == Type::kPair || !pool_.Suits({&variable}, v1::Operand::READ)) continue;
      if (dice_.OneIn(few ? 10 : 2)) graph_.add_outputs(variable.name);
    }
  }

 private:
  v1::Data& Declare(Variable variable, bool has_value) {
    variable.name = absl::StrCat("v", graph_.data_size());
    v1::Data& data = *graph_.add_data();
    data.set_name(variable.name);
    *data.mutable_layout() = variable.layout;
    pool_.Offer(std::move(variable), has_value);
    return data;
  }

  std::string RandomPlace() {
    if (dice_.OneIn(5)) return "host";
    return absl::StrCat("device:", dice_.Between(0, limits_.devices - 1));
  }

  v1::Task& Add(TaskList& tasks) {
    v1::Task& task = *tasks.Add();
    if (dice_.OneIn(mobility_)) place_ = dice_.OneIn(3) ? "" : RandomPlace();
    task.set_place(place_);
    if (!names_.empty() && dice_.OneIn(10)) task.add_after(dice_.Among(names_));
    if (dice_.OneIn(10)) task.set_path(dice_.Among({"left", "right"}));
    if (dice_.OneIn(10)) task.set_name(dice_.Among({"first", "second"}));
    return task;
  }

  void AddTasks(TaskList& tasks, int count, int nesting) {
    WorkGenerator work(dice_, pool_, limits_.dialect, loops_,
                       [&]() -> v1::Task& { return Add(tasks); });
    if (limits_.dialect != nullptr) count += count / 2;  // For its fills of nothing.
    std::vector<std::string> signalled;
    for (int noted = 0; tasks.size() < count;) {
      const int64_t roll = dice_.Between(0, 99);
      if (roll < 34) {
        work.Launch();
      } else if (roll < 40) {
        work.Pipeline();
      } else if (roll < 50) {
        work.Burst();
      } else if (roll < 64) {
        work.Copy();
      } else if (roll < 71) {
        work.Fill();
      } else if (roll < 76) {
        work.Call();
      } else if (roll < 80) {
        if (talks_) work.Emit();
      } else if (roll < 82) {
        if (talks_)
          Add(tasks).set_signal(signalled.emplace_back(absl::StrCat("e", dice_.Bits() % 3)));
      } else if (roll < 86) {
        if (nesting < kMaxNesting) AddChild(Add(tasks), nesting + 1);
      } else if (roll < 89) {
        if (has_control_ && nesting < 2) AddLongLoop(tasks, work);
      } else if (has_control_ && nesting < kMaxNesting) {
        AddControl(tasks, work, nesting + 1);
      }
      while (!signalled.empty() && (tasks.size() >= count || dice_.OneIn(3))) {
        Add(tasks).set_await(signalled.back());
        signalled.pop_back();
      }
      for (; noted < tasks.size(); ++noted) {
        if (!tasks[noted].name().empty()) names_.push_back(tasks[noted].name());
        if (!tasks[noted].path().empty()) names_.push_back(tasks[noted].path());
      }
    }
  }

  int BodySize() { return dice_.OneIn(15) ? 0 : dice_.Between(1, 5); }

  template <typename Loop>
  void AddLoopBody(Loop& loop, int nesting) {
    loop.set_index(absl::StrCat("n", loops_++));
    AddTasks(*loop.mutable_tasks(), BodySize(), nesting);
    --loops_;
  }

  void AddControl(TaskList& tasks, WorkGenerator& work, int nesting) {
    const int64_t kind = dice_.Between(0, 2);
    const Part flag = kind == 0 ? Part() : work.SetFlag();
    std::set<Part> certain = pool_.with_value();
    v1::Task& task = Add(tasks);
    if (dice_.OneIn(2)) task.clear_place();
    if (kind == 0) {
      v1::Repeat& loop = *task.mutable_repeat();
      dice_.OneIn(3) ? loop.set_parameter("passes")
                     : loop.set_count(dice_.Among({0, 1, 2, 2, 3, 3}));
      AddLoopBody(loop, nesting);
      if (loop.count() > 0) return;
    } else if (kind == 1) {
      v1::While& loop = *task.mutable_while_loop();
      *loop.mutable_flag() = flag.ref();
      loop.set_stop_at_limit(dice_.OneIn(2));
      loop.set_limit(dice_.OneIn(loop.stop_at_limit() ? 2 : 3) ? dice_.Between(0, 2) : 3);
      loop.set_limit_is_zero(loop.limit() == 0);
      AddLoopBody(loop, nesting);
      WorkGenerator(dice_, pool_, limits_.dialect, loops_, [&]() -> v1::Task& {
        return Add(*loop.mutable_tasks());
      }).CountDown(flag);
    } else {
      v1::If& branch = *task.mutable_branch();
      *branch.mutable_flag() = flag.ref();
      AddTasks(*branch.mutable_tasks(), BodySize(), nesting);
      const std::set<Part> if_set = std::exchange(pool_.with_value(), certain);
      if (dice_.OneIn(2)) AddTasks(*branch.mutable_else_tasks(), BodySize(), nesting);
      std::ranges::set_intersection(if_set, pool_.with_value(),
                                    std::inserter(certain, certain.end()));
    }
    LeaveControl(std::move(certain));
  }

  // Launches at one place, for enough passes that a GPU runs them in rounds.
  void AddLongLoop(TaskList& tasks, WorkGenerator& work) {
    const bool counted = dice_.OneIn(3);
    const int64_t passes = dice_.Between(4, 80);
    const Part flag = counted ? Part() : work.SetFlagTo(passes);
    std::set<Part> certain = pool_.with_value();
    v1::Task& task = Add(tasks);
    const std::string index = absl::StrCat("n", loops_);
    if (counted) {
      task.mutable_repeat()->set_count(passes);
      task.mutable_repeat()->set_index(index);
    } else {
      v1::While& loop = *task.mutable_while_loop();
      *loop.mutable_flag() = flag.ref();
      loop.set_limit(dice_.Between(passes * 3 / 4, 3 * passes));
      loop.set_limit_is_zero(loop.limit() == 0);
      loop.set_stop_at_limit(!dice_.OneIn(4));
      loop.set_index(index);
    }
    TaskList& body = counted ? *task.mutable_repeat()->mutable_tasks()
                             : *task.mutable_while_loop()->mutable_tasks();
    WorkGenerator inner(dice_, pool_, limits_.dialect, loops_ + 1, [&]() -> v1::Task& {
      v1::Task& added = *body.Add();
      added.set_place(task.place());
      return added;
    });
    const int64_t size = dice_.Between(1, 3);
    const int64_t counts_down_at = counted ? -1 : dice_.Between(0, size);
    for (int64_t at = 0; at <= size; ++at) {
      if (at == counts_down_at) inner.CountDown(flag);
      if (at < size) dice_.OneIn(2) ? inner.Launch() : inner.Pipeline();
    }
    if (!counted) LeaveControl(std::move(certain));
  }

  // `certain` has a value whichever way a loop or a branch went.
  void LeaveControl(std::set<Part> certain) {
    // Data declared meanwhile has had its starting value all along.
    for (const Variable& variable : pool_.variables()) {
      const auto data = std::ranges::find(graph_.data(), variable.name, &v1::Data::name);
      if (data->origin_case() == v1::Data::ORIGIN_NOT_SET) continue;
      for (const Part& piece : pool_.Pieces({&variable})) certain.insert(piece);
    }
    pool_.with_value() = std::move(certain);
  }

  void AddChild(v1::Task& task, int nesting) {
    v1::ChildGraph& use = *task.mutable_graph();
    Generator child(dice_, limits_, *use.mutable_graph());
    child.has_control_ = has_control_;
    child.talks_ = talks_;
    std::set<const Variable*> bound;
    for (int64_t left = dice_.Between(1, 4); left > 0; --left) {
      const Part part = pool_.PickForSlice(v1::Operand::UPDATE);
      if (!bound.insert(part.variable).second) continue;
      Variable variable = *part.variable;
      if (!part.tile.empty()) variable.layout = LayoutOf(variable.type, part.shape());
      (*use.mutable_bind())[child.Declare(variable, /*has_value=*/true).name()] = part.ref();
    }
    // A count that is passed as a value would be a constant, with other rules about values.
    (*use.mutable_parameters())["passes"].set_parameter("passes");
    if (dice_.OneIn(2)) (*use.mutable_parameters())["word"].set_parameter("word");
    v1::Argument& number = (*use.mutable_parameters())["p"];
    number.mutable_value()->set_dtype(v1::I64);
    number.mutable_value()->mutable_value()->set_integer(dice_.Between(-9, 9));
    if (dice_.OneIn(2)) number.set_parameter("p");
    child.AddTasks(dice_.Between(1, 6), nesting);
  }

  Dice& dice_;
  const Limits limits_;
  v1::Graph& graph_;
  Pool pool_;
  // Graphs differ in character, so that some stay on one device, or never need the host.
  const int mobility_;  // One in so many tasks has another place than the last.
  bool has_control_;
  bool talks_;  // By emits and events.
  std::string place_;
  std::vector<std::string> names_;  // Of earlier tasks and paths.
  int loops_ = 0;
};

}  // namespace

v1::Graph RandomGraph(Dice& dice, const Limits& limits, int tasks,
                      const std::vector<Variable>& stored) {
  v1::Graph graph;
  Generator generator(dice, limits, graph);
  // Jobs that share little or nothing run side by side.
  const int64_t sixths = dice.Among({0, 1, 4, 4, 4});
  for (const Variable& variable : stored) {
    if (dice.Between(1, 6) <= sixths) generator.UseStored(variable);
  }
  generator.AddTasks(tasks, /*nesting=*/0);
  generator.AddOutputs();
  VaryLaunches(dice, limits.capture_library, graph);
  return graph;
}

void SetRandomParameters(Dice& dice, v1::RunOptions& options) {
  for (const ParameterKind& kind : kParameters) {
    if (dice.OneIn(4)) continue;
    (*options.mutable_parameters())[kind.name].set_integer(dice.Between(kind.low, kind.high));
  }
}

}  // namespace weft::test
