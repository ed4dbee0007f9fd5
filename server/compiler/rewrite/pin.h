// Pins a module's arithmetic: a product and a sum are fused where the PTX has an fma, and nowhere
// else. The assembler would otherwise choose anew for each entry, and a pass could change a result.
#pragma once

#include <string>
#include <string_view>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Returns `text` with the default rounding mode given to each product and sum that has none, which
// keeps the assembler from fusing them. `module` is that text, parsed. Every line keeps its number.
std::string PinArithmetic(std::string_view text, const Module& module);

}  // namespace weft::ptx
