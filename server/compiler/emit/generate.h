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
  std::string instrumented() const { return "weft_" + id + "_instrumented"; }
  std::string variable(size_t number) const { return plain() + "_" + std::to_string(number); }
};

// The variable that describes the GlobalKernel on a line. Its name holds no key, so that reading a
// unit and building it compile the same source.
inline std::string SignatureName(uint32_t line) { return "weft_signature_" + std::to_string(line); }

// On the CPU, a generated entry has so many bytes of parameters before its task's arguments.
constexpr uint32_t kCpuLoopHeaderBytes = 32;

// What a log calls the lines that name a GlobalKernel.
constexpr std::string_view kKernelNameFile = "weft_kernel_name";

// Returns what cpu::Entry calls `loop_pieces`.
uint32_t CpuLoopPieces(const Kernel& kernel);

// Appends a kernel's entry to `text`. A GlobalKernel is its own entry, and on a GPU a fold's is a
// batched one. `line` identifies the kernel in the compiler's log.
void GenerateKernel(const Kernel& kernel, const EntryNames& names, uint32_t line, UnitText& text);
// The same, but a for_each gets its probe, which analysis/summarise.h describes.
void GenerateProbe(const Kernel& kernel, const EntryNames& names, uint32_t line, UnitText& text);

}  // namespace weft
