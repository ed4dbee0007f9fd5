// Writes the header of a NumPy .npy file: version 1.0, row-major and little-endian.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/scalar.h"

namespace weft {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// NumPy reads both spellings. The size of a file in a state directory is checked against that of a
// compact header, so that spelling must never change.
enum class NpySpelling : uint8_t {
  kNumPy,    // 'shape': (2, 3), }
  kCompact,  // 'shape': (2,3,)}
};

// Returns all the bytes that come before the array's elements.
std::string NpyHeader(ElementFormat format, std::span<const int64_t> shape, NpySpelling spelling);

}  // namespace weft
