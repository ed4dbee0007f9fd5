// Adding tasks to a graph, and putting them in order.

#include <algorithm>
#include <cstddef>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "client/library/graph_state.h"
#include "client/library/wire.h"

namespace weft::inline library {
namespace {

using detail::GraphState;
using detail::Refuse;
using detail::ToMessage;
using detail::Wire;

// Each of these writes the fields of the message that stands for its second argument.

void Write(GraphState& graph, const Data& data, Wire& wire) {
  graph.Use(Internals::StateOf(data));
  wire.Text(v1::DataRef::kNameFieldNumber, Internals::StateOf(data)->declaration.name());
  wire.Numbers(v1::DataRef::kTileFieldNumber, Internals::TileOf(data));
  if (const detail::ViewState* view = Internals::ViewOf(data)) {
    for (const auto& scalar : view->scalars) graph.Use(scalar);
    wire.Raw(view->views.SerializeAsString());
  }
}

void Write(GraphState& graph, const Expression& expression, Wire& wire) {
  const detail::ExpressionState* state = Internals::StateOf(expression);
  if (state == nullptr)
    return wire.Number(v1::Expression::kNumberFieldNumber, Internals::NumberOf(expression));
  for (const auto& scalar : state->scalars) graph.Use(scalar);
  wire.Raw(state->message.SerializeAsString());
}

void Write(GraphState& graph, const std::pair<Expression, Expression>& range, Wire& wire);
void Write(GraphState& graph, const Operand& operand, Wire& wire);
void Write(GraphState& graph, const Argument& argument, Wire& wire);

void Put(GraphState& graph, int field, const auto& value, Wire& wire) {
  wire.Nest(field, [&] { Write(graph, value, wire); });
}

void PutEach(GraphState& graph, int field, const auto& values, Wire& wire) {
  for (const auto& value : values) Put(graph, field, value, wire);
}

bool IsNumber(const Expression& expression) { return Internals::StateOf(expression) == nullptr; }

// Writes one of two fields, since a plain number is quicker to check.
void PutInteger(GraphState& graph, int number_field, int expression_field, const Expression& value,
                Wire& wire) {
  if (IsNumber(value)) return wire.Number(number_field, Internals::NumberOf(value));
  Put(graph, expression_field, value, wire);
}

void PutSlice(GraphState& graph, int field, const Data& data, Wire& wire) {
  wire.Nest(field, [&] { Put(graph, v1::Slice::kDataFieldNumber, data, wire); });
}

void Write(GraphState& graph, const std::pair<Expression, Expression>& range, Wire& wire) {
  using Message = v1::Range;
  PutInteger(graph, Message::kBeginFieldNumber, Message::kBeginExpressionFieldNumber, range.first,
             wire);
  PutInteger(graph, Message::kEndFieldNumber, Message::kEndExpressionFieldNumber, range.second,
             wire);
}

void Write(GraphState& graph, const Over& over, Wire& wire) {
  if (!over.data) return PutEach(graph, v1::ForEach::kOverFieldNumber, over.ranges, wire);
  if (Internals::ViewOf(*over.data) != nullptr)
    return Put(graph, v1::ForEach::kOverDataFieldNumber, *over.data, wire);
  for (const int64_t extent : over.data->shape())
    wire.Nest(v1::ForEach::kOverFieldNumber,
              [&] { wire.Number(v1::Range::kEndFieldNumber, extent); });
}

void Write(GraphState& graph, const Grid& grid, Wire& wire) {
  if (!std::ranges::all_of(grid.extents, IsNumber))
    return PutEach(graph, v1::Kernel::kGridExpressionsFieldNumber, grid.extents, wire);
  for (const Expression& extent : grid.extents)
    wire.Number(v1::Kernel::kGridFieldNumber, Internals::NumberOf(extent));
}

void Write(GraphState& graph, const Operand& operand, Wire& wire) {
  Put(graph, v1::Operand::kDataFieldNumber, operand.data, wire);
  if (operand.access != Operand::Access::kRead) graph.changed.insert(operand.data.name());
  wire.Number(v1::Operand::kAccessFieldNumber, std::to_underlying(operand.access));
  if (!operand.op.empty()) wire.Text(v1::Operand::kOpFieldNumber, operand.op);
  if (operand.reset) wire.Number(v1::Operand::kResetFieldNumber, 1);
  if (!operand.name.empty()) wire.Text(v1::Operand::kNameFieldNumber, operand.name);
  if (operand.start) Put(graph, v1::Operand::kOffsetFieldNumber, *operand.start, wire);
}

void Write(GraphState& graph, const Argument& argument, Wire& wire) {
  using Message = v1::Argument;
  std::visit(
      absl::Overload{
          [&](const Operand& operand) { Put(graph, Message::kOperandFieldNumber, operand, wire); },
          [&](const Variable& variable) {
            wire.Text(Message::kParameterFieldNumber, variable.name);
          },
          [&](const Expression& expression) {
            Put(graph, Message::kExpressionFieldNumber, expression, wire);
          },
          [&](const Scalar& scalar) {
            wire.Nest(Message::kValueFieldNumber, [&] {
              wire.Number(Message::Value::kDtypeFieldNumber, std::to_underlying(scalar.dtype));
              wire.Message(Message::Value::kValueFieldNumber, ToMessage(scalar));
              wire.Number(Message::Value::kMayConvertFieldNumber, 1);
            });
          },
          [&](const Argument::Struct& by_value) {
            wire.Nest(Message::kStructValueFieldNumber, [&] {
              PutEach(graph, Message::Struct::kFieldsFieldNumber, by_value.fields, wire);
            });
          },
          [&](std::nullptr_t) { wire.Number(Message::kNullFieldNumber, 1); }},
      argument.kind);
}

void Write(GraphState& graph, const CallArgument& argument, Wire& wire) {
  using Message = v1::Call::Value;
  std::visit(
      absl::Overload{[&](const Data& data) { Put(graph, Message::kDataFieldNumber, data, wire); },
                     [&](const Variable& variable) {
                       wire.Text(Message::kParameterFieldNumber, variable.name);
                     },
                     [&](const Scalar& scalar) {
                       wire.Message(Message::kScalarFieldNumber, ToMessage(scalar));
                     },
                     [&](const Shape& axes) {
                       wire.Nest(Message::kNumbersFieldNumber,
                                 [&] { wire.Numbers(v1::Numbers::kValuesFieldNumber, axes); });
                     },
                     [&](const std::string& word) { wire.Text(Message::kWordFieldNumber, word); }},
      argument.kind);
}

// A body may change any data that it names, listed or not.
void NoteUnlistedData(GraphState& graph, const std::string& body,
                      const std::vector<Operand>& operands) {
  if (!graph.bodies.insert(body).second) return;
  const auto is_gap = [](char c) { return !absl::ascii_isalnum(c) && c != '_'; };
  for (auto word = body.begin(); word != body.end();) {
    const auto end = std::find_if(word, body.end(), is_gap);
    const std::string_view name(word, end);
    const auto is_it = [&](const Operand& operand) {
      return name == (operand.name.empty() ? operand.data.name() : operand.name);
    };
    if (std::ranges::none_of(operands, is_it)) graph.changed.emplace(name);
    word = std::find_if_not(end, body.end(), is_gap);
  }
}

bool CallChanges(std::string_view call, std::string_view argument) {
  if (call == "trsm") return argument == "b";
  if (call == "potrf") return argument == "a";
  if (argument == "x") return call == "solve" || call == "lstsq";
  return argument != "a" && argument != "b" && argument != "bias" && argument != "keep" &&
         argument != "alpha" && argument != "beta";
}

void AddUsesOfChild(GraphState& graph, const GraphState& child,
                    const std::vector<std::pair<Data, Data>>& bind) {
  for (const detail::DataUse& use : child.Uses()) {
    const auto bound = std::ranges::find_if(bind, [&](const auto& pair) {
      return pair.first.name() == use.name || use.name.starts_with(pair.first.name() + ".");
    });
    if (bound != bind.end()) {
      if (use.changed) graph.changed.insert(bound->second.name());
    } else if (use.id != 0) {
      graph.uses_of_children.push_back({.id = use.id, .changed = use.changed});
    }
  }
}

// The tasks that `body` adds go in this list of the task's work.
void Nest(GraphState& graph, const Task& task, int kind, int field, const TaskList::Body& body) {
  if (!body) return;
  auto& lists = graph.ChangeHeading(Internals::NumberOf(task, graph)).lists;
  detail::InnerTasks& inside =
      *lists.emplace_back(std::make_unique<detail::InnerTasks>(kind, field));
  const absl::Cleanup restore = [&graph, outside = std::exchange(graph.open_list, &inside.tasks)] {
    graph.open_list = outside;
  };
  body();
}

}  // namespace

Task Internals::AddTask(TaskList& list, int kind, absl::FunctionRef<void(Wire&)> write, Here here) {
  GraphState& graph = *list.graph_;
  graph.Change();
  Wire& wire = graph.draft;
  wire.Clear();
  wire.Nest(kind, [&] { write(wire); });
  wire.Nest(v1::Task::kLocationFieldNumber, [&] {
    wire.Text(v1::Location::kFileFieldNumber, here.file_name());
    wire.Number(v1::Location::kLineFieldNumber, here.line());
  });

  Task task;
  task.graph_ = list.graph_;
  task.number_ = graph.tasks.size();
  if (list.path_ != nullptr) {
    for (const size_t end : list.path_->ends) {
      if (graph.tasks[end].path != list.path_) graph.AddEdge(task.number_, end);
    }
    list.path_->ends.assign(1, task.number_);
  }
  const std::string_view bytes = wire.bytes();
  auto* const kept = static_cast<char*>(graph.task_memory.allocate(bytes.size(), 1));
  graph.tasks.push_back({{kept, bytes.copy(kept, bytes.size())}, list.path_});
  graph.task_bytes += bytes.size();
  graph.open_list->push_back(task.number_);
  return task;
}

size_t Internals::NumberOf(const Task& task, const GraphState& graph) {
  if (task.graph_.get() != &graph) Refuse("a task can come only after tasks of its own graph");
  return task.number_;
}

const Task& Task::Named(std::string name) const {
  graph_->ChangeHeading(number_).name = std::move(name);
  return *this;
}

const Task& Task::On(std::string place) const {
  graph_->ChangeHeading(number_).place = std::move(place);
  return *this;
}

const Task& Task::After(const Task& earlier) const {
  if (Internals::NumberOf(earlier, *graph_) >= number_) {
    Refuse("a task can come only after those that were added before it");
  }
  graph_->AddEdge(number_, earlier.number_);
  return *this;
}

Task TaskList::ForEach(std::string body, const Over& over, const std::vector<Operand>& operands,
                       Here here) {
  const auto write = [&](Wire& wire) {
    wire.Text(v1::ForEach::kBodyFieldNumber, body);
    Write(*graph_, over, wire);
    PutEach(*graph_, v1::ForEach::kOperandsFieldNumber, operands, wire);
    NoteUnlistedData(*graph_, body, operands);
  };
  return Internals::AddTask(*this, v1::Task::kForEach, write, here);
}

Task TaskList::Kernel(std::string name, const Launch& launch,
                      const std::vector<Argument>& arguments, Here here) {
  using Message = v1::Kernel;
  const auto write = [&](Wire& wire) {
    wire.Text(Message::kNameFieldNumber, name);
    Write(*graph_, launch.grid, wire);
    wire.Numbers(Message::kBlockFieldNumber, launch.block);
    wire.Numbers(Message::kClusterFieldNumber, launch.cluster);
    if (launch.shared_bytes > 0) wire.Number(Message::kSharedBytesFieldNumber, launch.shared_bytes);
    if (launch.cooperative) wire.Number(Message::kCooperativeFieldNumber, 1);
    for (const auto& [symbol, data] : launch.symbols)
      wire.Entry(Message::kSymbolsFieldNumber, symbol, [&] { Write(*graph_, data, wire); });
    PutEach(*graph_, Message::kArgumentsFieldNumber, arguments, wire);
  };
  return Internals::AddTask(*this, v1::Task::kKernel, write, here);
}

Task TaskList::Copy(const Data& from, const Data& to, Here here) {
  const auto write = [&](Wire& wire) {
    PutSlice(*graph_, v1::Copy::kFromFieldNumber, from, wire);
    PutSlice(*graph_, v1::Copy::kToFieldNumber, to, wire);
    graph_->changed.insert(to.name());
  };
  return Internals::AddTask(*this, v1::Task::kCopy, write, here);
}

Task TaskList::Fill(const Data& target, const Scalar& value, Here here) {
  const auto write = [&](Wire& wire) {
    PutSlice(*graph_, v1::Fill::kTargetFieldNumber, target, wire);
    graph_->changed.insert(target.name());
    wire.Message(v1::Fill::kValueFieldNumber, ToMessage(value));
  };
  return Internals::AddTask(*this, v1::Task::kFill, write, here);
}

Task TaskList::Fill(const Data& target, const Variable& value, Here here) {
  const auto write = [&](Wire& wire) {
    PutSlice(*graph_, v1::Fill::kTargetFieldNumber, target, wire);
    graph_->changed.insert(target.name());
    wire.Text(v1::Fill::kParameterFieldNumber, value.name);
  };
  return Internals::AddTask(*this, v1::Task::kFill, write, here);
}

Task TaskList::Call(std::string name, const std::map<std::string, CallArgument>& arguments,
                    Here here) {
  const auto write = [&](Wire& wire) {
    wire.Text(v1::Call::kNameFieldNumber, name);
    for (const auto& [key, argument] : arguments) {
      wire.Entry(v1::Call::kArgumentsFieldNumber, key, [&] { Write(*graph_, argument, wire); });
      const Data* data = std::get_if<Data>(&argument.kind);
      if (data != nullptr && CallChanges(name, key)) graph_->changed.insert(data->name());
    }
  };
  return Internals::AddTask(*this, v1::Task::kCall, write, here);
}

Task TaskList::Capture(std::string function, const std::vector<Argument>& arguments, Here here) {
  const auto write = [&](Wire& wire) {
    wire.Text(v1::Capture::kFunctionFieldNumber, function);
    PutEach(*graph_, v1::Capture::kArgumentsFieldNumber, arguments, wire);
  };
  return Internals::AddTask(*this, v1::Task::kCapture, write, here);
}

Task TaskList::Child(const Graph& child, const std::vector<std::pair<Data, Data>>& bind,
                     const std::vector<std::pair<Variable, Argument>>& parameters, Here here) {
  using Message = v1::ChildGraph;
  const GraphState& inner = Internals::StateOf(child);
  if (&inner == graph_.get()) Refuse("a graph can't be its own child");
  if (inner.stream != graph_->stream) Refuse("the child is another client's graph");
  auto& kept = graph_->data_of_children;
  for (const auto& [name, data] : inner.data) kept.push_back(data);
  kept.insert(kept.end(), inner.data_of_children.begin(), inner.data_of_children.end());
  AddUsesOfChild(*graph_, inner, bind);
  const auto write = [&](Wire& wire) {
    wire.Text(Message::kGraphFieldNumber, inner.Serialize());
    for (const auto& [theirs, ours] : bind)
      wire.Entry(Message::kBindFieldNumber, theirs.name(), [&] { Write(*graph_, ours, wire); });
    for (const auto& [theirs, ours] : parameters)
      wire.Entry(Message::kParametersFieldNumber, theirs.name, [&] { Write(*graph_, ours, wire); });
  };
  return Internals::AddTask(*this, v1::Task::kGraph, write, here);
}

Task TaskList::Repeat(const Expression& count, const Body& body, std::string index, Here here) {
  using Message = v1::Repeat;
  const auto write = [&](Wire& wire) {
    const detail::ExpressionState* late = Internals::StateOf(count);
    if (late != nullptr && late->message.has_parameter()) {
      wire.Text(Message::kParameterFieldNumber, late->message.parameter());
    } else {
      PutInteger(*graph_, Message::kCountFieldNumber, Message::kExpressionFieldNumber, count, wire);
    }
    wire.Text(Message::kIndexFieldNumber, index);
  };
  Task task = Internals::AddTask(*this, v1::Task::kRepeat, write, here);
  Nest(*graph_, task, v1::Task::kRepeat, Message::kTasksFieldNumber, body);
  return task;
}

Task TaskList::While(const Data& flag, const Loop& loop, const Body& body, Here here) {
  const auto write = [&](Wire& wire) {
    Put(*graph_, v1::While::kFlagFieldNumber, flag, wire);
    wire.Number(v1::While::kLimitFieldNumber, loop.limit);
    if (loop.limit == 0) wire.Number(v1::While::kLimitIsZeroFieldNumber, 1);
    wire.Number(v1::While::kStopAtLimitFieldNumber, loop.stop_at_limit);
    wire.Text(v1::While::kIndexFieldNumber, loop.index);
  };
  Task task = Internals::AddTask(*this, v1::Task::kWhileLoop, write, here);
  Nest(*graph_, task, v1::Task::kWhileLoop, v1::While::kTasksFieldNumber, body);
  return task;
}

Task TaskList::If(const Data& flag, const Body& then, const Body& otherwise, Here here) {
  const auto write = [&](Wire& wire) { Put(*graph_, v1::If::kFlagFieldNumber, flag, wire); };
  Task task = Internals::AddTask(*this, v1::Task::kBranch, write, here);
  Nest(*graph_, task, v1::Task::kBranch, v1::If::kTasksFieldNumber, then);
  Nest(*graph_, task, v1::Task::kBranch, v1::If::kElseTasksFieldNumber, otherwise);
  return task;
}

Task TaskList::Emit(const Data& data, Here here) {
  return Internals::AddTask(
      *this, v1::Task::kEmit, [&](Wire& wire) { Write(*graph_, data, wire); }, here);
}

Task TaskList::Save(const Data& data, Here here) {
  return Internals::AddTask(
      *this, v1::Task::kSave, [&](Wire& wire) { Write(*graph_, data, wire); }, here);
}

Task TaskList::Signal(std::string event, Here here) {
  return Internals::AddTask(*this, v1::Task::kSignal, [&](Wire& wire) { wire.Raw(event); }, here);
}

Task TaskList::Await(std::string event, Here here) {
  return Internals::AddTask(*this, v1::Task::kAwait, [&](Wire& wire) { wire.Raw(event); }, here);
}

Path& Path::Wait(const Path& other) {
  if (other.graph_ != graph_) Refuse("a path can wait only for paths of its own graph");
  for (const size_t end : other.path_->ends) {
    if (!std::ranges::contains(path_->ends, end)) path_->ends.push_back(end);
  }
  return *this;
}

Path& Path::DependsOn(const Task& task) {
  path_->ends.push_back(Internals::NumberOf(task, *graph_));
  return *this;
}

}  // namespace weft::inline library
