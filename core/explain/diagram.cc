#include "core/explain/diagram.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace weft::explain {
namespace {

constexpr size_t kMaxDotCharacters = 160;

bool Continues(char byte) { return (byte & 0xC0) == 0x80; }

bool IsControl(std::string_view character) {
  const auto first = static_cast<uint8_t>(character[0]);
  return first < 0x20 || first == 0x7F || (character >= "\u0080" && character < "\u00A0") ||
         character == "\uFFFE" || character == "\uFFFF";
}

// Each line ends in DOT's escape for a left-justified line.
std::string DotLabel(std::span<const std::string> lines) {
  std::string label = "label=\"";
  for (const std::string& line : lines) {
    absl::StrAppend(&label,
                    absl::StrReplaceAll(Printable(line, kMaxDotCharacters),
                                        {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}),
                    "\\l");
  }
  return label + '"';
}

}  // namespace

std::string Printable(std::string_view text, size_t limit) {
  std::string line;
  for (size_t count = 0; !text.empty(); ++count) {
    if (count == limit) return line + "…";
    const size_t length = std::ranges::find_if_not(text.substr(1, 3), Continues) - text.begin();
    line += IsControl(text.substr(0, length)) ? "\uFFFD" : text.substr(0, length);
    text.remove_prefix(length);
  }
  return line;
}

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, Continues);
}

std::string_view FillOf(Diagram::Look look) {
  constexpr std::string_view kFills[] = {"#dbeafe", "#bbf7d0", "#fef3c7", "#e5e7eb"};
  return kFills[std::to_underlying(look)];
}

std::string ToDot(std::span<const Diagram> diagrams) {
  std::string dot =
      "digraph weft {\n"
      "  graph [fontname=monospace, labeljust=l];\n"
      "  node [shape=box, style=\"filled,rounded\", fontname=monospace];\n"
      "  edge [fontname=monospace];\n";
  for (size_t number = 0; number < diagrams.size(); ++number) {
    const Diagram& diagram = diagrams[number];
    const auto name = [&](size_t node) { return absl::StrCat("n", number, "_", node); };
    absl::StrAppend(&dot, "  subgraph cluster_", number, " {\n    ", DotLabel({&diagram.title, 1}),
                    ";\n");
    for (size_t node = 0; node < diagram.nodes.size(); ++node) {
      absl::StrAppend(&dot, "    ", name(node), " [", DotLabel(diagram.nodes[node].lines),
                      ", fillcolor=\"", FillOf(diagram.nodes[node].look), "\"];\n");
    }
    for (const Diagram::Edge& edge : diagram.edges) {
      absl::StrAppend(&dot, "    ", name(edge.from), " -> ", name(edge.to), " [",
                      DotLabel({&edge.label, edge.label.empty() ? 0U : 1U}),
                      edge.dashed ? ", style=dashed" : "", "];\n");
    }
    if (!diagram.footnotes.empty()) {
      absl::StrAppend(&dot, "    notes_", number, " [shape=note, style=solid, ",
                      DotLabel(diagram.footnotes), "];\n");
    }
    dot += "  }\n";
  }
  return dot + "}\n";
}

}  // namespace weft::explain
