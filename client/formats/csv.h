#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/transport/array.h"

namespace weft::client {

// Parses a table of numbers as spreadsheets save it, into an array of rows and columns. Rows at the
// top with no number are headings. Without a `dtype` the values are f64, or else the type of
// integer that they need.
absl::StatusOr<Array> ParseCsv(std::string_view text, std::string_view file, v1::DType dtype);

}  // namespace weft::client
