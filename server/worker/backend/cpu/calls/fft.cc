// Fourier transforms, by Eigen. Both types are computed in double precision.

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdint>
#include <eigen3/unsupported/Eigen/FFT>
#include <numbers>
#include <vector>

#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

using Signal = std::vector<std::complex<double>>;

// Eigen's time grows with the square of a length's largest prime factor.
bool HasOnlySmallFactors(int64_t n) {
  for (int64_t factor = 2; factor < 32; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

// The forward transform of one length. A length with a large factor becomes a convolution with a
// chirp, of a length that is a power of two (Bluestein's algorithm).
class Transform {
 public:
  explicit Transform(int64_t n) {
    if (HasOnlySmallFactors(n)) return;
    Signal filter(std::bit_ceil<uint64_t>(2 * n - 1));
    for (int64_t i = 0, square = 0; i < n; square = (square + 2 * i + 1) % (2 * n), ++i) {
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * square / n));
      filter[i] = filter[(filter.size() - i) % filter.size()] = std::conj(chirp_[i]);
    }
    eigen_.fwd(filter_spectrum_, filter);
  }

  void Apply(Signal& signal) {
    const size_t n = signal.size();
    if (n == 1) return;
    if (chirp_.empty()) {
      eigen_.fwd(spectrum_, signal);
      signal.swap(spectrum_);
      return;
    }
    MultiplyBy(chirp_, signal);
    signal.resize(filter_spectrum_.size());
    eigen_.fwd(spectrum_, signal);
    MultiplyBy(filter_spectrum_, spectrum_);
    eigen_.inv(signal, spectrum_);
    signal.resize(n);
    MultiplyBy(chirp_, signal);
  }

 private:
  static void MultiplyBy(const Signal& factors, Signal& signal) {
    std::ranges::transform(signal, factors, signal.begin(), std::multiplies());
  }

  Eigen::FFT<double> eigen_;
  Signal chirp_;
  Signal filter_spectrum_;
  Signal spectrum_;
};

template <typename Complex>
void TransformRows(const Call& call) {
  const int64_t n = call.spec.n;
  if (n == 0) return;
  Transform transform(n);
  Signal signal;
  for (int64_t row = 0; row < call.spec.m; ++row) {
    const Complex* x = call.operand<Complex>(0) + row * n;
    Complex* y = call.operand<Complex>(1) + row * n;
    signal.assign(x, x + n);
    transform.Apply(signal);
    for (int64_t i = 0; i < n; ++i) {
      // The inverse transform is the forward one at negated frequencies.
      y[i] = Complex(call.spec.routine == Routine::kFft
                         ? signal[i]
                         : signal[i == 0 ? 0 : n - i] / static_cast<double>(n));
    }
  }
}

}  // namespace

void RunFft(const Call& call) {
  call.spec.dtype == DType::kC64 ? TransformRows<std::complex<float>>(call)
                                 : TransformRows<std::complex<double>>(call);
}

}  // namespace weft::cpu
