// Says what is known of a specialised kernel's stage, for lifting it.
#pragma once

#include "core/plan/specialised_kernel.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// With `is_inner`, the request is for only the kernel's inner threads or cells. Its variables are
// those that prelude/specialised/schedules.h gives a Place.
LiftRequest RequestFor(const SpecialisedKernel& kernel, const SpecialisedKernel::Loop& loop,
                       const SpecialisedKernel::Stage& stage, bool is_inner);

// A thread's coordinate, as a form of those variables. The stage mustn't keep its blocks.
LinearForm CoordinateOf(const SpecialisedKernel& kernel, const SpecialisedKernel::Stage& stage,
                        size_t d);

// Whether the threads of all of a tile's inner cells are in the stage's box.
bool HasAllInnerCells(const SpecialisedKernel& kernel, const SpecialisedKernel::Loop& loop,
                      const SpecialisedKernel::Stage& stage);

}  // namespace weft
