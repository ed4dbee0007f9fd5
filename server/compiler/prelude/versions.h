// The macros by which code that nvcc compiles knows its CUDA and its system.
#pragma once

#ifdef __CUDACC_RTC__
#define CUDART_VERSION (1000 * __CUDACC_VER_MAJOR__ + 10 * __CUDACC_VER_MINOR__)
#define CUDA_VERSION CUDART_VERSION
#endif

#ifndef __linux__
#define __linux__ 1
#define __unix__ 1
#endif
