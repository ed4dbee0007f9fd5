#include "core/explain/layers.h"

#include <algorithm>
#include <limits>

namespace weft::explain {
namespace {

constexpr int kGap = 20;
constexpr int kLayerGap = 44;
constexpr int kSweeps = 5;
// Once a diagram has this many bends, further edges go straight, over whatever is in their way.
constexpr size_t kMaxBends = 4096;

// A node, or the bend of an edge in a layer that it passes.
struct Item {
  int width = 0;
  size_t layer = 0;
  double middle = 0;
  std::vector<size_t> above;
  std::vector<size_t> below;
};

// Moves each item as near to the mean of its neighbours on one side as the others let it.
void Arrange(std::vector<size_t>& layer, std::vector<Item>& items, bool from_above) {
  for (const size_t id : layer) {
    const std::vector<size_t>& neighbours = from_above ? items[id].above : items[id].below;
    double sum = 0;
    for (const size_t neighbour : neighbours) sum += items[neighbour].middle;
    if (!neighbours.empty()) items[id].middle = sum / static_cast<double>(neighbours.size());
  }
  std::ranges::stable_sort(layer, {}, [&](size_t id) { return items[id].middle; });

  // Items that would overlap form a row, which is put at the mean of their preferred positions.
  struct Row {
    double sum_of_lefts = 0;
    int count = 0;
    int width = 0;

    double left() const { return sum_of_lefts / count; }
  };
  std::vector<Row> rows;
  for (const size_t id : layer) {
    Row row{items[id].middle - items[id].width / 2.0, 1, items[id].width + kGap};
    for (; !rows.empty() && rows.back().left() + rows.back().width > row.left(); rows.pop_back()) {
      const Row& before = rows.back();
      row = {before.sum_of_lefts + row.sum_of_lefts - 1.0 * row.count * before.width,
             before.count + row.count, before.width + row.width};
    }
    rows.push_back(row);
  }
  auto id = layer.begin();
  for (const Row& row : rows) {
    double left = row.left();
    for (int member = 0; member < row.count; ++member, ++id) {
      items[*id].middle = left + items[*id].width / 2.0;
      left += items[*id].width + kGap;
    }
  }
}

}  // namespace

Layers LayOut(std::vector<Rectangle> nodes, std::span<const std::pair<uint32_t, uint32_t>> edges) {
  std::vector<Item> items;
  items.reserve(nodes.size());
  for (const Rectangle& node : nodes) items.push_back({node.width});
  std::vector<std::pair<uint32_t, uint32_t>> by_source(edges.begin(), edges.end());
  std::ranges::sort(by_source);
  for (const auto& [from, to] : by_source) {
    items[to].layer = std::max(items[to].layer, items[from].layer + 1);
  }

  std::vector<std::vector<size_t>> paths;
  for (const auto& [from, to] : edges) {
    std::vector<size_t>& path = paths.emplace_back(1, from);
    if (items.size() + items[to].layer - items[from].layer <= nodes.size() + kMaxBends) {
      for (size_t layer = items[from].layer + 1; layer < items[to].layer; ++layer) {
        path.push_back(items.size());
        items.push_back({.layer = layer});
      }
    }
    path.push_back(to);
    for (size_t at = 1; at < path.size(); ++at) {
      items[path[at - 1]].below.push_back(path[at]);
      items[path[at]].above.push_back(path[at - 1]);
    }
  }

  std::vector<std::vector<size_t>> layers;
  for (size_t id = 0; id < items.size(); ++id) {
    layers.resize(std::max(layers.size(), items[id].layer + 1));
    layers[items[id].layer].push_back(id);
  }
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    const bool down = sweep % 2 == 0;
    for (size_t step = 0; step < layers.size(); ++step) {
      Arrange(layers[down ? step : layers.size() - 1 - step], items, down);
    }
  }

  std::vector<int> heights(layers.size(), 0);
  for (size_t id = 0; id < nodes.size(); ++id) {
    heights[items[id].layer] = std::max(heights[items[id].layer], nodes[id].height);
  }
  Layers result;
  std::vector<int> tops;
  for (const int height : heights) {
    tops.push_back(tops.empty() ? 0 : result.height + kLayerGap);
    result.height = tops.back() + height;
  }
  double leftmost = std::numeric_limits<double>::max();
  for (const Item& item : items) leftmost = std::min(leftmost, item.middle - item.width / 2.0);
  const auto middle_of = [&](size_t id) { return static_cast<int>(items[id].middle - leftmost); };
  for (size_t id = 0; id < items.size(); ++id) {
    result.width = std::max(result.width, middle_of(id) + (items[id].width + 1) / 2);
    if (id >= nodes.size()) continue;
    nodes[id].x = middle_of(id) - nodes[id].width / 2;
    nodes[id].y = tops[items[id].layer];
  }

  // An edge meets a node on the side that it comes from, so that edges don't all meet in a point.
  const auto port = [&](size_t node, size_t other) {
    const int reach = nodes[node].width / 3;
    return middle_of(node) + std::clamp((middle_of(other) - middle_of(node)) / 3, -reach, reach);
  };
  for (const std::vector<size_t>& path : paths) {
    const Rectangle& source = nodes[path[0]];
    std::vector<Point>& route = result.routes.emplace_back();
    for (size_t at = 0; at + 1 < path.size(); ++at) {
      const size_t layer = items[path[at]].layer;
      const int x = at == 0 ? port(path[0], path[1]) : middle_of(path[at]);
      route.push_back({x, at == 0 ? source.y + source.height : tops[layer]});
      route.push_back({x, tops[layer] + heights[layer]});
    }
    route.push_back({port(path.back(), path[path.size() - 2]), nodes[path.back()].y});
  }
  result.nodes = std::move(nodes);
  return result;
}

}  // namespace weft::explain
