#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "server/compiler/emit/unit_text.h"
#include "server/compiler/unit.h"

namespace weft {

// Turns the log of a failed compilation into its first few errors, each at the user's own line.
absl::Status ExplainFailure(const Unit& unit, const UnitText& text, std::string_view log);

}  // namespace weft
