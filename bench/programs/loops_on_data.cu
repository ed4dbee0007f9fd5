// Searches and relaxations, which go on until nothing changes.

__global__ void visit_neighbours(int* depth, int* more, const int* level, const int* edges, int n,
                                 int degree) {
  const int node = blockIdx.x * blockDim.x + threadIdx.x;
  if (node >= n || depth[node] != *level) return;
  for (int k = 0; k < degree; ++k) {
    const int next = edges[node * degree + k];
    if (depth[next] >= 0) continue;
    depth[next] = *level + 1;
    *more = 1;
  }
}

__global__ void next_level(int* level) { ++*level; }

__global__ void relax_routes(int* shorter, int* more, const int* length, const int* cost, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n || j >= n) return;
  const int at = i * n + j;
  int best = length[at];
  if (i > 0) best = min(best, length[at - n] + cost[at]);
  if (j > 0) best = min(best, length[at - 1] + cost[at]);
  if (i < n - 1) best = min(best, length[at + n] + cost[at]);
  if (j < n - 1) best = min(best, length[at + 1] + cost[at]);
  shorter[at] = best;
  if (best < length[at]) *more = 1;
}

__global__ void jacobi(float* next, int* more, const float* u, const float* f, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < 1 || i >= n - 1) return;
  next[i] = (u[i - 1] + u[i + 1] + f[i]) / 2.05f;
  if (fabsf(next[i] - u[i]) > 1e-3f) *more = 1;
}

__global__ void spread_labels(int* label, int* more, const int* from, const int* to, int edges) {
  const int e = blockIdx.x * blockDim.x + threadIdx.x;
  if (e >= edges) return;
  const int a = label[from[e]], b = label[to[e]];
  if (a == b) return;
  atomicMin(&label[a < b ? to[e] : from[e]], min(a, b));
  *more = 1;
}

__global__ void newton_step(float* x, int* more, const float* target, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float step = (x[i] * x[i] * x[i] - target[i]) / (3 * x[i] * x[i]);
  x[i] -= step;
  if (fabsf(step) > 1e-4f * x[i]) *more = 1;
}
