// Reads and writes NumPy's .npy files.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/formats/file.h"
#include "client/transport/array.h"

namespace weft::client {

// Reads a file of any version, element order and byte order. Records and raw bytes come as a STRUCT
// with no name.
absl::StatusOr<Array> ReadNpy(const File& file);
// The same for `size` bytes of any source. `read` fills its buffer, or returns how much it could.
absl::StatusOr<Array> ReadNpy(const std::string& name, uint64_t size,
                              absl::FunctionRef<size_t(char*, size_t)> read);

// Gives an array that was read the element type of `wanted`. Only the types that .npy lacks are
// converted: bf16 from f32, and a struct from records of its size. Returns false if the types
// differ in any other way.
bool TakeType(const v1::Layout& wanted, Array& array);

// bf16 is written as f32, which is exact, and a struct as raw bytes ("|V16").
absl::Status WriteNpy(const File& file, const v1::Layout& layout, std::string_view bytes);
inline absl::Status WriteNpy(const File& file, const Array& array) {
  return WriteNpy(file, array.layout, array.bytes);
}

}  // namespace weft::client
