#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft {

// Returns a cryptographic hash of the parts as 32 hexadecimal digits. The boundaries between parts
// count, so ("ab", "c") and ("a", "bc") differ.
std::string Digest(std::span<const std::string_view> parts);

template <typename... Parts>
std::string DigestOf(const Parts&... parts) {
  const std::string_view views[] = {parts...};
  return Digest(views);
}

}  // namespace weft
