// Kernels for the steps that a memcpy or memset node can't express, or can't be updated to express.
#include "failure.cuh"

namespace weft::cuda::device {
namespace {

__device__ U64 FirstIndex() { return U64{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ U64 IndexStride() { return U64{gridDim.x} * blockDim.x; }

struct Spot {
  U64 row[3];
  U64 offset;

  __device__ char* In(const StridedRows& rows) const {
    return rows.first + row[0] * rows.strides[0] + row[1] * rows.strides[1] +
           row[2] * rows.strides[2] + offset;
  }
};

template <typename Visit>
__device__ void ForEachUnit(const RowShape& shape, const Visit& visit) {
  const U64 units = shape.width / shape.unit;
  const U64 total = units * shape.counts[0] * shape.counts[1] * shape.counts[2];
  for (U64 i = FirstIndex(); i < total; i += IndexStride()) {
    const U64 row = i / units;
    const U64 outer = row / shape.counts[2];
    visit(Spot{{outer / shape.counts[1], outer % shape.counts[1], row % shape.counts[2]},
               i % units * shape.unit});
  }
}

template <typename T>
__device__ void MoveAs(char* to, const char* from) {
  *reinterpret_cast<T*>(to) = *reinterpret_cast<const T*>(from);
}

__device__ void Move(char* to, const char* from, U32 unit) {
  switch (unit) {
    case 16:
      return MoveAs<uint4>(to, from);
    case 8:
      return MoveAs<U64>(to, from);
    case 4:
      return MoveAs<U32>(to, from);
    case 2:
      return MoveAs<short>(to, from);
    default:
      return MoveAs<char>(to, from);
  }
}

__device__ bool Holds(const VerifyArguments& verify, U64 element) {
  const U64 first = element * verify.element_bytes;
  if (verify.test == VerifyArguments::kEqual) return verify.a[first] == verify.b[first];
  if (verify.test == VerifyArguments::kIntact) return verify.a[first] == verify.first_poison;
  for (U64 at = first; at < first + verify.element_bytes; ++at) {
    if (verify.a[at] != verify.first_poison || verify.b[at] != verify.second_poison) return true;
  }
  return false;
}

}  // namespace

extern "C" __global__ void WeftCopy(CopyArguments copy) {
  ForEachUnit(copy.shape, [&](const Spot& spot) {
    Move(spot.In(copy.to), spot.In(copy.from), copy.shape.unit);
  });
}

extern "C" __global__ void WeftFill(FillArguments fill) {
  ForEachUnit(fill.shape, [&](const Spot& spot) {
    Move(spot.In(fill.to), fill.element + spot.offset % fill.element_bytes, fill.shape.unit);
  });
}

extern "C" __global__ void WeftMoves(const MoveRow* rows) {
  const MoveRow row = rows[blockIdx.y];
  if (row.guard != nullptr && *row.guard == 0) return;
  const CopyArguments& copy = row.copy;
  ForEachUnit(copy.shape, [&](const Spot& spot) {
    Move(spot.In(copy.to),
         row.period == 0 ? spot.In(copy.from) : copy.from.first + spot.offset % row.period,
         copy.shape.unit);
  });
}

extern "C" __global__ void WeftVerify(VerifyArguments verify) {
  bool holds = true;
  for (U64 i = FirstIndex(); i < verify.elements && holds; i += IndexStride()) {
    holds = Holds(verify, i);
  }
  if (!__syncthreads_and(holds) && threadIdx.x == 0) Report(verify.failure, 0);
}

extern "C" __global__ void WeftReport(ReportArguments report) {
  if (*report.value != 0) Report(report.failure, *report.value);
}

extern "C" __global__ void WeftNothing() {}

}  // namespace weft::cuda::device
