// What a fused launch has in common with the launch of one task.
#pragma once

#include <cstdint>

#include "core/plan/lower/operands.h"
#include "core/plan/lower/planning.h"

namespace weft {

// The form of the current task's kernel that this job runs.
KernelId FormOfKernel(const Planning& planning);

// The current task's arguments, on these buffers. Formulas are listed in Planning::late.
Arguments FillRelocations(Planning& planning, const TaskArguments& arguments,
                          const OperandBuffers& buffers, std::span<const Placed> placed = {});

// The number of blocks of a for_each. It shapes the task's reductions, so it depends only on the
// graph.
uint32_t ForEachBlocks(const Graph& graph, const Task& task);

}  // namespace weft
