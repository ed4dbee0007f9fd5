// A step's arguments. Those of a usual task lie within the step, so that it takes no allocation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"

namespace weft {

// A spot in argument bytes that the worker fills in. It has no padding, so lists of them go to the
// worker as they are.
struct Patch {
  enum class Kind : uint16_t {
    kReadAddress,   // The address of buffer `index`,
    kWriteAddress,  // which the step may change.
    kParameter,     // The first `bytes` of parameter `index`.
    kLoopIndex,     // As Relocation::Kind has them, for counter `index`.
    kLoopValue,
  };

  uint32_t at = 0;
  Kind kind = Kind::kReadAddress;
  uint16_t bytes = 8;
  uint32_t index = 0;
};

class ArgumentBytes : public absl::InlinedVector<char, 72> {
 public:
  ArgumentBytes() = default;
  ArgumentBytes(std::string_view bytes) { *this += bytes; }
  ArgumentBytes(const std::string& bytes) { *this += bytes; }

  operator std::string_view() const { return {data(), size()}; }

  // `bytes` lie elsewhere.
  void operator+=(std::string_view bytes) {
    const size_t at = size();
    resize(at + bytes.size());
    bytes.copy(data() + at, bytes.size());
  }
};

struct Arguments {
  ArgumentBytes bytes;
  absl::InlinedVector<Patch, 6> patches;
};

}  // namespace weft
