// Writes the source of kernels' entry points.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/graph/kernel.h"
#include "server/compiler/emit/unit_text.h"

namespace weft {

// The symbols that a kernel's source defines.
struct EntryNames {
  std::string id;

  std::string plain() const { return "weft_" + id; }
  std::string probe() const { return "weft_" + id + "_probe"; }
  std::string signature() const { return "weft_" + id + "_signature"; }
  std::string variable(size_t number) const { return plain() + "_" + std::to_string(number); }
};

// What a log calls the lines that name a GlobalKernel.
constexpr std::string_view kKernelNameFile = "weft_kernel_name";

// Returns what cpu::Entry calls `loop_pieces`.
uint32_t CpuLoopPieces(const Kernel& kernel);

// Appends a kernel's entry to `text`. A GlobalKernel is its own entry, and on a GPU a fold's is a
// batched one. `line` identifies the kernel in the compiler's log.
void GenerateKernel(const Kernel& kernel, const EntryNames& names, uint32_t line, UnitText& text);

}  // namespace weft
