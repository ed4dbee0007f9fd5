// Works out what a kernel's integers are in all the launches that it is lifted for. NVRTC folds
// constants but not ranges, and so would keep a test that no thread of a range can fail.
#pragma once

#include <optional>
#include <vector>

#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/ptx/ir.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

struct Known {
  bool may_run = true;
  // As forms of the request's variables, with the same low bits. A predicate is 0 or 1.
  std::optional<LinearForm> result;
  std::optional<LinearForm> address;
};

// Returns one for each statement of the entry.
std::vector<Known> FindKnown(const Function& entry, const ControlFlow& flow,
                             const LiftRequest& request);

}  // namespace weft::ptx
