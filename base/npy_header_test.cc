#include "base/npy_header.h"

#include <gtest/gtest.h>

#include <vector>

namespace weft {
namespace {

// Returns a header of `bytes` bytes that holds `text`.
std::string Padded(std::string text, size_t bytes) {
  text.resize(bytes - 11, ' ');
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(bytes - 10) + '\0' + text + '\n';
}

TEST(NpyHeader, KeepsTheSpellingOfStoredFiles) {
  EXPECT_EQ(NpyHeader({'f', 4}, std::vector<int64_t>{2, 3}, NpySpelling::kCompact),
            Padded("{'descr': '<f4', 'fortran_order': False, 'shape': (2,3,)}", 128));
  EXPECT_EQ(NpyHeader({'V', 2}, {}, NpySpelling::kCompact),
            Padded("{'descr': '|V2', 'fortran_order': False, 'shape': ()}", 64));
}

TEST(NpyHeader, SpellsShapesAsNumPyDoes) {
  EXPECT_EQ(NpyHeader({'b', 1}, std::vector<int64_t>{5}, NpySpelling::kNumPy),
            Padded("{'descr': '|b1', 'fortran_order': False, 'shape': (5,), }", 128));
  EXPECT_EQ(NpyHeader({'c', 16}, std::vector<int64_t>{2, 3}, NpySpelling::kNumPy),
            Padded("{'descr': '<c16', 'fortran_order': False, 'shape': (2, 3), }", 128));
}

}  // namespace
}  // namespace weft
