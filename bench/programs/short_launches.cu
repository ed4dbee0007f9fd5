// Programs of hundreds to thousands of short launches, each of which needs the one before.

__global__ void find_multipliers(float* m, const float* a, int n, int pivot) {
  const int row = pivot + 1 + blockIdx.x * blockDim.x + threadIdx.x;
  if (row < n) m[row] = a[row * n + pivot] / a[pivot * n + pivot];
}

__global__ void subtract_rows(float* a, const float* m, int n, int pivot) {
  const int column = pivot + blockIdx.x * blockDim.x + threadIdx.x;
  const int row = pivot + 1 + blockIdx.y * blockDim.y + threadIdx.y;
  if (row < n && column < n) a[row * n + column] -= m[row] * a[pivot * n + column];
}

__global__ void substitute(float* x, float* b, const float* lower, int n, int known) {
  const int row = known + blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  const float value = b[known] / lower[known * n + known];
  if (row == known) {
    x[row] = value;
  } else {
    b[row] -= lower[row * n + known] * value;
  }
}

__global__ void align_diagonal(int* score, const int* s, const int* t, int n, int diagonal) {
  const int i = max(1, diagonal - n) + blockIdx.x * blockDim.x + threadIdx.x;
  const int j = diagonal - i;
  if (i > n || j < 1) return;
  const int width = n + 1;
  const int match = score[(i - 1) * width + j - 1] + (s[i - 1] == t[j - 1] ? 2 : -1);
  score[i * width + j] = max(match, max(score[(i - 1) * width + j], score[i * width + j - 1]) - 1);
}

__global__ void sweep_row(float* u, const float* weight, int n, int row) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column < n) u[row * n + column] -= weight[row * n + column] * u[(row - 1) * n + column];
}

__global__ void bitonic_exchange(float* keys, int apart, int run) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned other = i ^ apart;
  if (other <= i) return;
  const float a = keys[i], b = keys[other];
  if (((i & run) == 0) == (a > b)) {
    keys[i] = b;
    keys[other] = a;
  }
}

__global__ void descend_row(int* after, const int* before, const int* wall, int width, int row) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  if (x >= width) return;
  int cheapest = before[x];
  if (x > 0) cheapest = min(cheapest, before[x - 1]);
  if (x < width - 1) cheapest = min(cheapest, before[x + 1]);
  after[x] = cheapest + wall[row * width + x];
}
