// Whether a kernel's threads depend on other threads having ended.
#pragma once

#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Whether the instruction waits for other threads, unless those have ended.
bool Synchronises(const Instruction& instruction);

// A thread that has ended counts as having come to every barrier and shuffle, and one that goes on
// to other code doesn't. Returns true if that makes no difference to the function: all its threads
// come to some barrier before any ends, and they all come to whatever synchronises after that.
bool EndsTogether(const Function& function, const ControlFlow& flow);

}  // namespace weft::ptx
