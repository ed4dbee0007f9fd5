// A user's text, for messages and for JSON.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft::client {

// In quotes, on one line, and short.
std::string Quoted(std::string_view text);

// `did you mean "x"?` if one of `known` is near `word`, else `otherwise`.
std::string Suggest(std::string_view word, std::span<const std::string_view> known,
                    std::string_view otherwise);

// In both, bytes that aren't UTF-8 become U+FFFD. A file's name may have them; a message can't.
std::string ValidUtf8(std::string_view text);
std::string JsonString(std::string_view text);

}  // namespace weft::client
