// Proves from its tokens that a for_each body is straight-line code that only computes with its
// operands, and finds which of their elements it touches. What can't be proved so is refused, which
// costs speed and nothing else.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "core/graph/kernel.h"
#include "server/compiler/source/source_module.h"

namespace weft {

// Why some code isn't simple, as in "has a loop"; nothing if it is.
using Objection = std::optional<std::string>;
using MacroNames = absl::flat_hash_set<std::string>;

void AddMacrosOf(const SourceModule& module, MacroNames& macros);

// Whether simple code stays so when it is compiled with the module and calls its functions.
Objection ExamineModule(const SourceModule& module);

// `macros` are those of all the modules that the code could be compiled with.
Objection ExamineOperator(const Operator& op, const ElementType& type, const MacroNames& macros);
// If it is simple, this also sets the reach of its names.
Objection ExamineBody(ForEachKernel& kernel, const MacroNames& macros);

}  // namespace weft
