#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "core/graph/kernel.h"
#include "server/compiler/prelude/type_code.h"

namespace weft {

// Checks what a task passes to a __global__ function, and copies into its module's variables,
// against what prelude/signature.h found. Errors point at the task.
absl::Status CheckSignature(const Kernel& kernel, std::span<const TypeCode> signature);

absl::Status CheckSymbolSize(const Kernel& kernel, const SymbolUse& symbol, uint64_t bytes);

// Returns nothing unless the parameter is one bool, integer or real number.
std::optional<DType> NumberTypeOf(const TypeCode& type);
// Whether a kernel can take a value that is known only as it runs as that type.
bool CanConvert(DType from, DType to);

}  // namespace weft
