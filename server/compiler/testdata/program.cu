// A whole program, with a template kernel and a variable.
#include <stdio.h>

namespace tuning {
__constant__ float factor;
}

__device__ float Twice(float value) { return 2 * value; }

template <typename T>
__global__ void scale(T* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= Twice(tuning::factor);
}

int main() {
  double* x;
  cudaMalloc(&x, 256 * sizeof(double));
  scale<<<1, 256>>>(x, 256);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
