// Makes keys that are equal exactly when the values are. A key follows each struct's own list of
// fields, so a new field can't be forgotten.
#pragma once

#include <string>

#include "core/graph/graph.h"

namespace weft::check {

// A graph's key leaves out its tasks, which are too many to copy, and which compiling doesn't
// change.
std::string StructureKey(const Graph& graph);
bool HaveSameTasks(const Graph& a, const Graph& b);

std::string StructureKey(const Module& module);
// A kernel's key covers only its code and its scope.
std::string StructureKey(const Kernel& kernel);

}  // namespace weft::check
