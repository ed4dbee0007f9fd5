// Builds the parts of an explanation, in no particular format. Each has at most `limit` nodes or
// lines.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/explain/diagram.h"
#include "core/graph/graph.h"
#include "core/plan/request.h"

namespace weft::explain {

// A node for each task, and an edge wherever data, `after` or control orders two.
Diagram DescribeTasks(const Graph& graph, size_t limit);
// A node for each step, and for each instruction of a program that has more than one block.
Diagram DescribePlan(const Graph& graph, const PlannedJob& job, size_t limit);

std::vector<std::string> DescribeStates(const Graph& graph, const PlannedJob& job, size_t limit);
std::vector<std::string> DescribeFootprints(const Graph& graph, size_t limit);
std::vector<std::string> DescribePasses(const PlannedJob& job, size_t limit);

constexpr size_t kMaxListed = 6;

}  // namespace weft::explain
