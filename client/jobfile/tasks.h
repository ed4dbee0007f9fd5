#pragma once

#include <string>

#include "client/jobfile/document.h"
#include "client/jobfile/scope.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// Adds the tasks to `graph`, with each `for` written out.
void ReadTasks(const Node& list, Scope& scope, v1::Graph& graph);

std::string ReadPlace(const Node& node);

}  // namespace weft::client
