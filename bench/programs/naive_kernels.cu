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

__global__ void column_means(float* mean, const float* data, int rows, int columns) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  if (j >= columns) return;
  mean[j] = 0;
  for (int i = 0; i < rows; ++i) mean[j] += data[i * columns + j];
  mean[j] /= rows;
}

__global__ void subtract_means(float* data, const float* mean, int rows, int columns) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < rows && j < columns) data[i * columns + j] -= mean[j];
}

__global__ void covary(float* c, const float* data, int rows, int columns) {
  const int a = blockIdx.x * blockDim.x + threadIdx.x;
  if (a >= columns) return;
  for (int b = a; b < columns; ++b) {
    c[a * columns + b] = 0;
    for (int i = 0; i < rows; ++i)
      c[a * columns + b] += data[i * columns + a] * data[i * columns + b];
    c[b * columns + a] = c[a * columns + b];
  }
}

__global__ void nearest_centre(int* label, const float* points, const float* centres, int n, int k,
                               int features) {
  const int p = blockIdx.x * blockDim.x + threadIdx.x;
  if (p >= n) return;
  float least = 1e30f;
  for (int c = 0; c < k; ++c) {
    float distance = 0;
    for (int f = 0; f < features; ++f) {
      const float apart = points[p * features + f] - centres[c * features + f];
      distance += apart * apart;
    }
    if (distance < least) {
      least = distance;
      label[p] = c;
    }
  }
}
