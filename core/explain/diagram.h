// Boxes and arrows, and the formats that they are drawn in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::explain {

// The text is not escaped; each output format does that.
struct Diagram {
  enum class Look : uint8_t { kWork, kMerged, kMove, kControl };

  struct Node {
    std::vector<std::string> lines;  // The first is its heading.
    Look look = Look::kWork;
  };
  struct Edge {
    uint32_t from = 0;  // Less than `to`.
    uint32_t to = 0;
    std::string label;
    bool dashed = false;  // It stands for control, not for data.
  };

  std::string title;
  std::vector<Node> nodes;
  std::vector<Edge> edges;
  std::vector<std::string> footnotes;
};

// One line of at most about `limit` characters, none of which controls a terminal or is illegal in
// XML. The text must be UTF-8.
std::string Printable(std::string_view text, size_t limit);
size_t CountCharacters(std::string_view text);

std::string_view FillOf(Diagram::Look look);

std::string ToDot(std::span<const Diagram> diagrams);
std::string ToSvg(std::span<const Diagram> diagrams);

}  // namespace weft::explain
