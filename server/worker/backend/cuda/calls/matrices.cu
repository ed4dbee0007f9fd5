// Matrix kernels that CUDA's math libraries lack.

#include "kernel.cuh"

namespace weft::cuda {

struct F16 {
  __device__ explicit F16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  unsigned short bits;
};

// Converts in software, since the oldest GPUs can't. It rounds to the nearest, and ties to even.
struct Bf16 {
  __device__ explicit Bf16(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16) % 2) >> 16;
  }
  __device__ explicit operator float() const { return __uint_as_float(unsigned{bits} << 16); }

  unsigned short bits;
};

template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  __device__ Complex(Real real = 0, Real imag = 0) : real(real), imag(imag) {}
  __device__ Complex operator+(Complex b) const { return {real + b.real, imag + b.imag}; }
  __device__ Complex operator*(Complex b) const {
    return {real * b.real - imag * b.imag, real * b.imag + imag * b.real};
  }
  __device__ Complex operator/(Real b) const { return {real / b, imag / b}; }
  __device__ bool operator==(Complex b) const { return real == b.real && imag == b.imag; }

  Real real;
  Real imag;
};

template <typename Real>
__device__ Complex<Real> Conjugate(Complex<Real> value) {
  return {value.real, -value.imag};
}
template <typename Real>
__device__ Real Conjugate(Real value) {
  return value;
}

// It is a NaN or infinite if either part is.
template <typename Real>
__device__ double Size(Complex<Real> value) {
  return fabs(value.real / 2.0) + fabs(value.imag / 2.0);
}
__device__ inline double Size(double value) { return fabs(value); }

template <typename Real>
__device__ void SetFactor(const double* parts, Complex<Real>& factor) {
  factor = {Real(parts[0]), Real(parts[1])};
}
template <typename Real>
__device__ void SetFactor(const double* parts, Real& factor) {
  factor = parts[0];
}

__device__ inline long FirstIndex() { return long{blockIdx.x} * kCallThreads + threadIdx.x; }
__device__ inline long IndexStride() { return long{gridDim.x} * kCallThreads; }

__device__ inline bool IsIn(Triangle triangle, long row, long column) {
  return triangle == Triangle::kBoth ||
         (triangle == Triangle::kUpper ? column >= row : column <= row);
}

template <typename T, typename Factor>
__device__ void Finish(const FinishArguments& a) {
  Factor factor;
  SetFactor(a.factor, factor);
  if (a.factor_at != nullptr) factor = *static_cast<const Factor*>(a.factor_at);
  for (long i = FirstIndex(); i < a.matrices * a.rows * a.columns; i += IndexStride()) {
    const long column = i % a.columns;
    const long row = i / a.columns % a.rows;
    if (!IsIn(a.triangle, row, column)) continue;
    T& value = static_cast<T*>(
        a.values)[i / a.columns / a.rows * a.matrix_stride + row * a.row_stride + column];
    const Factor scaled = factor == Factor(0)   ? Factor(0)
                          : factor == Factor(1) ? Factor(value)
                                                : factor * Factor(value);
    value = T(a.bias == nullptr ? scaled : scaled + Factor(static_cast<const T*>(a.bias)[column]));
  }
}

// The element at the negated frequencies, in every axis but the last.
__device__ inline long MirrorOf(const SpectrumArguments& a, long i) {
  long stride = a.shape[a.rank - 1];
  long mirror = i % stride;
  for (int d = a.rank - 2; d >= 0; stride *= a.shape[d--]) {
    const long index = i / stride % a.shape[d];
    mirror += stride * ((a.axes >> d & 1) != 0 && index != 0 ? a.shape[d] - index : index);
  }
  return mirror;
}

template <typename Real>
__device__ void ScaleSpectrum(const SpectrumArguments& a) {
  const auto* from = static_cast<const Complex<Real>*>(a.from);
  const Real factor = a.factor;
  const long width = a.rank == 0 ? 1 : a.shape[a.rank - 1];
  const long advance = IndexStride() % width;
  long column = FirstIndex() % width;
#pragma unroll 4
  for (long i = FirstIndex(); i < a.count; i += IndexStride()) {
    Complex<Real> value = from[i];
    if (a.rank > 0 && (column == 0 || 2 * column == a.length))
      value = (value + Conjugate(from[MirrorOf(a, i)])) / 2;
    static_cast<Complex<Real>*>(a.to)[i] = {value.real * factor, value.imag * factor};
    column += column + advance < width ? advance : advance - width;
  }
}

template <typename T, typename Real>
__device__ void Extract(const ExtractArguments& a) {
  const auto* singular = static_cast<const Real*>(a.singular_values);
  for (long i = FirstIndex(); i < a.rows * a.columns; i += IndexStride()) {
    const long row = i % a.rows;
    const long column = i / a.rows;
    T value = 0;
    if (row < a.rows_given && IsIn(a.triangle, row, column))
      value = static_cast<const T*>(a.from)[row * a.row_stride + column * a.column_stride];
    if (singular != nullptr)
      value = singular[row] > a.cutoff * singular[0] ? value / singular[row] : T(0);
    static_cast<T*>(a.to)[i] = a.conjugates ? Conjugate(value) : value;
  }
}

template <typename T>
__device__ void FindNonFinite(const InspectArguments& a) {
  for (long i = FirstIndex(); i < a.rows * a.columns; i += IndexStride()) {
    if (!isfinite(Size(static_cast<const T*>(a.matrix)[i])) &&
        IsIn(a.triangle, i % a.rows, i / a.rows))
      *a.found = 1;
  }
}

// One block runs it. A pivot that is no number counts as small.
template <typename T>
__device__ void FindSmallPivot(const InspectArguments& a) {
  __shared__ unsigned long long largest;
  const auto pivot = [&](long i) { return Size(static_cast<const T*>(a.matrix)[i * a.rows + i]); };
  if (threadIdx.x == 0) largest = 0;
  __syncthreads();
  for (long i = threadIdx.x; i < a.columns; i += kCallThreads)
    atomicMax(&largest, __double_as_longlong(pivot(i)));
  __syncthreads();
  for (long i = threadIdx.x; i < a.columns; i += kCallThreads) {
    if (!(pivot(i) > a.cutoff * __longlong_as_double(largest))) *a.found = 1;
  }
}

__device__ inline void ListAddresses(const AddressArguments& a) {
  for (long i = FirstIndex(); i < 2 * a.count; i += IndexStride())
    a.addresses[i] = a.firsts[i / a.count] + i % a.count * a.bytes[i / a.count];
}

template <typename T>
__device__ void CheckDiagonal(const DiagonalArguments& a) {
  __shared__ int first;
  if (threadIdx.x == 0) first = a.order;
  __syncthreads();
  for (long i = threadIdx.x; i < a.order; i += kCallThreads) {
    if (!(static_cast<const T*>(a.matrix)[i * a.order + i] > 0)) atomicMin(&first, int(i));
  }
  __syncthreads();
  if (threadIdx.x == 0 && first < a.order && *a.failure == 0) *a.failure = first + 1;
}

// The block of each tile on or below the diagonal swaps it with its mirror image.
template <typename T>
__device__ void Transpose(const TransposeArguments& a) {
  __shared__ T lower[kTransposeTile][kTransposeTile + 1];
  __shared__ T upper[kTransposeTile][kTransposeTile + 1];
  const long n = a.order;
  const long tiles = (n + kTransposeTile - 1) / kTransposeTile;
  const long top = blockIdx.x / tiles * kTransposeTile;
  const long left = blockIdx.x % tiles * kTransposeTile;
  if (left > top) return;
  T* matrix = static_cast<T*>(a.matrix);
  const int j = threadIdx.x % kTransposeTile;
  constexpr int kStep = kCallThreads / kTransposeTile;
  for (int i = threadIdx.x / kTransposeTile; i < kTransposeTile; i += kStep) {
    if (top + i < n && left + j < n) lower[i][j] = matrix[(top + i) * n + left + j];
    if (left + i < n && top + j < n) upper[i][j] = matrix[(left + i) * n + top + j];
  }
  __syncthreads();
  for (int i = threadIdx.x / kTransposeTile; i < kTransposeTile; i += kStep) {
    if (top + i < n && left + j < n) matrix[(top + i) * n + left + j] = upper[j][i];
    if (left + i < n && top + j < n) matrix[(left + i) * n + top + j] = lower[j][i];
  }
}

template <typename Index>
__device__ void CheckCsr(const CsrArguments& a) {
  const Index* row_start = static_cast<const Index*>(a.row_start);
  const Index* column = static_cast<const Index*>(a.column);
  const long first = long{blockIdx.x} * kCallThreads + threadIdx.x;
  const long step = long{gridDim.x} * kCallThreads;
  int failure = 0;
  for (long i = first; i < a.entries; i += step) {
    const Index at = column[i];
    const bool inside = at >= 0 && at < a.columns;
    if (!inside) failure = kBadColumn;
    static_cast<Index*>(a.sound_column)[i] = inside ? at : 0;
  }
  for (long i = first; i <= a.rows; i += step) {
    const Index start = row_start[i];
    if (i < a.rows ? start > row_start[i + 1] : start != a.entries) failure = kBadRowStart;
    static_cast<Index*>(a.sound_row_start)[i] = start;
  }
  if (first == 0 && row_start[0] != 0) failure = kBadRowStart;
  if (failure != 0) atomicMax(a.failure, failure);
}

// If the row starts are malformed, replaces them by spreading the entries evenly over the rows.
template <typename Index>
__device__ void MendCsr(const CsrArguments& a) {
  if (*a.failure != kBadRowStart || a.rows == 0) return;
  const long length = (a.entries + a.rows - 1) / a.rows;
  for (long i = threadIdx.x; i <= a.rows; i += kCallThreads) {
    static_cast<Index*>(a.sound_row_start)[i] = min(i * length, a.entries);
  }
}

#define WEFT_FLOAT_KERNELS(dtype, T, Real)                                 \
  WEFT_KERNEL(finish_##dtype, FinishArguments, Finish<T, T>)               \
  WEFT_KERNEL(extract_##dtype, ExtractArguments, Extract<T, Real>)         \
  WEFT_KERNEL(find_non_finite_##dtype, InspectArguments, FindNonFinite<T>) \
  WEFT_KERNEL(find_small_pivot_##dtype, InspectArguments, FindSmallPivot<T>)

WEFT_FLOAT_KERNELS(f32, float, float)
WEFT_FLOAT_KERNELS(f64, double, double)
WEFT_FLOAT_KERNELS(c64, Complex<float>, float)
WEFT_FLOAT_KERNELS(c128, Complex<double>, double)
WEFT_KERNEL(finish_f16, FinishArguments, Finish<F16, float>)
WEFT_KERNEL(finish_bf16, FinishArguments, Finish<Bf16, float>)
WEFT_KERNEL(scale_spectrum_c64, SpectrumArguments, ScaleSpectrum<float>)
WEFT_KERNEL(scale_spectrum_c128, SpectrumArguments, ScaleSpectrum<double>)
WEFT_KERNEL(list_addresses_u64, AddressArguments, ListAddresses)
WEFT_KERNEL(check_diagonal_f32, DiagonalArguments, CheckDiagonal<float>)
WEFT_KERNEL(check_diagonal_f64, DiagonalArguments, CheckDiagonal<double>)
WEFT_KERNEL(transpose_f32, TransposeArguments, Transpose<float>)
WEFT_KERNEL(transpose_f64, TransposeArguments, Transpose<double>)
WEFT_KERNEL(check_csr_i32, CsrArguments, CheckCsr<int>)
WEFT_KERNEL(check_csr_i64, CsrArguments, CheckCsr<long>)
WEFT_KERNEL(mend_csr_i32, CsrArguments, MendCsr<int>)
WEFT_KERNEL(mend_csr_i64, CsrArguments, MendCsr<long>)

}  // namespace weft::cuda
