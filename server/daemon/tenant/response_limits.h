#pragma once

#include <cstddef>

namespace weft::api {

constexpr size_t kChunkBytes = 1 << 20;
constexpr int kMaxListed = 1000;

// The largest response that clients accept by default.
constexpr size_t kMaxResponseBytes = 4 << 20;
// A response takes no more items once it has this many bytes. No item is much larger than a chunk,
// so the response stays under kMaxResponseBytes.
constexpr size_t kFullResponseBytes = 2 << 20;

}  // namespace weft::api
