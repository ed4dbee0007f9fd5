#include <complex>
#include <numbers>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/calls/batch.h"

namespace weft::test {
namespace {

// The definition, row by row.
Matrix Transform(const Matrix& x, bool inverse) {
  const int64_t n = x.columns / 2;
  std::vector<std::complex<double>> roots;
  for (int64_t i = 0; i < n; ++i) {
    roots.push_back(
        std::polar(inverse ? 1.0 / n : 1.0, (inverse ? 2 : -2) * std::numbers::pi * i / n));
  }
  Matrix y(x.rows, x.columns);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t f = 0; f < n; ++f) {
      std::complex<double> sum;
      for (int64_t t = 0; t < n; ++t) {
        sum += std::complex(x(row, 2 * t), x(row, 2 * t + 1)) * roots[f * t % n];
      }
      y(row, 2 * f) = sum.real();
      y(row, 2 * f + 1) = sum.imag();
    }
  }
  return y;
}

class Fft : public BatchTest {
 protected:
  void BothWays(const std::vector<int64_t>& shape) {
    int64_t rows = 1;
    for (size_t d = 0; d + 1 < shape.size(); ++d) rows *= shape[d];
    const Matrix signal = Random(rows, 2 * shape.back());
    for (const bool inverse : {false, true}) {
      const Matrix expected = Transform(signal, inverse);
      for (const std::string dtype : {"c64", "c128"}) {
        const std::string x = AddBytes(dtype, shape, Encode(dtype, signal.values));
        const std::string y = Declare("{like: " + x + "}");
        AddCall(inverse ? "ifft" : "fft", absl::StrFormat("x: %s, y: %s", x, y));
        const double scale = inverse ? 1 : 100;
        Expect(y, dtype, expected.values, scale * (dtype == "c64" ? 1e-5 : 1e-12));
        Expect(x, dtype, signal.values);
      }
    }
  }
};
WEFT_ON_EACH_BACKEND(Fft);

TEST_P(Fft, TransformsAnyLength) {
  for (const int64_t n : {1, 2, 31, 37, 360, 1024, 2 * 1009}) BothWays({n});
  RunAndCheck();
}

TEST_P(Fft, TransformsAlongTheLastDimension) {
  BothWays({5, 12});
  BothWays({2, 3, 131});
  BothWays({4, 1});
  RunAndCheck();
}

TEST_P(Fft, EmptyArraysAreLegal) {
  BothWays({0});
  BothWays({0, 8});
  BothWays({3, 0});
  RunAndCheck();
}

}  // namespace
}  // namespace weft::test
