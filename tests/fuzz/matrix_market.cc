#include "client/formats/matrix_market.h"

#include <algorithm>

#include "absl/log/absl_check.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {

// Kernels follow a matrix's indices unchecked.
void Try(std::string_view input) {
  client::ParseDenseMatrixMarket(input, "m.mtx", v1::F64).IgnoreError();
  const absl::StatusOr<client::CsrMatrix> matrix = client::ParseMatrixMarket(input, "m.mtx", {});
  if (!matrix.ok()) return;
  const auto starts = matrix->row_start.As<int32_t>();
  const auto columns = matrix->column.As<int32_t>();
  ABSL_CHECK_EQ(starts.size(), matrix->rows + 1);
  ABSL_CHECK(starts.front() == 0 && starts.back() == columns.size());
  ABSL_CHECK(std::ranges::is_sorted(starts));
  for (const int32_t column : columns) ABSL_CHECK(column >= 0 && column < matrix->columns);
}

}  // namespace weft::fuzz
