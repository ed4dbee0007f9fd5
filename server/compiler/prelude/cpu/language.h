// CUDA's keywords, and what it has of the C library, for a host compiler. A module may go on to
// include the real C and C++ headers, so every declaration agrees with theirs.
#pragma once

#define WEFT_CPU 1
#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
// The last architecture without clusters.
#define __CUDA_ARCH__ 800

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// An OS thread runs one block at a time.
#define __shared__ thread_local

#define __cluster_dims__(...) _Pragma("GCC error \"the CPU can't run clusters (__cluster_dims__)\"")
#define this_cluster _Pragma("GCC error \"the CPU can't run clusters (this_cluster)\"")
#define cluster_group _Pragma("GCC error \"the CPU can't run clusters (cluster_group)\"")

#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)
#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using clock_t = long;

extern "C" {
int printf(const char* __restrict, ...);
void* memcpy(void* __restrict, const void* __restrict, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
void* malloc(size_t) noexcept;
void free(void*) noexcept;
}
