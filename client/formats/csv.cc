#include "client/formats/csv.h"

#include <algorithm>
#include <boost/tokenizer.hpp>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "client/formats/file.h"
#include "client/formats/numbers.h"

namespace weft::client {
namespace {

using Cells = std::vector<std::string>;

class Table {
 public:
  Table(std::string_view text, std::string_view file)
      : text_(text), file_(file), line_end_(LineEndOf(text)) {
    // The last row has no heading's words in it.
    const std::string_view trimmed = absl::StripTrailingAsciiWhitespace(text);
    const std::string_view last = trimmed.substr(trimmed.rfind(line_end_) + 1);
    separator_ = last.contains(';')                             ? ';'
                 : last.contains('\t') && !last.contains(",\t") ? '\t'
                                                                : ',';
    // Excel reads and writes such a line.
    if (absl::StartsWithIgnoreCase(text, "sep=") && text.size() > 4) {
      separator_ = text[4];
      text_.remove_prefix(std::min(text.size(), text.find(line_end_)));
    }
  }

  absl::StatusOr<Array> Read(v1::DType dtype) {
    WEFT_RETURN_IF_ERROR(ForEachRow([this](Cells& cells) { return Survey(cells); }));
    if (rows_ == 0) return FileError(file_, 0, "it has no numbers");
    if (comma_line_ != 0 && (has_point_ || (separator_ != ';' && !has_decimal_comma_))) {
      return FileError(file_, comma_line_,
                       "a comma in a number may be a decimal comma or a thousands separator",
                       "save the numbers with a decimal point and no thousands separators");
    }
    Array array = {MakeLayout(dtype == v1::DTYPE_UNSPECIFIED ? exact_.dtype() : dtype,
                              {rows_, static_cast<int64_t>(columns_)})};
    const auto append = [&](Cells& cells) -> absl::Status {
      for (size_t column = 0; line_ > heading_line_ && column < cells.size(); ++column) {
        const absl::Status status =
            AppendNumber(*NumberIn(cells[column]), array.layout.dtype(), array.bytes);
        if (!status.ok()) return Fault(column, status.message());
      }
      return absl::OkStatus();
    };
    WEFT_RETURN_IF_ERROR(ForEachRow(append));
    return array;
  }

 private:
  absl::Status Fault(size_t column, std::string_view problem, std::string_view advice = "") const {
    return FileError(file_, line_, absl::StrCat("column ", column + 1, ": ", problem), advice);
  }

  // Skips blank rows, and drops the empty cells at the end of the others.
  absl::Status ForEachRow(absl::FunctionRef<absl::Status(Cells&)> visit) {
    const boost::escaped_list_separator<char> split("", std::string(1, separator_), "\"");
    Cells cells;
    line_ = 0;
    for (std::string_view rest = text_; !rest.empty();) {
      // A quoted cell may have several lines.
      size_t length = 0;
      for (bool is_quoted = false; length < rest.size() && (is_quoted || rest[length] != line_end_);
           ++length) {
        is_quoted ^= rest[length] == '"';
        line_ += rest[length] == line_end_;
      }
      ++line_;
      cells.clear();
      for (const std::string& cell :
           boost::tokenizer<boost::escaped_list_separator<char>, const char*>(
               rest.data(), rest.data() + length, split))
        cells.emplace_back(absl::StripAsciiWhitespace(cell));
      rest.remove_prefix(std::min(length + 1, rest.size()));
      while (!cells.empty() && cells.back().empty()) cells.pop_back();
      if (!cells.empty()) WEFT_RETURN_IF_ERROR(visit(cells));
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<Number> NumberIn(std::string cell) {
    if (absl::EqualsIgnoreCase(cell, "true") || absl::EqualsIgnoreCase(cell, "false"))
      return Number{.real = cell.size() == 4 ? 1.0 : 0.0, .is_integer = true};
    if (std::ranges::count(cell, ',') == 1 && !cell.contains('.')) cell[cell.find(',')] = '.';
    return ParseReal(absl::StrReplaceAll(cell, {{"\u2212", "-"}}));
  }

  absl::Status Survey(const Cells& cells) {
    if (rows_ == 0 &&
        std::ranges::none_of(cells, [](const std::string& cell) { return NumberIn(cell).ok(); })) {
      heading_line_ = line_;
      heading_cells_ = std::max(heading_cells_, cells.size());
      return absl::OkStatus();
    }
    if (rows_++ == 0) columns_ = std::max(cells.size(), heading_cells_);
    if (cells.size() != columns_ || (heading_cells_ != 0 && cells.size() > heading_cells_)) {
      return FileError(file_, line_,
                       absl::StrCat("this row has ", cells.size(), " values, and the first has ",
                                    heading_cells_ != 0 ? heading_cells_ : columns_),
                       "give every cell a number, with a decimal point");
    }
    for (size_t column = 0; column < cells.size(); ++column) {
      const std::string& cell = cells[column];
      if (cell.empty()) return Fault(column, "the cell is empty", "give it a number, or nan");
      const absl::StatusOr<Number> number = NumberIn(cell);
      if (!number.ok()) return Fault(column, number.status().message());
      exact_.Note(*number);
      has_point_ |= cell.contains('.');
      if (const size_t comma = cell.find(','); comma != std::string::npos) {
        if (comma_line_ == 0) comma_line_ = line_;
        has_decimal_comma_ |= cell.size() - comma != 4;
      }
    }
    return absl::OkStatus();
  }

  std::string_view text_;
  const std::string_view file_;
  const char line_end_;
  char separator_ = ',';
  uint32_t line_ = 0;
  uint32_t heading_line_ = 0;  // The last of them.
  size_t heading_cells_ = 0;
  uint32_t comma_line_ = 0;  // The first that has a comma in a number.
  bool has_point_ = false;
  bool has_decimal_comma_ = false;  // Some comma can't be a thousands separator.
  int64_t rows_ = 0;
  size_t columns_ = 0;
  ExactType exact_;
};

}  // namespace

absl::StatusOr<Array> ParseCsv(std::string_view text, std::string_view file, v1::DType dtype) {
  return Table(text, file).Read(dtype);
}

}  // namespace weft::client
