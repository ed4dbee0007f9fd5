#include "client/formats/sparse.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/formats/file.h"

namespace weft::client {
namespace {

// A row takes memory even if it is empty, so a short file mustn't claim any number of them.
constexpr int64_t kMaxRowsOfAnyFile = 1 << 25;
constexpr int64_t kMaxRowsAnEntry = 64;
constexpr std::string_view kTooLarge = "the matrix is too large for i32 indices";

void Add(Number& sum, const Number& more) {
  sum.is_integer &= more.is_integer;
  sum.real = sum.is_integer ? sum.real + more.real
                            : static_cast<double>(sum.real) + static_cast<double>(more.real);
  sum.imaginary += more.imaginary;
}

}  // namespace

absl::Status CheckSparseSize(int64_t rows, int64_t columns, int64_t entries) {
  if (std::max({rows, columns, entries}) > kMaxSparseIndex)
    return absl::InvalidArgumentError(kTooLarge);
  if (rows <= std::max(kMaxRowsOfAnyFile, kMaxRowsAnEntry * entries)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(rows, " rows are too many for ", entries,
                   " entries\n  check the size line, or number the rows without gaps"));
}

absl::StatusOr<CsrMatrix> Compress(int64_t rows, int64_t columns, std::vector<SparseEntry> entries,
                                   v1::DType dtype, std::string_view file) {
  const auto position = [](const SparseEntry& entry) { return std::pair(entry.row, entry.column); };
  if (!std::ranges::is_sorted(entries, {}, position))
    std::ranges::stable_sort(entries, {}, position);
  std::vector<int32_t> row_start(rows + 1);
  std::vector<int32_t> column;
  std::string values;
  for (auto next = entries.begin(); next != entries.end();) {
    SparseEntry sum = *next++;
    for (; next != entries.end() && position(*next) == position(sum); ++next)
      Add(sum.value, next->value);
    if (const absl::Status status = AppendNumber(sum.value, dtype, values); !status.ok())
      return FileError(file, sum.line, status.message());
    if (column.size() > kMaxSparseIndex) return FileError(file, 0, kTooLarge);
    column.push_back(sum.column);
    ++row_start[sum.row + 1];
  }
  std::partial_sum(row_start.begin(), row_start.end(), row_start.begin());
  const int64_t count = column.size();
  return CsrMatrix{.rows = rows,
                   .columns = columns,
                   .row_start = {MakeLayout(v1::I32, {rows + 1}), BytesOf(row_start)},
                   .column = {MakeLayout(v1::I32, {count}), BytesOf(column)},
                   .value = {MakeLayout(dtype, {count}), std::move(values)}};
}

}  // namespace weft::client
