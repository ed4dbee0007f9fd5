// Declares the state behind the library's public handles, and how statuses become exceptions.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/library/origins.h"
#include "client/library/session.h"
#include "weft/weft.h"

namespace weft::inline library {
namespace detail {

class Wire;
struct Registration;

[[noreturn]] void Throw(const absl::Status& status);
[[noreturn]] void Refuse(const std::string& message);

inline void Must(const absl::Status& status) {
  if (!status.ok()) Throw(status);
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

v1::Layout ToLayout(const ElementType& type, const Shape& shape, const Shape& tile);
v1::Scalar ToMessage(const Scalar& scalar);

struct SharedState {
  std::shared_ptr<Session> session;
  std::unique_ptr<client::SharedMemory> memory;
};

// Data that the daemon keeps.
struct Stored {
  ~Stored();

  std::shared_ptr<JobStream> stream;
  uint64_t id = 0;
  bool named = false;
  v1::DataHandle handle;  // By id, but by name for a saved value, whose id changes with each save.
  std::unique_ptr<Origin> origin = nullptr;
};

struct DataState {
  v1::Data declaration;  // For each graph that uses it.
  std::shared_ptr<const Stored> stored;
};

struct ExpressionState {
  v1::Expression message;
  std::vector<std::shared_ptr<const DataState>> scalars;  // The data that it reads.
  int depth = 0;
};

struct ViewState {
  v1::DataRef views;  // It has no name or tile.
  Shape shape;
  std::vector<std::shared_ptr<const DataState>> scalars;
};

}  // namespace detail

// Gives the library's own code access to the private parts of the public handles.
struct Internals {
  static Data MakeData(detail::DataState state);
  static const std::shared_ptr<const detail::DataState>& StateOf(const Data& data) {
    return data.state_;
  }
  static const Shape& TileOf(const Data& data) { return data.tile_; }
  static const detail::ViewState* ViewOf(const Data& data) { return data.view_.get(); }
  static Data WithView(const Data& data, v1::View view,
                       const std::vector<std::shared_ptr<const detail::DataState>>& scalars = {});
  // Returns null for a number.
  static const detail::ExpressionState* StateOf(const Expression& expression) {
    return expression.state_.get();
  }
  static int64_t NumberOf(const Expression& expression) { return expression.number_; }
  static Expression MakeExpression(detail::ExpressionState state);
  // Throws unless `data` is kept by the daemon, and is not a tile or a view.
  static const detail::Stored& StoredOf(const Data& data);

  static SharedBytes MakeShared(detail::SharedState state);
  // Throws unless the memory is this session's.
  static v1::SharedRange RangeOf(const SharedBytes& shared, const detail::Session& session);

  static Graph MakeGraph(std::shared_ptr<detail::JobStream> stream);
  static detail::GraphState& StateOf(const TaskList& list) { return *list.graph_; }
  // Adds a task. `kind` is the field number of its work in Task, and `write` writes that message.
  static Task AddTask(TaskList& list, int kind, absl::FunctionRef<void(detail::Wire&)> write,
                      Here here);
  // Throws unless the task is this graph's.
  static size_t NumberOf(const Task& task, const detail::GraphState& graph);

  // Moves the state out of the file's last handle, and copies it from any other.
  static detail::JobFileState Take(JobFile file);

  static void Convert(const RunOptions& options, const detail::Session& session,
                      v1::RunOptions& message);
  static Job StartJob(const detail::Registration& graph, const RunOptions& options);
};

}  // namespace weft::inline library
