#ifndef PROGRAM_H
#define PROGRAM_H

#define THREADS 128

#define CHECK(call)                          \
  if ((call) != cudaSuccess) {               \
    fprintf(stderr, "%s failed\n", #call);   \
    exit(1);                                 \
  }

__host__ __device__ inline float multiply_add(float a, float x, float y) { return a * x + y; }

#endif
