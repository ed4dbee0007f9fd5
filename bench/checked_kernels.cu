// Plain kernels for checks.py. None guards an index that it takes from data.

__global__ void product(float* c, const float* a, const float* b, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n || column >= n) return;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void relax(float* next, const float* u, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < 1 || column < 1 || row >= n - 1 || column >= n - 1) return;
  const int at = row * n + column;
  next[at] = 0.25f * (u[at - 1] + u[at + 1] + u[at - n] + u[at + n]);
}

__global__ void sparse_product(float* y, const int* starts, const int* columns, const float* values,
                               const float* x, int rows) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int k = starts[row]; k < starts[row + 1]; ++k) sum += values[k] * x[columns[k]];
  y[row] = sum;
}

__global__ void gather(float* y, const float* x, const int* at, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[at[i]];
}

__global__ void histogram(int* bins, const int* keys, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += blockDim.x * gridDim.x)
    atomicAdd(&bins[keys[i]], 1);
}
