// Instruments source for the CPU, so that reliance on a warp's lockstep can be detected.
#pragma once

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/source/tokens.h"

namespace weft {

// The new text of some tokens, by their positions.
using Replacements = absl::flat_hash_map<size_t, std::string>;

// Code that counts on a warp's lockstep shares values through volatile arrays. This wraps each
// `name[index]` of such an array in the CPU prelude's Watched, for cpu/grid/lockstep.h to judge.
Replacements WatchVolatileElements(std::span<const Token> tokens);

}  // namespace weft
