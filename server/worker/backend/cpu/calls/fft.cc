// Fourier transforms, by Eigen. Both types are computed in double precision.

#include <tbb/parallel_for.h>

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

// One axis of a dense array, as lines of `length` elements that are `stride` apart.
struct Lines {
  Lines(const Extents& shape, size_t axis)
      : length(shape[axis]), stride(ElementCount({shape.begin() + axis + 1, shape.end()})) {}

  int64_t First(int64_t line) const { return line / stride * stride * length + line % stride; }

  int64_t length;
  int64_t stride;
};

// One side of a real transform has only half of each line. `x` may be `y`.
template <typename From, typename To>
void TransformAxis(const From* x, const Extents& x_shape, To* y, const Extents& y_shape,
                   size_t axis, bool is_inverse) {
  const Lines in(x_shape, axis);
  const Lines out(y_shape, axis);
  const int64_t n = kIsComplex<To> ? in.length : out.length;
  constexpr int64_t kElementsOfATask = 1 << 15;
  const tbb::blocked_range<int64_t> all(0, ElementCount(y_shape) / out.length,
                                        kElementsOfATask / n + 1);
  tbb::parallel_for(all, [&](const tbb::blocked_range<int64_t>& lines) {
    Transform transform(n);
    Signal signal;
    for (int64_t line = lines.begin(); line < lines.end(); ++line) {
      signal.resize(n);
      for (int64_t i = 0; i < in.length; ++i) signal[i] = x[in.First(line) + i * in.stride];
      for (int64_t i = in.length; i < n; ++i) signal[i] = std::conj(signal[n - i]);
      transform.Apply(signal);
      // The inverse transform is the forward one at negated frequencies.
      for (int64_t i = 0; i < out.length; ++i)
        y[out.First(line) + i * out.stride] = FactorAs<To>(
            is_inverse ? signal[i == 0 ? 0 : n - i] / static_cast<double>(n) : signal[i]);
    }
  });
}

template <typename Real>
void Run(const Call& call) {
  using Complex = std::complex<Real>;
  const std::string& name = call.spec.name;
  const Extents& x_shape = call.array(0).shape;
  const Extents& y_shape = call.array(1).shape;
  const size_t last = x_shape.size() - 1;
  const bool is_real = name == "rfft" || name == "irfft";
  const Complex* from = call.operand<Complex>(0);
  auto* to = call.operand<Complex>(1);
  std::vector<Complex> spectrum(name == "irfft" ? ElementCount(x_shape) : 0);
  if (name == "irfft") to = spectrum.data();
  if (name == "rfft") {
    TransformAxis(call.operand<Real>(0), x_shape, to, y_shape, last, /*is_inverse=*/false);
    from = to;
  }
  const Extents& shape = name == "rfft" ? y_shape : x_shape;
  for (size_t axis = 0; axis < (is_real ? last : last + 1); ++axis) {
    if ((call.spec.axes >> axis & 1) != 0)
      TransformAxis(std::exchange(from, to), shape, to, shape, axis, name[0] == 'i');
  }
  if (name == "irfft")
    TransformAxis(from, x_shape, call.operand<Real>(1), y_shape, last, /*is_inverse=*/true);
}

absl::Status RunFft(const Call& call) {
  call.spec.dtype == DType::kC64 ? Run<float>(call) : Run<double>(call);
  return absl::OkStatus();
}

const Routine kRoutines[] = {
    {"fft", RunFft}, {"ifft", RunFft}, {"rfft", RunFft}, {"irfft", RunFft}};

}  // namespace
}  // namespace weft::cpu
