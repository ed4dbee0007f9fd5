// Reads the task lists of a job file. Each function throws a Refusal on an error.
#pragma once

#include <string>

#include "client/jobfile/document.h"
#include "client/jobfile/scope.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// Counts what ReadTasks would make, in time that doesn't grow with a plain loop's passes.
void CountTasks(const Node& list, Scope& scope);

// Adds the tasks to `graph`, with each `for` written out.
void ReadTasks(const Node& list, Scope& scope, v1::Graph& graph);

std::string ReadPlace(const Node& node);

}  // namespace weft::client
