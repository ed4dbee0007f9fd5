#include "tests/random/calls.h"

#include <algorithm>
#include <complex>
#include <map>
#include <numeric>
#include <utility>

namespace weft::test {
namespace {

using enum Type;
using Complex = std::complex<double>;

Complex ToComplex(uint64_t bits) { return Complex(ToInteger(bits), ToInteger(bits >> 32)); }
uint64_t FromComplex(Complex value) {
  return FromInteger(value.real()) | FromInteger(value.imag()) << 32;
}

// Sets each element of `y` from its index and the scalar `x`.
Routine Maker(const char* text, Type type, int rank,
              uint64_t (*value)(int64_t i, int64_t j, int64_t x)) {
  return {.text = text,
          .slots = {{"y", type, rank, v1::Operand::WRITE}, {"x", kWord, 0}},
          .rank = rank,
          .meaning = [value](Work& work) {
            work.range.ForEach([&](const Index& at) {
              work.arrays[0].At(at) = value(at.front(), at.back(), work.arrays[1].Flat(0));
            });
          }};
}

int64_t Entry(Dense& matrix, int64_t row, int64_t column, bool transposed) {
  return ToInteger(matrix.At(transposed ? Index{column, row} : Index{row, column}));
}

// A vector counts as a matrix of one column.
void Multiply(Work& work) {
  Dense& c = work.arrays[2];
  const bool transpose_a = work.numbers[kTransposeA] != 0;
  const bool transpose_b = work.numbers[kTransposeB] != 0;
  Box::Whole(c.shape).ForEach([&](const Index& at) {
    const int64_t i = at.front();
    const int64_t j = at.back();
    int64_t sum = 0;
    for (int64_t k = 0; k < work.arrays[0].shape[transpose_a ? 0 : 1]; ++k) {
      sum += ToInteger(work.arrays[0].At(transpose_a ? Index{k, i} : Index{i, k})) *
             ToInteger(work.arrays[1].At(transpose_b ? Index{j, k} : Index{k, j}));
    }
    c.At(at) = FromInteger(work.numbers[kAlpha] * sum + work.numbers[kBeta] * ToInteger(c.At(at)));
  });
}

void Sort(Work& work) {
  std::vector<size_t> order(work.arrays[0].size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t at) { return work.arrays[0].elements[at]; });
  for (Dense& array : work.arrays) {
    const std::vector<uint64_t> unsorted = array.elements;
    for (size_t at = 0; at < order.size(); ++at) array.elements[at] = unsorted[order[at]];
  }
}

void Scan(Work& work) {
  std::partial_sum(work.arrays[0].elements.begin(), work.arrays[0].elements.end(),
                   work.arrays[1].elements.begin(), work.op->combine);
}

void Syrk(Work& work) {
  Work product = work;
  product.arrays = {work.arrays[0], work.arrays[0], work.arrays[1]};
  product.numbers[kTransposeB] = work.numbers[kTransposeA] == 0;
  Multiply(product);
  Box::Whole(work.arrays[1].shape).ForEach([&](const Index& at) {
    if (work.numbers[kUpper] != 0 ? at[0] <= at[1] : at[0] >= at[1])
      work.arrays[1].At(at) = product.arrays[2].At(at);
  });
}

// x a = b is the transpose of a' x' = b'.
void Trsm(Work& work) {
  Dense& b = work.arrays[1];
  const bool right = work.numbers[kRight] != 0;
  const bool transposed = (work.numbers[kTransposeA] != 0) != right;
  const bool backwards = (work.numbers[kUpper] != 0) != transposed;
  const int64_t n = work.arrays[0].shape[0];
  for (int64_t column = 0; column < b.shape[right ? 0 : 1]; ++column) {
    for (int64_t step = 0; step < n; ++step) {
      const int64_t row = backwards ? n - 1 - step : step;
      int64_t x = work.numbers[kAlpha] * Entry(b, row, column, right);
      for (int64_t done = 0; done < step; ++done) {
        const int64_t k = backwards ? n - 1 - done : done;
        x -= Entry(work.arrays[0], row, k, transposed) * Entry(b, k, column, right);
      }
      b.At(right ? Index{column, row} : Index{row, column}) = FromInteger(x);
    }
  }
}

void Potrf(Work& work) {
  Dense& a = work.arrays[0];
  const bool upper = work.numbers[kUpper] != 0;
  for (int64_t row = 0; row < a.shape[0]; ++row) {
    for (int64_t column = 0; column <= row; ++column) {
      int64_t rest = Entry(a, row, column, upper);
      for (int64_t k = 0; k < column; ++k)
        rest -= Entry(a, row, k, upper) * Entry(a, column, k, upper);
      a.At(upper ? Index{column, row} : Index{row, column}) = FromInteger(rest);
    }
  }
}

void Spmv(Work& work) {
  const std::vector<uint64_t>& starts = work.arrays[0].elements;
  Work product = work;
  Dense matrix{{static_cast<int64_t>(starts.size()) - 1, kSparseColumns}};
  matrix.elements.resize(Volume(matrix.shape));
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    for (uint64_t entry = starts[row]; entry < starts[row + 1]; ++entry) {
      matrix.At({row, static_cast<int64_t>(work.arrays[1].Flat(entry))}) =
          work.arrays[2].Flat(entry);
    }
  }
  product.arrays = {matrix, work.arrays[3], work.arrays[4]};
  Multiply(product);
  work.arrays[4] = product.arrays[2];
}

template <bool kInverse>
void Transform(Work& work) {
  const Complex powers[] = {{1, 0}, {0, kInverse ? 1 : -1}, {-1, 0}, {0, kInverse ? -1 : 1}};
  for (int64_t k = 0; k < 4; ++k) {
    Complex sum = 0;
    for (int64_t n = 0; n < 4; ++n) sum += ToComplex(work.arrays[0].Flat(n)) * powers[k * n % 4];
    work.arrays[1].Flat(k) = FromComplex(kInverse ? sum / 4.0 : sum);
  }
}

}  // namespace

void AddCallRoutines(std::vector<Routine>& all) {
  all.push_back(Maker(kUnitTriangle, kFloat, 2, [](int64_t i, int64_t j, int64_t x) {
    return FromInteger(i > j ? x % (2 + i + j) % 3 - 1 : i == j);
  }));
  all.push_back(
      Maker(kRowStarts, kIndex, 1, [](int64_t i, int64_t, int64_t) -> uint64_t { return 2 * i; }));
  all.push_back(Maker(kColumns, kIndex, 1, [](int64_t i, int64_t, int64_t x) -> uint64_t {
    return i % 2 * 3 + x % (3 + i) % 3;
  }));
  all.push_back(Maker(kMakeComplex, kComplex, 1, [](int64_t i, int64_t, int64_t x) {
    return FromComplex(Complex(4 * (x % (3 + i)), 4 * i));
  }));
  all.push_back({.text = kFoldComplex,
                 .slots = {{"y", kWord, 1, v1::Operand::UPDATE}, {"x", kComplex, 1}},
                 .rank = 1,
                 .meaning = [](Work& work) {
                   work.range.ForEach([&](const Index& at) {
                     uint64_t& y = work.arrays[0].At(at);
                     const uint64_t x = work.arrays[1].At(at);
                     y = static_cast<uint32_t>(y * 3 + ToInteger(x) + 9 * ToInteger(x >> 32));
                   });
                 }});
}

void RunCall(const std::string& name, Work& work) {
  static const std::map<std::string, void (*)(Work&)> kMeanings = {{"gemm", Multiply},
                                                                   {"gemv", Multiply},
                                                                   {"syrk", Syrk},
                                                                   {"trsm", Trsm},
                                                                   {"potrf", Potrf},
                                                                   {"spmv", Spmv},
                                                                   {"fft", Transform<false>},
                                                                   {"ifft", Transform<true>},
                                                                   {"sort", Sort},
                                                                   {"scan", Scan}};
  kMeanings.at(name)(work);
}

}  // namespace weft::test
