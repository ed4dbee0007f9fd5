#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "weft/v1/data.pb.h"

namespace weft::client {

inline constexpr int kMaxRank = 8;

// A whole value on the client: row-major and little-endian, however it is tiled.
struct Array {
  v1::Layout layout;
  std::string bytes;

  template <typename T>
  std::vector<T> As() const {
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
    return values;
  }
};

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

v1::Layout MakeLayout(v1::DType dtype, const std::vector<int64_t>& shape = {});
uint32_t ElementBytes(const v1::Layout& layout);
// Returns nullopt if an extent is negative or the size passes 2^63.
std::optional<uint64_t> TotalBytes(const v1::Layout& layout);

std::string DTypeName(v1::DType dtype);            // "f32"
std::string LayoutName(const v1::Layout& layout);  // "f32[64, 64]"

v1::DataHandle ById(uint64_t id);
v1::DataHandle ByName(std::string name);

}  // namespace weft::client
