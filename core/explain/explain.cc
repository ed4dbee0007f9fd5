#include "core/explain/explain.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "core/explain/describe.h"
#include "core/explain/diagram.h"

namespace weft {
namespace {

using explain::Diagram;

constexpr size_t kMaxNodesInText = 2000;
constexpr size_t kMaxNodesInPicture = 250;
constexpr size_t kMaxLineCharacters = 300;

void AppendLine(size_t depth, std::string_view line, std::string& text) {
  absl::StrAppend(&text, std::string(2 * depth, ' '), explain::Printable(line, kMaxLineCharacters),
                  "\n");
}

// An edge names its source by the first two words of its heading.
void AppendDiagram(const Diagram& diagram, std::string& text) {
  if (diagram.nodes.empty() && diagram.footnotes.empty()) return;
  if (!text.empty()) text += '\n';
  AppendLine(0, diagram.title, text);
  auto edge = diagram.edges.begin();
  for (uint32_t node = 0; node < diagram.nodes.size(); ++node) {
    const std::vector<std::string>& lines = diagram.nodes[node].lines;
    for (size_t at = 0; at < lines.size(); ++at) AppendLine(at == 0 ? 1 : 3, lines[at], text);
    std::string after;
    for (; edge != diagram.edges.end() && edge->to == node; ++edge) {
      const Diagram::Node& source = diagram.nodes[edge->from];
      // The order of the lines already shows this edge.
      if (edge->dashed && (source.look == Diagram::Look::kControl ||
                           diagram.nodes[node].look == Diagram::Look::kControl)) {
        continue;
      }
      const std::string_view heading = source.lines[0];
      absl::StrAppend(&after, after.empty() ? "after " : ", ",
                      heading.substr(0, heading.find_first_of(": ", heading.find(' ') + 1)),
                      edge->label.empty() ? "" : " (" + edge->label + ")");
    }
    if (!after.empty()) AppendLine(3, after, text);
  }
  for (const std::string& note : diagram.footnotes) AppendLine(1, note, text);
}

}  // namespace

std::string Explain(const Graph& graph, const PlannedJob& job, ExplainFormat format) {
  const size_t limit = format == ExplainFormat::kText ? kMaxNodesInText : kMaxNodesInPicture;
  std::vector<Diagram> parts = {
      explain::DescribeTasks(graph, limit),
      explain::DescribePlan(graph, job, limit),
      {.title = "States (Modified, Shared, Invalid, Reduction)",
       .footnotes = explain::DescribeStates(graph, job, limit)},
      {.title = "Passes", .footnotes = explain::DescribePasses(job, limit)}};
  if (parts.back().footnotes.empty()) parts.back().footnotes = {"none had anything to do"};
  if (format == ExplainFormat::kDot) return explain::ToDot(parts);
  if (format == ExplainFormat::kSvg) return explain::ToSvg(parts);
  parts.insert(parts.begin() + 1,
               {.title = "Footprints", .footnotes = explain::DescribeFootprints(graph, limit)});
  std::string text;
  for (const Diagram& part : parts) AppendDiagram(part, text);
  return text;
}

std::string GraphSvg(const Graph& graph) {
  const Diagram tasks = explain::DescribeTasks(graph, kMaxNodesInPicture);
  return explain::ToSvg({&tasks, 1});
}

}  // namespace weft
