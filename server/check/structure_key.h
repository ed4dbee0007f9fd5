// Bytes that are equal exactly when the values are. They follow each struct's own list of fields,
// so a new field can't be forgotten.
#pragma once

#include <string>

#include "core/graph/graph.h"

namespace weft::check {

std::string StructureKey(const Graph& graph);
std::string StructureKey(const Module& module);
// Of its code and scope alone.
std::string StructureKey(const Kernel& kernel);

}  // namespace weft::check
