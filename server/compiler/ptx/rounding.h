// Keeps floating-point results the same in all the entries of a kernel.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/compiler/ptx/ptx.h"

namespace weft {

// Describes the floating-point instructions of an entry and of what it calls, with the factors of
// each product. The optimiser may make fma(a, b, c * d) of a kernel and fma(c, d, a * b) of the
// same code as a device function; the two round differently, and their descriptions differ.
// An entry's arguments are its parameters or, if it is batched, the words of its row.
std::vector<std::string> DescribeRounding(const Ptx& ptx, std::string_view entry, bool is_batched);

// Gives each product and sum that has no rounding mode the default one, which keeps the assembler
// from fusing them. This is for PTX that the driver assembles, since it takes no flag to that end.
std::string PinRounding(std::string_view ptx);

}  // namespace weft
