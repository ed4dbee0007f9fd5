// Reads the kinds of task that contain no other tasks. The caller has checked each task's keys.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/jobfile/document.h"
#include "client/jobfile/scope.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

void ReadForEach(const Node& node, Scope& scope, v1::Task& task);
void ReadKernel(const Node& node, Scope& scope, v1::Task& task);
void ReadCopy(const Node& node, Scope& scope, v1::Task& task);
void ReadFill(const Node& node, Scope& scope, v1::Task& task);
void ReadCall(const Node& node, Scope& scope, v1::Task& task);
void ReadCapture(const Node& node, Scope& scope, v1::Task& task);
void ReadChildGraph(const Node& node, Scope& scope, v1::Task& task);
// Reads an emit, a save, a signal or an await, each of which has one key of its own.
void ReadOneKey(const Node& node, Scope& scope, v1::Task& task);

// Whether `name` is a word of the body, outside its comments and strings.
bool Mentions(std::string_view body, std::string_view name);

// The parameter or loop index that `node` names, bare or as {param: NAME}.
std::optional<std::string> ParameterName(const Node& node, const Scope& scope);

}  // namespace weft::client
