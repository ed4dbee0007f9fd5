// Copies a kernel so that it can run as a part of another launch. The copy keeps the kernel's own
// instructions, so it computes the same bits. Batches and chains are both made from it.
//
// The copy takes what it knew of its launch from these registers, which its caller sets:
//
//   weft_block_x to _z, weft_grid_x to _z   its block's index and its grid, as .u32
//   weft_arguments                          the address of its arguments, as .u64
//   weft_word0, weft_word1, ...             the first of those arguments' words, as .b64
//
// The arguments are laid out as core/graph/kernel.h says.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

struct Destination {
  std::string_view prefix;          // For the names of the copied functions and variables.
  std::string_view argument_space;  // "shared" or "global".
  uint32_t words_in_registers = 0;
  bool has_changing_constants = false;  // A task may set the module's .const variables.
};

struct Relocated {
  std::vector<Statement> body;
  std::vector<Definition> needs;      // Copies of the functions and variables that it uses.
  std::vector<Definition> externals;  // The functions of CUDA's runtime that it calls.
  uint32_t argument_words = 0;
  // Whether a function that it calls asks for the block's index or the grid. The body then leaves
  // them in shared memory for it.
  bool shares_its_place = false;
};

// Fails, and says why, if the kernel could tell that it has been moved.
absl::StatusOr<Relocated> Relocate(const Closure& kernel, const Destination& destination);

// Returns the declarations of the registers above.
std::string DeclareLaunchRegisters(uint32_t words);

// Checks what a rewrite has made of relocated code. A failure is a mistake of Weft's, and INTERNAL.
absl::Status VerifyRewritten(Function& entry, Relocated& relocated);

}  // namespace weft::ptx
