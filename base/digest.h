#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft {

// 32 hexadecimal digits of a cryptographic hash, which tells where each part ends.
std::string Digest(std::span<const std::string_view> parts);

template <typename... Parts>
std::string DigestOf(const Parts&... parts) {
  const std::string_view views[] = {parts...};
  return Digest(views);
}

}  // namespace weft
