// Kernels that already use the GPU well.

constexpr int kTile = 32;

__global__ void tiled_product(float* __restrict__ c, const float* __restrict__ a,
                              const float* __restrict__ b, int n) {
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * kTile, column = blockIdx.x * kTile + x;
  float sums[4] = {};
  for (int start = 0; start < n; start += kTile) {
    for (int r = y; r < kTile; r += 8) {
      left[r][x] = a[(row + r) * n + start + x];
      right[r][x] = b[(start + r) * n + column];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kTile; ++k) {
      for (int part = 0; part < 4; ++part) sums[part] += left[y + 8 * part][k] * right[k][x];
    }
    __syncthreads();
  }
  for (int part = 0; part < 4; ++part) c[(row + y + 8 * part) * n + column] = sums[part];
}

__global__ void sum_vectors(float* __restrict__ out, const float* __restrict__ x, int vectors) {
  __shared__ float warps[32];
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
    const float4 four = reinterpret_cast<const float4*>(x)[i];
    sum += four.x + four.y + four.z + four.w;
  }
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_down_sync(~0U, sum, apart);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0;
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_down_sync(~0U, sum, apart);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void tiled_transpose(float* __restrict__ out, const float* __restrict__ in, int n) {
  __shared__ float tile[kTile][kTile + 1];
  const int x = blockIdx.x * kTile, y = blockIdx.y * kTile;
  for (int r = threadIdx.y; r < kTile; r += 8)
    if (y + r < n && x + threadIdx.x < n) tile[r][threadIdx.x] = in[(y + r) * n + x + threadIdx.x];
  __syncthreads();
  for (int r = threadIdx.y; r < kTile; r += 8)
    if (x + r < n && y + threadIdx.x < n) out[(x + r) * n + y + threadIdx.x] = tile[threadIdx.x][r];
}
