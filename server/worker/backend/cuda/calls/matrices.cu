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

template <typename T, typename Factor>
__device__ void Scale(const ScaleArguments& a) {
  T* values = static_cast<T*>(a.values);
  const Factor factor = a.factor_at ? *static_cast<const Factor*>(a.factor_at) : Factor(a.factor);
  const long step = long{gridDim.x} * kCallThreads;
  for (long i = long{blockIdx.x} * kCallThreads + threadIdx.x; i < a.count; i += step) {
    if (a.triangle_order != 0) {
      const long row = i / a.triangle_order;
      const long column = i % a.triangle_order;
      if (a.upper ? column < row : column > row) continue;
    }
    values[i] = T(factor == 0 ? Factor(0) : factor * Factor(values[i]));
  }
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

WEFT_KERNEL(scale_f16, ScaleArguments, Scale<F16, float>)
WEFT_KERNEL(scale_bf16, ScaleArguments, Scale<Bf16, float>)
WEFT_KERNEL(scale_f32, ScaleArguments, Scale<float, float>)
WEFT_KERNEL(scale_f64, ScaleArguments, Scale<double, double>)
WEFT_KERNEL(check_diagonal_f32, DiagonalArguments, CheckDiagonal<float>)
WEFT_KERNEL(check_diagonal_f64, DiagonalArguments, CheckDiagonal<double>)
WEFT_KERNEL(transpose_f32, TransposeArguments, Transpose<float>)
WEFT_KERNEL(transpose_f64, TransposeArguments, Transpose<double>)
WEFT_KERNEL(check_csr_i32, CsrArguments, CheckCsr<int>)
WEFT_KERNEL(check_csr_i64, CsrArguments, CheckCsr<long>)
WEFT_KERNEL(mend_csr_i32, CsrArguments, MendCsr<int>)
WEFT_KERNEL(mend_csr_i64, CsrArguments, MendCsr<long>)

}  // namespace weft::cuda
