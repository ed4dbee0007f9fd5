#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/formats/file.h"
#include "client/transport/array.h"

namespace weft::client {

// A sparse matrix in compressed rows. Each row's columns are sorted and distinct.
struct CsrMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Array row_start;  // i32, one more than there are rows.
  Array column;     // i32
  Array value;
};

// Parses a Matrix Market file of any format, field and symmetry. Entries at the same position are
// summed, and the zeros of a dense file are left out. Without a `dtype` the values are f64, or
// c128.
absl::StatusOr<CsrMatrix> ParseMatrixMarket(std::string_view text, std::string_view file,
                                            v1::DType dtype);

// Reads a file in Matrix Market's array format as an array of two dimensions.
absl::StatusOr<Array> ReadDenseMatrixMarket(const File& file, v1::DType dtype);

bool IsMatrixMarket(std::string_view file_name);

}  // namespace weft::client
