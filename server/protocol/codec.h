#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// Turns a value into bytes and back, between programs of one build. For each T, one source file
// includes server/protocol/archive.h and says `template struct Codec<T>;`.
template <typename T>
struct Codec {
  static void Append(const T& value, std::string& bytes);
  // The bytes are distrusted.
  static absl::StatusOr<T> Parse(std::string_view bytes);
};

}  // namespace weft
