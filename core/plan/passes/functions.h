// What each pass does. Only the list of passes calls these.
#pragma once

#include "core/plan/passes/passes.h"

namespace weft {

// Independent small steps of a kind become one: launches of the same code, block and shared memory;
// library calls of the same routine, extents and factors; copies and fills.
void Batch(Plan& plan, const PassContext& context);
// Small launches of a kernel group's kernels become stages of chains; see core/plan/chain_table.h.
void Chain(Plan& plan, const PassContext& context);
// Copies, fills and library calls whose results nobody reads go.
void PruneSteps(Plan& plan, const PassContext& context);
// Edges that others imply go, and so do joins that save no edges.
void PruneEdges(Plan& plan, const PassContext& context);

// The two halves of PruneEdges. The second returns how many it dropped.
void DissolveJoins(IdVector<StepId, Step>& steps);
uint64_t DropImpliedEdges(IdVector<StepId, Step>& steps);

}  // namespace weft
