// Explicit time steps on grids.

__global__ void diffuse(float* next, const float* u, int n, float rate) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return;
  const int at = i * n + j;
  next[at] = u[at] + rate * (u[at - 1] + u[at + 1] + u[at - n] + u[at + n] - 4 * u[at]);
}

__global__ void wave(float* before, const float* u, int n, float speed) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < 1 || y < 1 || z < 1 || x >= n - 1 || y >= n - 1 || z >= n - 1) return;
  const int at = (z * n + y) * n + x;
  const float around =
      u[at - 1] + u[at + 1] + u[at - n] + u[at + n] + u[at - n * n] + u[at + n * n];
  before[at] = 2 * u[at] - before[at] + speed * (around - 6 * u[at]);
}

__device__ float wrapped_laplacian(const float* f, int i, int j, int n) {
  return f[(i + 1) % n * n + j] + f[(i + n - 1) % n * n + j] + f[i * n + (j + 1) % n] +
         f[i * n + (j + n - 1) % n] - 4 * f[i * n + j];
}

__global__ void react(float* next_u, float* next_v, const float* u, const float* v, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n || j >= n) return;
  const float a = u[i * n + j], b = v[i * n + j], rate = 0.1f * a * b * b;
  next_u[i * n + j] = a + 0.16f * wrapped_laplacian(u, i, j, n) - rate + 0.035f * (1 - a);
  next_v[i * n + j] = b + 0.08f * wrapped_laplacian(v, i, j, n) + rate - 0.1f * b;
}

__global__ void advance_electric(float* ex, float* ey, const float* hz, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n || j >= n) return;
  if (i > 0) ey[i * n + j] -= 0.5f * (hz[i * n + j] - hz[(i - 1) * n + j]);
  if (j > 0) ex[i * n + j] -= 0.5f * (hz[i * n + j] - hz[i * n + j - 1]);
}

__global__ void advance_magnetic(float* hz, const float* ex, const float* ey, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n - 1 || j >= n - 1) return;
  const int at = i * n + j;
  hz[at] -= 0.7f * (ex[at + 1] - ex[at] + ey[at + n] - ey[at]);
}

__global__ void live(int* next, const int* cells, int width, int height) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  int around = 0;
  for (int dy = -1; dy <= 1; ++dy) {
    for (int dx = -1; dx <= 1; ++dx) {
      if (dx != 0 || dy != 0)
        around += cells[(y + dy + height) % height * width + (x + dx + width) % width];
    }
  }
  next[y * width + x] = around == 3 || (around == 2 && cells[y * width + x]);
}
