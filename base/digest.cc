#include "base/digest.h"

#include <boost/hash2/sha2.hpp>
#include <cstdint>

namespace weft {

std::string Digest(std::span<const std::string_view> parts) {
  boost::hash2::sha2_512_256 hash;
  for (const std::string_view part : parts) {
    const uint64_t size = part.size();
    hash.update(&size, sizeof size);
    hash.update(part.data(), size);
  }
  return to_string(hash.result()).substr(0, 32);
}

}  // namespace weft
