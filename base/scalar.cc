#include "base/scalar.h"

#include <cmath>
#include <iterator>

namespace weft {
namespace {

template <typename T>
bool Append(T value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  return true;
}

template <typename T>
bool AppendInteger(ExactReal real, ExactReal imaginary, std::string& bytes) {
  return imaginary == 0 && real == std::trunc(real) && real >= std::numeric_limits<T>::min() &&
         real <= std::numeric_limits<T>::max() && Append(static_cast<T>(real), bytes);
}

template <typename T>
bool AppendReal(ExactReal real, ExactReal imaginary, std::string& bytes) {
  const T rounded = static_cast<T>(real);
  return imaginary == 0 && std::isfinite(real) == std::isfinite(static_cast<double>(rounded)) &&
         Append(rounded, bytes);
}

template <typename T>
bool AppendComplex(ExactReal real, ExactReal imaginary, std::string& bytes) {
  return AppendReal<T>(real, 0, bytes) && AppendReal<T>(imaginary, 0, bytes);
}

struct ScalarType {
  ElementFormat format;
  bool (*append)(ExactReal real, ExactReal imaginary, std::string& bytes);
};

// These are in the order of the API's DType, which starts at 1.
constexpr ScalarType kTypes[] = {
    {{'b', 1}, AppendInteger<bool>},     {{'i', 1}, AppendInteger<int8_t>},
    {{'i', 2}, AppendInteger<int16_t>},  {{'i', 4}, AppendInteger<int32_t>},
    {{'i', 8}, AppendInteger<int64_t>},  {{'u', 1}, AppendInteger<uint8_t>},
    {{'u', 2}, AppendInteger<uint16_t>}, {{'u', 4}, AppendInteger<uint32_t>},
    {{'u', 8}, AppendInteger<uint64_t>}, {{'f', 2}, AppendReal<_Float16>},
    {{'V', 2}, AppendReal<__bf16>},      {{'f', 4}, AppendReal<float>},
    {{'f', 8}, AppendReal<double>},      {{'c', 8}, AppendComplex<float>},
    {{'c', 16}, AppendComplex<double>},
};

bool IsScalarType(int dtype) { return dtype >= 1 && dtype <= std::ssize(kTypes); }

}  // namespace

ElementFormat FormatOfDType(int dtype, uint32_t struct_bytes) {
  return IsScalarType(dtype) ? kTypes[dtype - 1].format : ElementFormat{'V', struct_bytes};
}

bool AppendScalar(ExactReal real, ExactReal imaginary, int dtype, std::string& bytes) {
  return IsScalarType(dtype) && kTypes[dtype - 1].append(real, imaginary, bytes);
}

}  // namespace weft
