// Prepares a user's text for error messages and for JSON.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft {

// Returns the text in double quotes, escaped to one line, and cut after 80 bytes.
std::string Quoted(std::string_view text);

// Counts insertions, deletions, substitutions and swaps of neighbours, ignoring letter case.
size_t EditDistance(std::string_view a, std::string_view b);

// Returns `did you mean "x"?` if one of `known` is close to `word`, and else `otherwise`.
std::string Suggest(std::string_view word, std::span<const std::string_view> known,
                    std::string_view otherwise);

// Both functions replace bytes that aren't UTF-8 with U+FFFD. A file's name may have such bytes,
// but a Protobuf or JSON string may not.
std::string ValidUtf8(std::string_view text);
std::string JsonString(std::string_view text);

}  // namespace weft
