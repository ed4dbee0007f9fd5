// Graphs of tasks. A job gives the result of running the tasks one at a time, in the order in which
// they were added. docs/users/job-files.md says what each kind of task means.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "weft/data.h"
#include "weft/job.h"

namespace weft::inline library {

class Graph;

// The indices of a ForEach.
struct Over {
  Over() = default;  // The body runs once.
  // Data gives its shape. A slice gives its ranges, unless it is also an operand.
  template <typename T>
  Over(const Array<T>& whole_or_view) : data(whole_or_view) {}
  Over(const Expression& extent) { ranges.emplace_back(0, extent); }
  Over(const Shape& extents) {
    for (const int64_t extent : extents) ranges.emplace_back(0, extent);
  }
  Over(std::initializer_list<int64_t> extents) : Over(Shape(extents)) {}
  Over(std::initializer_list<Range> each) {
    for (const Range& range : each) ranges.emplace_back(range.begin, range.end);
  }
  // A begin and an end for each index.
  static Over Between(std::vector<std::pair<Expression, Expression>> ends) {
    Over over;
    over.ranges = std::move(ends);
    return over;
  }

  std::optional<Data> data;
  std::vector<std::pair<Expression, Expression>> ranges;
};

struct Grid {
  Grid() = default;
  Grid(std::initializer_list<Expression> each) : extents(each) {}
  Grid(const Shape& each) : extents(each.begin(), each.end()) {}

  std::vector<Expression> extents;
};

struct Launch {
  Grid grid;
  Shape block;
  uint32_t shared_bytes = 0;
  bool cooperative = false;
  Shape cluster = {};
  // __constant__ or __device__ variables to set first.
  std::map<std::string, Data> symbols = {};
};

// Of a kernel or a captured function. A number takes the type of the kernel's parameter. Where Weft
// can't know that, and in a struct, it is passed as its own C++ type.
struct Argument {
  struct Struct {
    std::vector<Argument> fields;
  };

  Argument(Operand operand) : kind(std::move(operand)) {}
  Argument(const Data& data) : kind(data.as("")) {}
  Argument(Variable variable) : kind(std::move(variable)) {}
  Argument(Expression expression) : kind(std::move(expression)) {}
  Argument(Struct by_value) : kind(std::move(by_value)) {}
  Argument(std::nullptr_t) : kind(nullptr) {}
  template <Element T>
  Argument(const T& value) : kind(Scalar(value)) {}

  std::variant<Operand, Variable, Expression, Scalar, Struct, std::nullptr_t> kind;
};

// Of a library call, which knows how it uses its data.
struct CallArgument {
  CallArgument(Data data) : kind(std::move(data)) {}
  template <typename T>
  CallArgument(const Array<T>& data) : kind(Data(data)) {}
  CallArgument(Variable variable) : kind(std::move(variable)) {}
  template <typename T>
  CallArgument(const Parameter<T>& parameter) : kind(Variable(parameter)) {}
  CallArgument(Shape axes) : kind(std::move(axes)) {}
  CallArgument(const char* word) : kind(std::string(word)) {}
  template <Element T>
  CallArgument(const T& value) : kind(Scalar(value)) {}

  std::variant<Data, Variable, Scalar, std::string, Shape> kind;
};

struct Loop {
  int64_t limit = 1'000'000;   // The job fails if the flag is still set after so many passes,
  bool stop_at_limit = false;  // unless this is set.
  std::string index = {};      // An i64 from 0, for the tasks inside.
};

class Task {
 public:
  const Task& Named(std::string name) const;
  // "host" or "device:N". By default Weft picks a device.
  const Task& On(std::string place) const;
  // Adds to the order that the data implies.
  const Task& After(const Task& earlier) const;

 private:
  friend struct Internals;
  Task() = default;

  std::shared_ptr<detail::GraphState> graph_;
  size_t number_ = 0;
};

// Adds tasks to a graph. The tasks that a Body adds, through whichever handle, go inside its task.
class TaskList {
 public:
  using Body = std::function<void()>;

  // The body can name the operands, and any other data that has a name in the graph.
  Task ForEach(std::string body, const Over& over, const std::vector<Operand>& operands = {},
               Here here = Here::current());
  Task Kernel(std::string name, const Launch& launch, const std::vector<Argument>& arguments,
              Here here = Here::current());
  Task Copy(const Data& from, const Data& to, Here here = Here::current());
  Task Fill(const Data& target, const Scalar& value, Here here = Here::current());
  Task Fill(const Data& target, const Variable& value, Here here = Here::current());
  Task Call(std::string name, const std::map<std::string, CallArgument>& arguments,
            Here here = Here::current());
  Task Capture(std::string function, const std::vector<Argument>& arguments,
               Here here = Here::current());
  // Runs `child` as it is now. Each pair is the child's, and then what stands for it here.
  Task Child(const Graph& child, const std::vector<std::pair<Data, Data>>& bind,
             const std::vector<std::pair<Variable, Argument>>& parameters = {},
             Here here = Here::current());

  // `index`, unless empty, names an i64 from 0 for the tasks inside.
  Task Repeat(const Expression& count, const Body& body, std::string index = "",
              Here here = Here::current());
  Task While(const Data& flag, const Loop& loop, const Body& body, Here here = Here::current());
  Task If(const Data& flag, const Body& then, const Body& otherwise = {},
          Here here = Here::current());

  // Streams the value at this point to Job::Next.
  Task Emit(const Data& data, Here here = Here::current());
  // Saves all of named data as it is at this point. The daemon needs a state directory.
  Task Save(const Data& data, Here here = Here::current());
  Task Signal(std::string event, Here here = Here::current());
  Task Await(std::string event, Here here = Here::current());

 protected:
  friend struct Internals;
  TaskList() = default;

  std::shared_ptr<detail::GraphState> graph_;
  std::shared_ptr<detail::PathState> path_;  // Null for the graph itself.
};

// Its tasks run one after another, whatever data they use.
class Path : public TaskList {
 public:
  // What is added from now on comes after all that `other` has, or waits for, so far.
  Path& Wait(const Path& other);
  // What is added from now on comes after the task.
  Path& DependsOn(const Task& task);

 private:
  friend class Graph;
  Path() = default;
};

struct ModuleOptions {
  std::map<std::string, std::string> headers = {};  // Their text, by the name in the #include.
  std::map<std::string, std::string> defines = {};
  std::vector<std::string> flags = {};
  bool nvcc = false;       // For device code that only nvcc compiles.
  bool unchecked = false;  // Weft doesn't read its code, so its tasks must declare their accesses.
};

// Copies of a handle mean the same graph. One thread at a time may add to it; any number may run it
// while none does.
class Graph : public TaskList {
 public:
  // CUDA C++.
  void AddSource(std::string source, const ModuleOptions& options = {},
                 Here here = Here::current());
  // A .cu, .ptx, .cubin or .so file. The headers that it includes from beside it go along.
  void AddFile(const std::filesystem::path& file, const ModuleOptions& options = {});
  // Two C++ expressions. In `combine`, `a` is the earlier value and `b` the later.
  void AddOperator(std::string name, std::string identity, std::string combine, bool commutative,
                   Here here = Here::current());
  // An i64 for every ForEach body. A new value compiles nothing.
  void AddSize(std::string name, int64_t value);

  // A scalar that may change from run to run. Without a value, each run must give one.
  template <Element T>
  Parameter<T> AddParameter(std::string name, std::optional<T> value = std::nullopt,
                            Here here = Here::current()) {
    return {Declare(std::move(name), TypeOf<T>().dtype, std::optional<Scalar>(value), here)};
  }

  // Data of which each job has its own: with no value at the start, with a fill, or with values.
  template <Element T>
  Array<T> Temporary(std::string name, const Shape& shape = {}, const Shape& tile = {},
                     Here here = Here::current()) {
    return Array<T>(Declare(std::move(name), TypeOf<T>(), shape, tile, {}, here));
  }
  template <Element T>
  Array<T> Filled(std::string name, const Shape& shape, const T& value, const Shape& tile = {},
                  Here here = Here::current()) {
    return Array<T>(Declare(std::move(name), TypeOf<T>(), shape, tile, Scalar(value), here));
  }
  template <Element T>
  Array<T> Values(std::string name, const Shape& shape, std::span<const T> values,
                  const Shape& tile = {}, Here here = Here::current()) {
    return Array<T>(
        Declare(std::move(name), TypeOf<T>(), shape, tile, std::as_bytes(values), here));
  }
  // Coherence moves the graph's data with the kernel `copy(T* to, const T* from, long long count)`.
  void SetCopy(const Data& data, std::string kernel);
  // No bytes: it only orders the tasks that name it.
  Data Token(std::string name, Here here = Here::current());
  // The graph's own arrays, named "NAME.member", to access as one.
  Data Bundle(std::string name, std::vector<std::string> members, Here here = Here::current());
  // Data that the daemon keeps, under a name in this graph: for bodies, errors, emits and bundles.
  template <Element T>
  Array<T> Use(std::string name, const Array<T>& stored, Here here = Here::current()) {
    return Array<T>(Rename(std::move(name), stored, here));
  }

  // Its tasks run at `place`, unless that is empty.
  Path StartPath(std::string place = "");
  Path StartPath(const Path& after) { return StartPath().Wait(after); }
  Path StartPath(const Task& after) { return StartPath().DependsOn(after); }

  // Checks and compiles it, unless that has been done since it last changed. Run does so too.
  void Compile() const;
  // Doesn't wait for the job. Jobs that touch the same data run in the order started.
  Job Run(const RunOptions& options = {}) const;
  // The inferred graph and the plan, as text.
  std::string Explain(const RunOptions& options = {}) const;

 private:
  friend struct Internals;
  using Start = std::variant<std::monostate, Scalar, std::span<const std::byte>>;

  Graph() = default;
  Variable Declare(std::string name, DType dtype, const std::optional<Scalar>& value, Here here);
  Data Declare(std::string name, const ElementType& type, const Shape& shape, const Shape& tile,
               const Start& start, Here here);
  Data Rename(std::string name, const Data& stored, Here here);
};

}  // namespace weft::inline library
