// Finds what each name in a function refers to, by PTX's rules of scope.
#pragma once

#include <string_view>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Sets the binding of every operand. Call it again after adding or removing statements.
void BindNames(Function& function);

// Returns "%tid" for "%tid.x".
inline std::string_view WithoutComponent(std::string_view name) {
  return name.substr(0, name.find('.'));
}

}  // namespace weft::ptx
