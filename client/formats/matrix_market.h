#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/array.h"

namespace weft::client {

// A row's columns are in order, and each is there once.
struct CsrMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Array row_start;  // i32, one more than there are rows.
  Array column;     // i32
  Array value;
};

// Coordinate files of real, integer or pattern entries: general, symmetric or skew-symmetric.
// Entries at the same position are summed.
absl::StatusOr<CsrMatrix> ParseMatrixMarket(std::string_view text, std::string_view file,
                                            v1::DType dtype);

}  // namespace weft::client
