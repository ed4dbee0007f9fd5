// Makes a for_each's updates atomic. An *update* is a store to the address of an earlier load. A
// sum becomes an atomic addition. Any other is a compare-and-swap, which starts again from the load
// if another thread has come between.
#pragma once

#include <optional>
#include <span>

#include "core/graph/kernel.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Changes the updates through those of the pointers that are shared. If the sharing of one is
// certain and an update can't be made atomic, returns that pointer's position. The entry's names
// must be bound, and aren't afterwards.
std::optional<uint32_t> MakeUpdatesAtomic(Function& entry, std::span<const Pointer> pointers);

}  // namespace weft::ptx
