// Reads the symbol table of an ELF file.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

struct ElfSymbol {
  enum class Kind : uint8_t { kFunction, kCudaKernel, kVariable };

  Kind kind;
  std::string_view name;
  uint64_t bytes;
  std::string_view content;  // Empty if the file doesn't hold it.
};

enum class ElfKind : uint8_t { kSharedLibrary, kCubin };

// The symbols that a cubin defines, or that a library exports. They point into `file`. A malformed
// file is safe to pass.
absl::StatusOr<std::vector<ElfSymbol>> ReadElfSymbols(std::string_view file, ElfKind kind);

}  // namespace weft
