// Bytes that are equal exactly when the values are. They follow each struct's own list of fields,
// so a new field can't be forgotten.
#pragma once

#include <string>

#include "core/graph/graph.h"

namespace weft::check {

// Of all but its tasks, which are too many to copy, and which compiling leaves as they are.
std::string StructureKey(const Graph& graph);
bool HaveSameTasks(const Graph& a, const Graph& b);

std::string StructureKey(const Module& module);
// Of its code and scope alone.
std::string StructureKey(const Kernel& kernel);

}  // namespace weft::check
