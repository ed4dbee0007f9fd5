#include "client/formats/matrix_market.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "client/formats/file.h"

namespace weft::client {
namespace {

constexpr size_t kMaxWords = 5;  // No valid line has more.

class Reader {
 public:
  Reader(std::string_view text, std::string_view file)
      : rest_(text), file_(file), line_end_(LineEndOf(text)) {}

  absl::StatusOr<CsrMatrix> ReadSparse(v1::DType dtype) {
    WEFT_RETURN_IF_ERROR(ReadBanner());
    WEFT_RETURN_IF_ERROR(ReadEntries());
    if (const absl::Status status = CheckSparseSize(rows_, columns_, count_); !status.ok())
      return FileError(file_, size_line_, status.message());
    if (dense_) {
      std::erase_if(entries_, [](const SparseEntry& e) {
        return e.value.real == 0 && e.value.imaginary == 0;
      });
    }
    return Compress(rows_, columns_, std::move(entries_), TypeFor(dtype), file_);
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
    for (const SparseEntry& entry : entries_) {
      std::string bytes;
      if (const absl::Status status = AppendNumber(entry.value, array.layout.dtype(), bytes);
          !status.ok())
        return FileError(file_, entry.line, status.message());
      array.bytes.replace((entry.row * columns_ + entry.column) * size, size, bytes);
    }
    return array;
  }

 private:
  v1::DType TypeFor(v1::DType wanted) const {
    return wanted != v1::DTYPE_UNSPECIFIED ? wanted : parts_ == 2 ? v1::C128 : exact_.dtype();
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
      const std::string_view text = rest_.substr(0, rest_.find(line_end_));
      rest_.remove_prefix(std::min(text.size() + 1, rest_.size()));
      ++line_;
      words_.clear();
      for (const std::string_view word :
           absl::StrSplit(text, absl::ByAnyChar(" \t\r"), absl::SkipEmpty())) {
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
    is_integer_ = banner[3] == "integer" || banner[3] == "unsigned-integer";
    if (parts_ == 1 && banner[3] != "real" && banner[3] != "double" && !is_integer_) {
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
    if (std::max({rows_, columns_, count_}) > kMaxSparseIndex) {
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

  absl::Status ReadEntry() {
    int64_t row = next_row_ + 1;
    int64_t column = next_column_ + 1;
    const size_t indices = dense_ ? 0 : 2;
    // SciPy ignores the values of a pattern file that has them.
    if ((parts_ == 0 ? words_.size() < indices : words_.size() != indices + parts_) ||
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
      const absl::StatusOr<Number> number = ParseReal(words_[indices + part]);
      if (!number.ok()) return Fault(number.status().message());
      value[part] = number->real;
      is_integer_ &= number->is_integer;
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
    entries_.push_back({row, column, line_, {value, parts_ == 2 ? imaginary : 0, is_integer_}});
    exact_.Note(entries_.back().value);
  }

  std::string_view rest_;
  std::string_view file_;
  const char line_end_;
  uint32_t line_ = 0;
  uint32_t size_line_ = 0;
  std::vector<std::string_view> words_;
  bool dense_ = false;
  size_t parts_ = 1;  // The numbers in a value.
  bool is_integer_ = false;
  ExactType exact_;
  bool conjugate_ = false;
  int mirror_ = 0;  // The factor of an entry's twin across the diagonal; 0 if it has none.
  bool has_lower_ = false;
  bool has_upper_ = false;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t count_ = 0;
  int64_t next_row_ = 0;  // In a dense file.
  int64_t next_column_ = 0;
  std::vector<SparseEntry> entries_;
};

}  // namespace

absl::StatusOr<CsrMatrix> ParseMatrixMarket(std::string_view text, std::string_view file,
                                            v1::DType dtype) {
  return Reader(text, file).ReadSparse(dtype);
}

absl::StatusOr<Array> ParseDenseMatrixMarket(std::string_view text, std::string_view file,
                                             v1::DType dtype) {
  return Reader(text, file).ReadDense(dtype);
}

}  // namespace weft::client
