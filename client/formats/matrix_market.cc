#include "client/formats/matrix_market.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "client/formats/element.h"

namespace weft::client {
namespace {

constexpr int64_t kMaxIndex = std::numeric_limits<int32_t>::max() - 1;
// A row takes memory even if it is empty, so a short file mustn't claim any number of them.
constexpr int64_t kMaxRowsOfAnyFile = 1 << 25;
constexpr int64_t kMaxRowsAnEntry = 64;
constexpr size_t kMaxWords = 5;  // No valid line has more.

struct Entry {
  int32_t row;
  int32_t column;
  uint32_t line;
  long double value;  // Holds every 64-bit integer exactly.
  double imaginary;
};

class Reader {
 public:
  Reader(std::string_view text, std::string_view file) : rest_(text), file_(file) {}

  absl::StatusOr<CsrMatrix> ReadSparse(v1::DType dtype) {
    WEFT_RETURN_IF_ERROR(ReadBanner());
    WEFT_RETURN_IF_ERROR(ReadEntries());
    if (rows_ > std::max(kMaxRowsOfAnyFile, kMaxRowsAnEntry * count_)) {
      return FileError(file_, size_line_,
                       absl::StrCat(rows_, " rows are too many for ", count_, " entries"),
                       "check the size line, or number the rows without gaps");
    }
    if (dense_) {
      std::erase_if(entries_, [](const Entry& e) { return e.value == 0 && e.imaginary == 0; });
    }
    return Compress(TypeFor(dtype));
  }

  absl::StatusOr<Array> ReadDense(v1::DType dtype) {
    WEFT_RETURN_IF_ERROR(ReadBanner());
    if (!dense_) {
      return Fault("this is a sparse matrix", "declare it in a job file, with format: csr");
    }
    WEFT_RETURN_IF_ERROR(ReadEntries());
    Array array{MakeLayout(TypeFor(dtype), {rows_, columns_})};
    const size_t size = ElementBytes(array.layout);
    array.bytes.resize(rows_ * columns_ * size);
    for (const Entry& entry : entries_) {
      std::string bytes;
      WEFT_RETURN_IF_ERROR(Append(entry, array.layout.dtype(), bytes));
      array.bytes.replace((entry.row * columns_ + entry.column) * size, size, bytes);
    }
    return array;
  }

 private:
  v1::DType TypeFor(v1::DType wanted) const {
    return wanted != v1::DTYPE_UNSPECIFIED ? wanted : parts_ == 2 ? v1::C128 : v1::F64;
  }

  absl::Status ReadEntries() {
    WEFT_RETURN_IF_ERROR(ReadSizes());
    for (int64_t read = 0; read < count_; ++read) {
      if (!NextLine()) {
        return Fault(
            absl::StrCat("the file is truncated: it has ", read, " of its ", count_, " entries"));
      }
      WEFT_RETURN_IF_ERROR(ReadEntry());
    }
    if (NextLine()) {
      return Fault(absl::StrCat("there are more than the ", count_, " entries of the size line"));
    }
    return absl::OkStatus();
  }

  absl::Status Fault(std::string_view problem, std::string_view advice = "") const {
    return FileError(file_, line_, problem, advice);
  }

  // Splits the next line that has something on it.
  bool NextLine(bool skip_comments = true) {
    while (!rest_.empty()) {
      const std::string_view text = rest_.substr(0, rest_.find('\n'));
      rest_.remove_prefix(std::min(text.size() + 1, rest_.size()));
      ++line_;
      words_.clear();
      for (const std::string_view word :
           absl::StrSplit(text, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
        if (words_.size() > kMaxWords) break;
        words_.push_back(word);
      }
      if (!words_.empty() && !(skip_comments && words_[0].starts_with('%'))) return true;
    }
    return false;
  }

  absl::Status ReadBanner() {
    NextLine(/*skip_comments=*/false);
    std::vector<std::string> banner;
    for (const std::string_view word : words_) banner.push_back(absl::AsciiStrToLower(word));
    if (banner.size() != 5 || !banner[0].ends_with("%matrixmarket") || banner[1] != "matrix") {
      return Fault(absl::StrCat("this isn't a Matrix Market file: it starts with \"",
                                absl::CHexEscape(absl::StrJoin(words_, " ").substr(0, 60)), "\""),
                   "start it with a line such as: %%MatrixMarket matrix coordinate real general");
    }
    dense_ = banner[2] == "array";
    if (!dense_ && banner[2] != "coordinate") {
      return Fault("the format is " + Quoted(banner[2]), "Weft reads coordinate and array");
    }
    parts_ = banner[3] == "pattern" && !dense_ ? 0 : banner[3] == "complex" ? 2 : 1;
    if (parts_ == 1 && banner[3] != "real" && banner[3] != "double" && banner[3] != "integer") {
      return Fault("the entries are " + Quoted(banner[3]),
                   "Weft reads real, integer, complex and, in a coordinate file, pattern");
    }
    conjugate_ = banner[4] == "hermitian";
    mirror_ = conjugate_ || banner[4] == "symmetric" ? 1 : banner[4] == "skew-symmetric" ? -1 : 0;
    if (mirror_ == 0 && banner[4] != "general") {
      return Fault("the symmetry is " + Quoted(banner[4]),
                   "Weft reads general, symmetric, skew-symmetric and hermitian");
    }
    return absl::OkStatus();
  }

  absl::Status ReadSizes() {
    if (!NextLine() || words_.size() != (dense_ ? 2 : 3) || !absl::SimpleAtoi(words_[0], &rows_) ||
        !absl::SimpleAtoi(words_[1], &columns_) ||
        (!dense_ && !absl::SimpleAtoi(words_[2], &count_)) ||
        std::min({rows_, columns_, count_}) < 0) {
      return Fault(absl::StrCat("expected the size line: the numbers of rows",
                                dense_ ? " and columns" : ", columns and entries"));
    }
    if (std::max({rows_, columns_, count_}) > kMaxIndex) {
      return Fault("the matrix is too large for i32 indices");
    }
    if (mirror_ != 0 && rows_ != columns_) return Fault("a symmetric matrix must be square");
    if (dense_) count_ = mirror_ == 0 ? rows_ * columns_ : rows_ * (rows_ + mirror_) / 2;
    size_line_ = line_;
    next_row_ = FirstRowOf(0);
    return absl::OkStatus();
  }

  // A dense file lists column after column; with a symmetry, only the lower triangle.
  int64_t FirstRowOf(int64_t column) const { return mirror_ == 0 ? 0 : column + (mirror_ < 0); }

  absl::StatusOr<long double> ReadNumber(std::string_view text) const {
    std::string word = absl::AsciiStrToLower(text);
    std::ranges::replace(word, 'd', 'e');  // Fortran's exponents.
    const auto number = word.contains('x') ? std::nullopt : ParseScalar(word, v1::F64);
    if (number && !number->ok()) return Fault(number->status().message());
    if (!number || (*number)->has_complex() || (*number)->has_boolean()) {
      return Fault(Quoted(text) + " isn't a real number", "write it as in -1234.5 or 1e-3");
    }
    return (*number)->has_real()
               ? static_cast<long double>((*number)->real())
               : static_cast<long double>((*number)->integer()) + (*number)->unsigned_integer();
  }

  absl::Status ReadEntry() {
    int64_t row = next_row_ + 1;
    int64_t column = next_column_ + 1;
    const size_t indices = dense_ ? 0 : 2;
    if (words_.size() != indices + parts_ ||
        (!dense_ && !(absl::SimpleAtoi(words_[0], &row) && absl::SimpleAtoi(words_[1], &column)))) {
      const std::string_view value = parts_ == 2 ? "a real and an imaginary part" : "a value";
      return Fault(dense_        ? absl::StrCat("expected ", value, " on each line")
                   : parts_ == 0 ? "expected a row and a column, with spaces between"
                                 : absl::StrCat("expected a row, a column and ", value,
                                                ", with spaces between"));
    }
    if (dense_ && ++next_row_ == rows_) next_row_ = FirstRowOf(++next_column_);
    if (row < 1 || row > rows_ || column < 1 || column > columns_) {
      return Fault(absl::StrCat("(", row, ", ", column, ") is outside the ", rows_, " x ", columns_,
                                " matrix"),
                   "rows and columns count from 1");
    }
    long double value[2] = {1, 0};
    for (size_t part = 0; part < parts_; ++part) {
      WEFT_ASSIGN_OR_RETURN(value[part], ReadNumber(words_[indices + part]));
    }
    const auto [real, imaginary] = value;
    Add(row - 1, column - 1, real, imaginary);
    if (mirror_ < 0 && row == column && (real != 0 || imaginary != 0)) {
      return Fault("a skew-symmetric matrix has only zeros on its diagonal");
    }
    if (conjugate_ && row == column && imaginary != 0) {
      return Fault("a hermitian matrix has only real numbers on its diagonal");
    }
    if (mirror_ == 0 || row == column) return absl::OkStatus();
    (row > column ? has_lower_ : has_upper_) = true;
    if (has_lower_ && has_upper_) {
      return Fault("a symmetric file has entries on both sides of the diagonal",
                   "keep one triangle, or say general in the first line");
    }
    Add(column - 1, row - 1, mirror_ * real, conjugate_ ? -imaginary : mirror_ * imaginary);
    return absl::OkStatus();
  }

  void Add(int32_t row, int32_t column, long double value, double imaginary) {
    entries_.push_back({row, column, line_, value, parts_ == 2 ? imaginary : 0});
  }

  absl::Status Append(const Entry& entry, v1::DType dtype, std::string& bytes) {
    line_ = entry.line;
    v1::Scalar value;
    value.set_real(static_cast<double>(entry.value));
    if (entry.imaginary != 0) {
      value.mutable_complex()->set_real(static_cast<double>(entry.value));
      value.mutable_complex()->set_imaginary(entry.imaginary);
    } else if (IsInteger(dtype) && entry.value == std::trunc(entry.value)) {
      if (entry.value >= 0 && entry.value < 0x1p64L) value.set_unsigned_integer(entry.value);
      if (entry.value < 0 && entry.value >= -0x1p63L) value.set_integer(entry.value);
    }
    const absl::Status status = AppendElement(value, dtype, bytes);
    return status.ok() ? status : Fault(status.message());
  }

  absl::StatusOr<CsrMatrix> Compress(v1::DType dtype) {
    std::ranges::sort(entries_, {},
                      [](const Entry& e) { return std::tuple(e.row, e.column, e.line); });
    std::vector<int32_t> row_start(rows_ + 1);
    std::vector<int32_t> columns;
    std::string values;
    for (auto next = entries_.begin(); next != entries_.end();) {
      Entry sum = *next++;
      for (; next != entries_.end() && next->row == sum.row && next->column == sum.column; ++next) {
        sum.value += next->value;
        sum.imaginary += next->imaginary;
      }
      WEFT_RETURN_IF_ERROR(Append(sum, dtype, values));
      if (columns.size() > kMaxIndex) return Fault("the matrix is too large for i32 indices");
      columns.push_back(sum.column);
      ++row_start[sum.row + 1];
    }
    std::partial_sum(row_start.begin(), row_start.end(), row_start.begin());
    const int64_t count = columns.size();
    return CsrMatrix{.rows = rows_,
                     .columns = columns_,
                     .row_start = {MakeLayout(v1::I32, {rows_ + 1}), BytesOf(row_start)},
                     .column = {MakeLayout(v1::I32, {count}), BytesOf(columns)},
                     .value = {MakeLayout(dtype, {count}), std::move(values)}};
  }

  std::string_view rest_;
  std::string_view file_;
  uint32_t line_ = 0;
  uint32_t size_line_ = 0;
  std::vector<std::string_view> words_;
  bool dense_ = false;
  size_t parts_ = 1;  // The numbers in a value.
  bool conjugate_ = false;
  int mirror_ = 0;  // The factor of an entry's twin across the diagonal; 0 if it has none.
  bool has_lower_ = false;
  bool has_upper_ = false;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t count_ = 0;
  int64_t next_row_ = 0;  // In a dense file.
  int64_t next_column_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace

absl::StatusOr<CsrMatrix> ParseMatrixMarket(std::string_view text, std::string_view file,
                                            v1::DType dtype) {
  return Reader(text, file).ReadSparse(dtype);
}

absl::StatusOr<Array> ReadDenseMatrixMarket(const File& file, v1::DType dtype) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(file, MaxDataFileBytes()));
  return Reader(text, file.name).ReadDense(dtype);
}

bool IsMatrixMarket(std::string_view file_name) {
  return absl::EndsWithIgnoreCase(file_name, ".mtx");
}

}  // namespace weft::client
