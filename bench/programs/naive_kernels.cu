// Kernels as a first version has them.

__global__ void product(float* c, const float* a, const float* b, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n || j >= n) return;
  c[i * n + j] = 0;
  for (int k = 0; k < n; ++k) c[i * n + j] += a[i * n + k] * b[k * n + j];
}

__global__ void times_vector(float* y, const float* a, const float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  for (int j = 0; j < n; ++j) y[i] += a[i * n + j] * x[j];
}

__global__ void transposed_times_vector(float* y, const float* a, const float* x, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  if (j >= n) return;
  for (int i = 0; i < n; ++i) y[j] += a[i * n + j] * x[i];
}

__global__ void distances(float* out, const float* points, int n, float x, float y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float dx = points[2 * i] - x, dy = points[2 * i + 1] - y;
  out[i] = sqrtf(dx * dx + dy * dy);
}

__global__ void potentials(float* phi, const float* x, const float* charge, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float sum = 0;
  for (int j = 0; j < n; ++j) {
    const float dx = x[3 * j] - x[3 * i], dy = x[3 * j + 1] - x[3 * i + 1];
    const float dz = x[3 * j + 2] - x[3 * i + 2];
    sum += charge[j] * rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
  }
  phi[i] = sum;
}
