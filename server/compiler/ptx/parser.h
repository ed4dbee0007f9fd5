// Reads PTX. Parsing never fails: what isn't understood is kept as text, in an Operand of the kind
// kUnknown or in a Directive with no name, and the verifier refuses a function that has either.
#pragma once

#include <string_view>
#include <vector>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// The names in each function are bound.
Module Parse(std::string_view text);

// Reads a part of a function's body. Its names are not bound.
std::vector<Statement> ParseStatements(std::string_view text);

}  // namespace weft::ptx
