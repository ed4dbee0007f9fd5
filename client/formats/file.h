#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/text.h"

namespace weft::client {

// Names a user's file, in the way that errors should show it.
struct File {
  std::string name;                 // What errors call it.
  std::filesystem::path directory;  // Where `name` starts, if it is relative.

  std::filesystem::path path() const { return directory / name; }
  File Beside(std::string_view relative) const;
};

// "FILE:LINE: problem", with the advice on a line of its own. Line 0 is the whole file.
absl::Status FileError(std::string_view file, uint32_t line, std::string_view problem,
                       std::string_view advice = "");

// The size of this machine's memory, which no file of data may pass.
uint64_t MaxDataFileBytes();

absl::StatusOr<std::ifstream> OpenFile(const File& file);
absl::StatusOr<std::string> ReadBytes(const File& file, uint64_t limit);

// Reads a file of numbers, whose comments and headings may be in any encoding that extends ASCII.
// It may be gzipped. The result has no byte order mark.
absl::StatusOr<std::string> ReadDataText(const File& file);
// Returns "\r" for text that has no "\n", and else "\n".
inline char LineEndOf(std::string_view text) { return text.contains('\n') ? '\n' : '\r'; }

// Both functions return UTF-8, without a byte order mark, and with "\n" at the ends of lines.
absl::StatusOr<std::string> CleanText(std::string_view bytes, std::string_view file);
absl::StatusOr<std::string> ReadText(const File& file, uint64_t limit);
// Reads C++ source in any encoding that extends ASCII. A byte that isn't UTF-8 becomes an octal
// escape, which a comment ignores, and which in a literal is the same byte.
absl::StatusOr<std::string> ReadSource(const File& file, uint64_t limit);

}  // namespace weft::client
