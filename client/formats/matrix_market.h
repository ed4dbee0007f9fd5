// Reads Matrix Market files of any format, field and symmetry. Without a `dtype` the values are
// f64, or c128, or else the type of integer that they need.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/formats/sparse.h"

namespace weft::client {

// Entries at the same position are summed, and the zeros of a dense file are left out.
absl::StatusOr<CsrMatrix> ParseMatrixMarket(std::string_view text, std::string_view file,
                                            v1::DType dtype);

// Takes the array format, and gives an array of two dimensions.
absl::StatusOr<Array> ParseDenseMatrixMarket(std::string_view text, std::string_view file,
                                             v1::DType dtype);

}  // namespace weft::client
