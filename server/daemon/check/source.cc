#include "server/daemon/check/source.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/daemon/check/packed_tasks.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

class Linker {
 public:
  Linker(GraphSource& source, const Catalog& catalog) : source_(source), catalog_(catalog) {}

  absl::Status Run() {
    GraphSource::Size& size = source_.inlined;
    size.bytes = source_.message.ByteSizeLong();
    WEFT_RETURN_IF_ERROR(VisitGraph(source_.message, 0));
    if (size.items <= kMaxGraphItems && size.bytes <= kMaxGraphBytes) return absl::OkStatus();
    return MakeError(absl::StatusCode::kResourceExhausted, {},
                     absl::StrCat("with its child graphs inlined, the graph has ", size.items,
                                  " tasks and declarations in ", size.bytes, " bytes; the most is ",
                                  kMaxGraphItems, " in ", kMaxGraphBytes),
                     "use repeat for what repeats, or split it into several jobs");
  }

 private:
  absl::Status VisitGraph(const v1::Graph& graph, uint32_t depth) {
    GraphSource::Size& size = source_.inlined;
    size.items += graph.data_size() + graph.parameters_size() + graph.operators_size() +
                  CountPackedTasks(graph);
    for (const v1::Data& data : graph.data()) size.bytes -= data.values().size();
    for (const v1::Module& module : graph.modules()) {
      size.bytes -= module.ByteSizeLong();
      if (!module.has_id()) continue;
      if (!(source_.modules[module.id()] = catalog_.FindModule(module.id()))) {
        return MakeError(absl::StatusCode::kNotFound, {.location = ToLocation(module.location())},
                         absl::StrCat("there is no module ", module.id()),
                         "it was removed, or its session ended; add it again");
      }
    }
    return VisitTasks(graph.tasks(), depth, 0);
  }

  absl::Status VisitTasks(const google::protobuf::RepeatedPtrField<v1::Task>& tasks, uint32_t depth,
                          uint32_t nesting) {
    if (nesting > kMaxNesting) return absl::OkStatus();  // Checking refuses it, with its place.
    source_.inlined.items += tasks.size();
    for (const v1::Task& task : tasks) {
      for (const auto* body : {&task.repeat().tasks(), &task.while_loop().tasks(),
                               &task.branch().tasks(), &task.branch().else_tasks()}) {
        if (!body->empty()) WEFT_RETURN_IF_ERROR(VisitTasks(*body, depth, nesting + 1));
      }
      if (task.has_graph()) WEFT_RETURN_IF_ERROR(VisitChild(task, depth + 1));
    }
    return absl::OkStatus();
  }

  absl::Status VisitChild(const v1::Task& task, uint32_t depth) {
    const ErrorDetails details{.location = ToLocation(task.location()), .task = task.name()};
    GraphSource::Size& size = source_.inlined;
    size.depth = std::max(size.depth, depth);
    if (task.graph().has_id()) {
      const uint64_t id = task.graph().id();
      const auto& child = source_.graphs[id] = catalog_.FindGraph(id);
      if (!child) {
        return MakeError(absl::StatusCode::kNotFound, details,
                         absl::StrCat("there is no graph ", id),
                         "it was removed, or its session ended; register it again");
      }
      size.items += child->inlined.items;
      size.bytes += child->inlined.bytes;
      size.depth = std::max(size.depth, depth + child->inlined.depth);
    }
    if (size.depth > kMaxChildDepth) {
      return MakeError(absl::StatusCode::kInvalidArgument, details,
                       absl::StrCat("child graphs are nested over ", kMaxChildDepth, " deep"),
                       "put some of their tasks in their parents");
    }
    return VisitGraph(task.graph().graph(), depth);
  }

  GraphSource& source_;
  const Catalog& catalog_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const GraphSource>> Link(v1::Graph message, const Catalog& catalog) {
  auto source = std::make_shared<GraphSource>();
  source->message = std::move(message);
  PackLastTasks(source->message);
  WEFT_RETURN_IF_ERROR(Linker(*source, catalog).Run());
  return source;
}

}  // namespace weft::check
