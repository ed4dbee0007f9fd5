// Writes PTX. What was parsed comes out with the same meaning, and without its comments.
#pragma once

#include <span>
#include <string>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

std::string Print(const Module& module);
std::string Print(const Definition& definition);
std::string Print(std::span<const Statement> statements);
std::string Print(const Operand& operand);

}  // namespace weft::ptx
