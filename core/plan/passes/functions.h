// What each pass does.
#pragma once

#include "core/plan/passes/passes.h"

namespace weft {

// Merges independent small steps of one kind: launches with the same code, block and shared memory;
// library calls with the same routine, extents and factors; and copies and fills.
void Batch(Plan& plan, const PassContext& context);
// Turns small launches from one kernel group into stages of chains; see core/plan/chain_table.h.
void Chain(Plan& plan, const PassContext& context);
// Removes copies, fills and library calls whose results are never read.
void PruneSteps(Plan& plan, const PassContext& context);
// Removes edges that other edges imply, and joins that save no edges.
void PruneEdges(Plan& plan, const PassContext& context);

// The two halves of PruneEdges. The second returns how many it dropped.
void DissolveJoins(IdVector<StepId, Step>& steps);
uint64_t DropImpliedEdges(IdVector<StepId, Step>& steps);

}  // namespace weft
