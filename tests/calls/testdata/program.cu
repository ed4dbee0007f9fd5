// A whole program of the usual kind.
#include <stdio.h>
#include <stdlib.h>

#include "program.h"

__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * THREADS + threadIdx.x;
  if (i < n) y[i] = multiply_add(a, x[i], y[i]);
}

int main(void) {
  const int n = 1000;
  float *x, *y;
  CHECK(cudaMalloc(&x, n * sizeof(float)));
  CHECK(cudaMalloc(&y, n * sizeof(float)));
  saxpy<<<(n + THREADS - 1) / THREADS, THREADS>>>(n, 2.0f, x, y);
  CHECK(cudaDeviceSynchronize());
  printf("done\n");
  return 0;
}
