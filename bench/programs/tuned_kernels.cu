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

__global__ void tiled_forces(float* __restrict__ force, const float* __restrict__ bodies, int n) {
  __shared__ float4 tile[256];
  const float4* const all = reinterpret_cast<const float4*>(bodies);
  const int i = blockIdx.x * 256 + threadIdx.x;
  const float4 own = all[i];
  float4 sum = {};
  for (int start = 0; start < n; start += 256) {
    tile[threadIdx.x] = all[start + threadIdx.x];
    __syncthreads();
#pragma unroll 32
    for (int k = 0; k < 256; ++k) {
      const float dx = tile[k].x - own.x, dy = tile[k].y - own.y, dz = tile[k].z - own.z;
      const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
      const float pull = tile[k].w * inverse * inverse * inverse;
      sum = {sum.x + pull * dx, sum.y + pull * dy, sum.z + pull * dz, 0};
    }
    __syncthreads();
  }
  reinterpret_cast<float4*>(force)[i] = sum;
}

__global__ void count_bytes(int* __restrict__ bins, const int* __restrict__ words, int n) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
    const unsigned word = words[i];
    for (int shift = 0; shift < 32; shift += 8) atomicAdd(&own[word >> shift & 255], 1);
  }
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
