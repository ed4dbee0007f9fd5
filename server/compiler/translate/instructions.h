// Writes instructions as C++ statements, which call the functions of prelude/translated/.
//
// Each kind of instruction has a file and a writer. A writer returns nothing if the instruction is
// not of its kind.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/compiler/ptx/ir.h"
#include "server/compiler/translate/operands.h"
#include "server/compiler/translate/types.h"

namespace weft::ptx {

using Statements = std::optional<std::string>;

Statements WriteArithmetic(const Instruction& instruction, Operands& operands);
Statements WriteMove(const Instruction& instruction, Operands& operands);
Statements WriteComparison(const Instruction& instruction, Operands& operands);
Statements WriteMemoryAccess(const Instruction& instruction, Operands& operands);
Statements WriteSynchronisation(const Instruction& instruction, Operands& operands);
Statements WriteJump(const Instruction& instruction, Operands& operands);

// What the writers share.

// Whether a word is in a list that has spaces between its words.
bool IsIn(std::string_view word, std::string_view list);

// Returns the instruction's first modifier that is in the list, or an empty string.
std::string_view ModifierIn(const Instruction& instruction, std::string_view list);

// Returns the types that the instruction names. It refuses the instruction unless there are `count`
// of them and every other modifier is in `others`. The result has `count` types even then.
std::vector<CppType> TypesOf(const Instruction& instruction, size_t count, std::string_view others,
                             Operands& operands);

// Returns a C++ expression for those of the instruction's modifiers that are in the list.
std::string FlagsOf(const Instruction& instruction, std::string_view list);

// Returns "Add" for "add".
std::string Capitalised(std::string_view word);

// Returns a call of the function. If the type is a pair, it is called for each half.
std::string Apply(std::string_view function, const CppType& type,
                  std::span<const std::string> arguments);

// The C++ label for the statement at that position.
std::string LabelAt(size_t position);

}  // namespace weft::ptx
