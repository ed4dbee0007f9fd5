#include "core/graph/bad_index.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

absl::Status ErrorAbout(const Graph& graph, TaskId task, PieceRef data, std::string_view problem,
                        std::string_view advice) {
  ErrorDetails details = graph.DetailsAt(task);
  details.data = graph.PieceName(data);
  return MakeError(absl::StatusCode::kInvalidArgument, details,
                   absl::StrCat(graph.TaskLabel(task), " ", problem), advice);
}

}  // namespace

absl::Status BadIndexError(const Graph& graph, TaskId task, const Operand& operand,
                           const BadIndex& bad) {
  const PieceRef data = operand.data;
  const Layout& layout = graph.variables[data.variable].layout;
  const Terms shape = graph.ViewOf(operand).SeenShape();
  const std::string subject = absl::StrCat(" of \"", graph.OperandName(operand), "\"", bad.when);
  std::string problem = bad.stores ? "writes " : "reads ";
  if (bad.dimension && shape.size() > 1 && *bad.dimension < shape.size()) {
    const Term extent = shape[*bad.dimension];
    absl::StrAppend(&problem, "index ", bad.index, " in dimension ", *bad.dimension, subject,
                    extent.is_known()
                        ? absl::StrCat(", but that dimension has the extent ", extent.number)
                        : ", which is outside it");
  } else {
    const int64_t unit = bad.dimension ? 1 : layout.type.bytes();
    const int64_t count = ElementCount(MostOf(graph.formulas, shape));
    absl::StrAppend(
        &problem, "element ", bad.index / unit - (bad.index % unit < 0 ? 1 : 0), subject,
        std::ranges::all_of(shape, &Term::is_known)
            ? absl::StrCat(", but that has ", count, count == 1 ? " element" : " elements")
            : ", which is outside it");
  }
  return ErrorAbout(
      graph, task, data, problem,
      "run it over fewer indices, test the index before the access, or make the array larger");
}

absl::Status FrozenError(const Graph& graph, TaskId task, PieceRef data) {
  return ErrorAbout(graph, task, data,
                    absl::StrCat("changes \"", graph.PieceName(data), "\", which is frozen"),
                    "copy it to other data, and change that");
}

}  // namespace weft
