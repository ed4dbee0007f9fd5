#pragma once

#include <cstddef>
#include <span>

#include "server/compiler/lift/known.h"

namespace weft::ptx {

// Returns how many of the entry's first statements all of a request's items can run in lockstep,
// since they take the same jumps there. Their loads then come before any of their stores, and a
// loop makes each pass for all of them, so what they have in common is loaded once.
size_t StatementsInLockstep(const Function& entry, std::span<const Known> known,
                            const LiftRequest& request);

// Whether a jump or a return is never taken.
bool IsNeverTaken(const Function& entry, std::span<const Known> known, size_t jump);

}  // namespace weft::ptx
