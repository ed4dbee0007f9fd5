// Renders graphs and plans for people. The output is bounded: for a huge graph or plan it shows the
// start and says how much is left out. Users' names are escaped in every format.
#pragma once

#include <cstdint>
#include <string>

#include "core/graph/graph.h"
#include "core/plan/request.h"

namespace weft {

enum class ExplainFormat : uint8_t { kText, kDot, kSvg };

// The tasks with the order that their data implies, the plan, the changes of MSIR state, and what
// the passes did. The job must have been planned with PlanRequest::trace.
std::string Explain(const Graph& graph, const PlannedJob& job, ExplainFormat format);

// The tasks alone, as one <svg> element with no script, style sheet or outside reference.
std::string GraphSvg(const Graph& graph);

}  // namespace weft
