// NVRTC is the only assembler that Weft needs, and it takes PTX only inside C++.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

// Returns a string literal for an asm statement that has operands.
std::string PtxLiteral(std::string_view ptx);

// Returns C++ that puts the definitions of functions and variables in its module.
std::string DefineInPtx(std::string_view definitions);
// Whether a function is one that comes with those definitions.
bool IsOfDefineInPtx(std::string_view function);

// The largest block that an entry has the registers for; 0 if the assembler's log doesn't say.
uint32_t ThreadsThatFit(std::string_view entry, std::string_view assembler_log);

}  // namespace weft
