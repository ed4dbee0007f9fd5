// Splits PTX into tokens, one at a time. A token is a word with all its dots, a number, a string,
// or one other character.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft::ptx {

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { Take(); }

  // Empty at the end of the text.
  std::string_view next() const { return next_; }
  size_t position() const { return next_.data() - text_.data(); }
  // Where the token that was taken last ends.
  size_t taken_end() const { return taken_end_; }
  bool next_starts_line() const { return starts_line_; }
  // The text from `begin` to the end of the token that was taken last.
  std::string_view Since(size_t begin) const {
    return text_.substr(begin, taken_end_ > begin ? taken_end_ - begin : 0);
  }

  std::string_view Take();
  // Takes the next token if it is this one.
  bool Take(std::string_view token);

 private:
  size_t SkipSpace(size_t at);
  size_t EndOfToken(size_t begin) const;

  std::string_view text_;
  std::string_view next_ = text_.substr(0, 0);
  size_t taken_end_ = 0;
  bool starts_line_ = false;
};

// Whether a token is an opcode, or names a register, a label, a variable or a function.
bool IsIdentifier(std::string_view token);

// Reads an integer without a sign, in any of PTX's bases.
std::optional<uint64_t> IntegerIn(std::string_view token);

}  // namespace weft::ptx
