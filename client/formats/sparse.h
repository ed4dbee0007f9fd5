#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/formats/numbers.h"

namespace weft::client {

inline constexpr int64_t kMaxSparseIndex = std::numeric_limits<int32_t>::max() - 1;

// A sparse matrix in compressed rows. Each row's columns are sorted and distinct.
struct CsrMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Array row_start;  // i32, one more than there are rows.
  Array column;     // i32
  Array value;
};

struct SparseEntry {
  int32_t row = 0;
  int32_t column = 0;
  uint32_t line = 0;  // In the file, if that is text.
  Number value;
};

// Refuses sizes that i32 can't index, and more rows than so few entries call for.
absl::Status CheckSparseSize(int64_t rows, int64_t columns, int64_t entries);
// Sums the entries that have the same position. They must all lie inside the matrix.
absl::StatusOr<CsrMatrix> Compress(int64_t rows, int64_t columns, std::vector<SparseEntry> entries,
                                   v1::DType dtype, std::string_view file);

}  // namespace weft::client
