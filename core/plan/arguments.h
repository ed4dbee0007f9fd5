// A step's arguments. Typical ones are stored inline in the step, with no heap allocation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"

namespace weft {

// A position in argument bytes that the worker fills in. The struct has no padding, so lists of
// patches are sent to the worker as raw bytes.
struct Patch {
  enum class Kind : uint16_t {
    // These two add the address of buffer `index` to the word.
    kReadAddress,   // The step only reads the buffer.
    kWriteAddress,  // The step may write it.
    kParameter,     // The first `bytes` of parameter `index`.
    kLoopIndex,     // These two are as in Relocation::Kind, for counter `index`.
    kLoopValue,
    kFailedCheck,  // The address of the execution queue's FailedCheck.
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

  // `bytes` must not point into this object.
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
