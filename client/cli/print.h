// Formats figures and tables for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::client {

std::string ReadableBytes(uint64_t bytes);            // "1.5 GiB"
std::string ReadableSeconds(double seconds);          // "12 ms", "3.5 s", "2h05m"
std::string ReadableTime(double seconds_since_1970);  // In the local zone.
std::string Bar(double fraction);                     // "[#####...............]"

// Replaces control characters with spaces, so that one tenant's text can't steer another's
// terminal.
std::string OneLine(std::string_view text);

using Table = std::vector<std::vector<std::string>>;
std::string Aligned(const Table& rows);

}  // namespace weft::client
