#include "tests/random/job.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace weft::test {
namespace {

using TaskList = google::protobuf::RepeatedPtrField<v1::Task>;

int64_t BitsOf(const v1::Scalar& scalar) {
  int64_t bits = scalar.integer() + scalar.boolean();
  if (scalar.has_raw()) std::memcpy(&bits, scalar.raw().data(), scalar.raw().size());
  return bits;
}

Box BoxOf(const google::protobuf::RepeatedPtrField<v1::Range>& ranges) {
  Box box;
  for (const v1::Range& range : ranges) {
    box.begin.push_back(range.begin());
    box.extents.push_back(std::max<int64_t>(range.end() - range.begin(), 0));
  }
  return box;
}

// The names of one graph.
class Scope {
 public:
  Scope(Job& job, const v1::Graph& graph) : job_(job), graph_(graph) {
    for (const v1::Constant& size : graph.sizes()) numbers_[size.name()] = Number(size.value());
    for (const auto& [name, op] : Operators()) operators_[name] = &op;
    // What two graphs declare are two operators, however alike.
    for (const v1::Operator& own : graph.operators()) {
      operators_[own.name()] = &job.operators.emplace_back(Operators().at(own.name()));
    }
    for (const v1::Parameter& parameter : graph.parameters()) {
      numbers_[parameter.name()] = Number(BitsOf(parameter.value()));
    }
  }

  void Bind(const v1::RunOptions& options, const Store& store) {
    for (const auto& [name, value] : options.parameters()) *numbers_.at(name) = BitsOf(value);
    const auto stored = [&](const v1::DataHandle& handle) {
      const auto [entry, fresh] = job_.stored.emplace(handle.name(), job_.data.size());
      if (fresh) job_.data.push_back(store.at(handle.name()));
      return entry->second;
    };
    for (const v1::Data& data : graph_.data()) {
      if (options.bindings().contains(data.name())) {
        Name(data.name(), stored(options.bindings().at(data.name())));
      } else if (options.inputs().contains(data.name())) {
        Add(data.name(), Data(data.layout()))
            .Set(Decode(data.layout(), options.inputs().at(data.name())));
      } else if (data.has_stored()) {
        Name(data.name(), stored(data.stored()));
      } else if (data.has_copy_of()) {
        job_.copied.insert(stored(data.copy_of()));
        Add(data.name(), store.at(data.copy_of().name())).frozen = false;
      } else {
        Declare(data);
      }
    }
    for (const std::string& name :
         options.has_outputs() ? options.outputs().names() : graph_.outputs()) {
      job_.outputs[name] = data_.at(name).at(0);
    }
  }

  void Resolve(const TaskList& messages, std::vector<Task>& tasks) {
    for (const v1::Task& message : messages) {
      message.has_graph() ? Inline(message, tasks) : tasks.push_back(Resolve(message));
    }
  }

 private:
  int64_t* Number(int64_t value) { return &job_.numbers.emplace_back(value); }

  void Name(const std::string& name, size_t data) {
    data_[name] = {{data, Box::Whole(job_.data[data].array.shape)}};
  }

  Data& Add(const std::string& name, Data data) {
    job_.data.push_back(std::move(data));
    Name(name, job_.data.size() - 1);
    return job_.data.back();
  }

  // A bundle comes after its members.
  void Declare(const v1::Data& message) {
    std::vector<Operand>& arrays = data_[message.name()];
    for (const std::string& member : message.bundle().members()) {
      arrays.push_back(data_.at(message.name() + "." + member).at(0));
    }
    if (message.has_bundle() || message.token()) return;
    Data& data = Add(message.name(), Data(message.layout()));
    if (message.has_values()) data.Set(Decode(data.layout, message.values()));
    if (message.has_fill()) {
      data.Set(
          {data.array.shape, std::vector<uint64_t>(data.array.size(), BitsOf(message.fill()))});
    }
  }

  Operand Find(const v1::DataRef& ref, v1::Operand::Access access = v1::Operand::READ) {
    Operand operand = data_.at(ref.name()).at(0);
    operand.access = access;
    if (!ref.tile().empty()) {
      operand.box = TileBox(job_.data[operand.data].layout, {ref.tile().begin(), ref.tile().end()});
    }
    return operand;
  }

  Operand Find(const v1::Slice& slice, v1::Operand::Access access) {
    Operand operand = Find(slice.data(), access);
    if (slice.ranges().empty()) return operand;
    Box part = BoxOf(slice.ranges());
    for (size_t d = 0; d < part.begin.size(); ++d) part.begin[d] += operand.box.begin[d];
    operand.box = part;
    return operand;
  }

  void AddOperand(const v1::Operand& message, Task& task) {
    std::vector<Operand> arrays = data_.at(message.data().name());
    if (arrays.size() == 1) arrays = {Find(message.data())};
    for (Operand& operand : arrays) {
      operand.access = message.access();
      operand.reset = message.reset();
      if (!message.op().empty()) task.work.op = operand.op = operators_.at(message.op());
      task.operands.push_back(operand);
    }
  }

  void AddArgument(const v1::Argument& argument, Task& task) {
    if (argument.has_operand()) AddOperand(argument.operand(), task);
    if (argument.has_parameter()) task.numbers.push_back(numbers_.at(argument.parameter()));
    if (argument.has_value()) task.numbers.push_back(Number(BitsOf(argument.value().value())));
    for (const v1::Argument& field : argument.struct_value().fields()) AddArgument(field, task);
  }

  void ResolveForEach(const v1::ForEach& loop, Task& task) {
    task.routine = &WithText(loop.body());
    task.work.range = BoxOf(loop.over());
    task.runs_nothing = Volume(task.work.range.extents) == 0;
    for (const v1::Operand& operand : loop.operands()) AddOperand(operand, task);
    if (const std::string& name = task.routine->number; !name.empty()) {
      task.numbers = {name == "c" ? Number(loop.constants(0).value()) : numbers_.at(name)};
    }
  }

  void ResolveKernel(const v1::Kernel& kernel, Task& task) {
    task.routine = &WithText(kernel.name());
    task.work.grid = {kernel.grid().begin(), kernel.grid().end()};
    task.work.grid.resize(3, 1);
    task.work.threads = Volume({kernel.block().begin(), kernel.block().end()});
    task.runs_nothing = Volume(task.work.grid) == 0;
    for (const v1::Argument& argument : kernel.arguments()) AddArgument(argument, task);
    for (const auto& [name, ref] : kernel.symbols()) task.operands.push_back(Find(ref));
  }

  // It launches `blend`, with a grid and a block that follow that kernel's arguments.
  void ResolveCapture(const v1::Capture& capture, Task& task) {
    v1::Kernel kernel;
    kernel.set_name("blend");
    for (const v1::Argument& argument : capture.arguments()) {
      if (kernel.arguments_size() < 5) {
        *kernel.add_arguments() = argument;
      } else {
        (kernel.grid_size() < 3 ? kernel.mutable_grid() : kernel.mutable_block())
            ->Add(BitsOf(argument.value().value()));
      }
    }
    ResolveKernel(kernel, task);
  }

  void ResolveCall(const v1::Call& call, Task& task) {
    const auto& arguments = call.arguments();
    const auto add = [&](const char* name, v1::Operand::Access access) {
      if (arguments.contains(name))
        task.operands.push_back(Find(arguments.at(name).data(), access));
    };
    const auto number = [&](const char* name) {
      if (!arguments.contains(name)) return Number(0);
      const v1::Call::Value& value = arguments.at(name);
      return value.has_parameter() ? numbers_.at(value.parameter())
                                   : Number(BitsOf(value.scalar()));
    };
    const auto says = [&](const char* name, const char* word) {
      return Number(arguments.contains(name) && arguments.at(name).word() == word);
    };
    task.numbers = {number("alpha"),
                    number("beta"),
                    number(call.name() == "gemm" ? "trans_a" : "trans"),
                    number("trans_b"),
                    says("uplo", "upper"),
                    says("side", "right")};
    if (arguments.contains("op")) task.work.op = &Operators().at(arguments.at("op").word());
    if (call.name() == "spmv") {
      task.operands = data_.at(arguments.at("a").data().name());
    } else {
      add("a", call.name() == "potrf" ? v1::Operand::UPDATE : v1::Operand::READ);
    }
    add("b", call.name() == "trsm" ? v1::Operand::UPDATE : v1::Operand::READ);
    add("x", v1::Operand::READ);
    for (const char* name : {"keys", "values"}) add(name, v1::Operand::UPDATE);
    for (const char* name : {"c", "y"}) {
      add(name, arguments.contains("beta") ? v1::Operand::UPDATE : v1::Operand::WRITE);
    }
  }

  template <typename Loop>
  void ResolveLoop(const Loop& loop, Task& task) {
    task.index = numbers_[loop.index()] = Number(0);
    Resolve(loop.tasks(), task.body);
  }

  template <typename Message>
  int64_t* ParameterOr(const Message& message, int64_t value) {
    return message.has_parameter() ? numbers_.at(message.parameter()) : Number(value);
  }

  Task Resolve(const v1::Task& message) {
    Task task{&message};
    switch (message.kind_case()) {
      case v1::Task::kForEach:
        ResolveForEach(message.for_each(), task);
        break;
      case v1::Task::kKernel:
        ResolveKernel(message.kernel(), task);
        break;
      case v1::Task::kCapture:
        ResolveCapture(message.capture(), task);
        break;
      case v1::Task::kCall:
        ResolveCall(message.call(), task);
        break;
      case v1::Task::kCopy:
        task.operands = {Find(message.copy().from(), v1::Operand::READ),
                         Find(message.copy().to(), v1::Operand::WRITE)};
        break;
      case v1::Task::kFill:
        task.operands = {Find(message.fill().target(), v1::Operand::WRITE)};
        task.numbers = {ParameterOr(message.fill(), BitsOf(message.fill().value()))};
        break;
      case v1::Task::kEmit:
        task.operands = {Find(message.emit())};
        break;
      case v1::Task::kRepeat:
        task.numbers = {ParameterOr(message.repeat(), message.repeat().count())};
        ResolveLoop(message.repeat(), task);
        break;
      case v1::Task::kWhileLoop:
        task.operands = {Find(message.while_loop().flag())};
        ResolveLoop(message.while_loop(), task);
        break;
      case v1::Task::kBranch:
        task.operands = {Find(message.branch().flag())};
        Resolve(message.branch().tasks(), task.body);
        Resolve(message.branch().else_tasks(), task.else_body);
        break;
      default:
        break;
    }
    return task;
  }

  void Inline(const v1::Task& message, std::vector<Task>& tasks) {
    const v1::ChildGraph& use = message.graph();
    Scope child(job_, use.graph());
    for (const auto& [name, argument] : use.parameters()) {
      child.numbers_[name] = ParameterOr(argument, BitsOf(argument.value().value()));
    }
    const size_t first_own = job_.data.size();
    for (const v1::Data& data : use.graph().data()) {
      if (use.bind().contains(data.name())) {
        child.data_[data.name()] = {Find(use.bind().at(data.name()))};
      } else {
        child.Declare(data);
      }
    }
    Task& start = tasks.emplace_back(&message);
    for (size_t own = first_own; own < job_.data.size(); ++own) {
      start.fresh.emplace_back(own, job_.data[own]);
    }
    child.Resolve(use.graph().tasks(), tasks);
  }

  Job& job_;
  const v1::Graph& graph_;
  std::map<std::string, std::vector<Operand>> data_;  // None for a token.
  std::map<std::string, int64_t*> numbers_;
  std::map<std::string, const Operator*> operators_;
};

}  // namespace

Data::Data(const v1::Layout& layout) : layout(layout), array{ShapeOf(layout)} {
  array.elements.resize(Volume(array.shape));
  if (array.size() == 0) return;
  for (const Index& tile : TilesOf(layout)) pieces.push_back({TileBox(layout, tile)});
}

void Data::Set(Dense value) {
  array = std::move(value);
  for (Piece& piece : pieces) piece = {piece.box, Piece::Value::kSome};
  culprits.clear();
}

Job::Job(const v1::Graph& graph, const v1::RunOptions& options, const Store& store) {
  Scope scope(*this, graph);
  scope.Bind(options, store);
  scope.Resolve(graph.tasks(), tasks);
}

}  // namespace weft::test
