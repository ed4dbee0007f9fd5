// Values and messages as text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/cpp/array.h"

namespace weft::client {

std::string JsonString(std::string_view text);
std::string JsonValue(const Array& array);  // All of it, as nested lists.

// "name = value" for a person: a large array shows only its edges.
std::string Readable(std::string_view name, const Array& array);
std::string ReadableBytes(uint64_t bytes);  // "1.5 GiB"

}  // namespace weft::client
