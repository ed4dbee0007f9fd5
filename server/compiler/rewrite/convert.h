#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/graph/kernel.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Makes the entry take what its tasks pass for these parameters, and convert it at its start. If a
// conversion may fail, the entry needs ReportFailures. Its names must be bound, and aren't
// afterwards.
absl::Status ConvertArguments(Function& entry, std::span<const Conversion> conversions);

}  // namespace weft::ptx
