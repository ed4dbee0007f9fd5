// What library calls mean, on numbers so small that every result is exact.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/random/vocabulary.h"

namespace weft::test {

inline uint64_t FromInteger(int64_t value) {
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}
inline int64_t ToInteger(uint64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

// The order of a call's Work::numbers.
enum CallNumber : uint8_t { kAlpha, kBeta, kTransposeA, kTransposeB, kUpper, kRight };

// Bodies that make the operands that calls need, and that fold a result back into words.
inline constexpr char kUnitTriangle[] = "y(i, j) = i > j ? int(x % (2 + i + j) % 3) - 1 : i == j;";
inline constexpr char kRowStarts[] = "y(i) = 2 * i;";
inline constexpr char kColumns[] = "y(i) = i % 2 * 3 + x % (3 + i) % 3;";
inline constexpr int64_t kSparseColumns = 6;
inline constexpr char kMakeComplex[] = "y(i) = {4.0f * (x % (3 + i)), 4.0f * i};";
inline constexpr char kFoldComplex[] =
    "y(i) = y(i) * 3 + int(x(i % 4).real()) + 9 * int(x(i % 4).imag());";
void AddCallRoutines(std::vector<Routine>& all);

// trsm's and potrf's diagonals are ones, and a transform has the length 4.
void RunCall(const std::string& name, Work& work);

}  // namespace weft::test
