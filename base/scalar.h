// Converts numbers to array elements, so that clients and the daemon round and refuse alike.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace weft {

// How an element is stored. `kind` is NumPy's letter: 'b' for bool, 'i' and 'u' for integers, 'f'
// for floats, 'c' for complex numbers, and 'V' for the types that NumPy lacks, bf16 and structs.
struct ElementFormat {
  char kind;
  uint32_t bytes;
};

// `dtype` is a type's number in the API. Any number but a scalar type's stands for a struct.
ElementFormat FormatOfDType(int dtype, uint32_t struct_bytes = 0);

// This type holds every 64-bit integer and every double exactly, so a value is rounded only once.
using ExactReal = long double;
static_assert(std::numeric_limits<ExactReal>::digits >= 64);

// Appends the number to `bytes` as one element of `dtype`, rounding floats to the nearest. Returns
// false if the number doesn't fit, would round to an infinity, or `dtype` is no scalar type.
bool AppendScalar(ExactReal real, ExactReal imaginary, int dtype, std::string& bytes);

}  // namespace weft
