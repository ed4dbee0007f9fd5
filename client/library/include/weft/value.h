// Arrays in the client's own memory, whose type is known only at run time: to and from files and
// text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "weft/types.h"

namespace weft::inline library {

struct Layout {
  DType dtype = DType::kF32;
  Shape shape = {};
  Shape tile = {};
  std::string struct_name = {};  // These two are for kStruct.
  uint32_t struct_bytes = 0;
};

struct Value {
  // Throws unless T is its type.
  template <Element T>
  std::vector<T> As() const {
    detail::CheckType(layout.dtype, layout.struct_bytes, TypeOf<T>());
    return detail::Elements<T>(bytes);
  }

  Layout layout;
  std::string bytes;  // Row-major, however it is tiled.
};

// Reads an .npy, .npz, .safetensors, CSV or dense Matrix Market file. `dtype` is any type for the
// last two; "bf16", to round a file of f32; or the C++ name of the struct that a file's records
// are. `key` says which array of several.
Value ReadValue(const std::filesystem::path& file, std::string_view dtype = "",
                std::string key = "");
// bf16 is written as f32, which is exact, and a struct as raw bytes.
void WriteNpy(const std::filesystem::path& file, const Value& value);

std::string ToText(const Layout& layout);  // "f32[64, 64]"
// "name = value" for a person: a large array shows only its edges.
std::string ToText(std::string_view name, const Value& value);
// Returns the whole value as nested lists. docs/users/cli.md has the form of each type.
std::string ToJson(const Value& value);

}  // namespace weft::inline library
