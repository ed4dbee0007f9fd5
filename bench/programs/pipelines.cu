// Element-wise, gathering and reducing kernels, which feed each other.

__global__ void slope(float* k, const float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) k[i] = y[i] * (1 - y[i]);
}

__global__ void add_scaled(float* out, const float* y, const float* k, float h, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = y[i] + h * k[i];
}

__global__ void finish_step(float* y, const float* k1, const float* k2, const float* k3,
                            const float* k4, float h, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
}

__global__ void to_grey(float* grey, const float* rgb, int pixels) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pixels) grey[i] = 0.3f * rgb[3 * i] + 0.59f * rgb[3 * i + 1] + 0.11f * rgb[3 * i + 2];
}

__global__ void blur(float* out, const float* in, int n, int dx, int dy) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= n || y >= n) return;
  float sum = 0;
  for (int k = -2; k <= 2; ++k)
    sum += in[min(max(y + k * dy, 0), n - 1) * n + min(max(x + k * dx, 0), n - 1)];
  out[y * n + x] = sum / 5;
}

__global__ void clamp_to_unit(float* image, int pixels) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pixels) image[i] = fminf(fmaxf(image[i], 0), 1);
}

__global__ void embed(float* x, const float* table, const int* tokens, int width) {
  x[blockIdx.x * width + threadIdx.x] = table[tokens[blockIdx.x] * width + threadIdx.x];
}

__global__ void mean_squares(float* out, const float* x, int width) {
  __shared__ float part[256];
  const float value = x[blockIdx.x * width + threadIdx.x];
  part[threadIdx.x] = value * value;
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = part[0] / width;
}

__global__ void normalise(float* out, const float* x, const float* squares, const float* gain,
                          int width) {
  const int at = blockIdx.x * width + threadIdx.x;
  out[at] = x[at] * rsqrtf(squares[blockIdx.x] + 1e-5f) * gain[threadIdx.x];
}

__global__ void activate(float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] /= 1 + expf(-x[i]);
}

__global__ void gradients(float* gx, float* gy, const float* image, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  const float* p = image + y * n + x;
  gx[y * n + x] = p[1 - n] + 2 * p[1] + p[n + 1] - p[-n - 1] - 2 * p[-1] - p[n - 1];
  gy[y * n + x] = p[n - 1] + 2 * p[n] + p[n + 1] - p[-n - 1] - 2 * p[-n] - p[1 - n];
}

__global__ void multiply(float* out, const float* a, const float* b, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = a[i] * b[i];
}

__global__ void sum_window(float* out, const float* in, int n, int radius) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < radius || y < radius || x >= n - radius || y >= n - radius) return;
  float sum = 0;
  for (int dy = -radius; dy <= radius; ++dy) {
    for (int dx = -radius; dx <= radius; ++dx) sum += in[(y + dy) * n + x + dx];
  }
  out[y * n + x] = sum;
}

__global__ void corner_response(float* out, const float* xx, const float* yy, const float* xy,
                                int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float trace = xx[i] + yy[i];
  out[i] = xx[i] * yy[i] - xy[i] * xy[i] - 0.04f * trace * trace;
}

__global__ void kick(float* v, const float* force, float dt, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) v[i] += 0.5f * dt * force[i];
}

__global__ void drift(float* x, const float* v, float dt, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] += dt * v[i];
}

__global__ void spring_forces(float* force, const float* x, const int* neighbours, int count,
                              int each) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float sum = -sinf(x[i]);
  for (int k = 0; k < each; ++k) sum += x[neighbours[i * each + k]] - x[i];
  force[i] = sum;
}
