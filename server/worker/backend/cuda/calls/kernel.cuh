#pragma once

#include "kernel_arguments.h"

namespace weft::cuda {

template <typename T>
constexpr bool kIsReal = T(0.5) != T(0);

}  // namespace weft::cuda

// FindKernel looks for NAME_DTYPE.
#define WEFT_KERNEL(name, Arguments, ...) \
  extern "C" __global__ __launch_bounds__(kCallThreads) void name(Arguments a) { __VA_ARGS__(a); }

// For kernels that only move units. A dtype stands for any type of its size.
#define WEFT_UNIT_KERNELS(name, Arguments, Function)           \
  WEFT_KERNEL(name##_u8, Arguments, Function<unsigned char>)   \
  WEFT_KERNEL(name##_u16, Arguments, Function<unsigned short>) \
  WEFT_KERNEL(name##_u32, Arguments, Function<unsigned>)       \
  WEFT_KERNEL(name##_u64, Arguments, Function<unsigned long>)  \
  WEFT_KERNEL(name##_c128, Arguments, Function<uint4>)

#define WEFT_NUMBER_KERNELS(name, Arguments, Function)         \
  WEFT_KERNEL(name##_i8, Arguments, Function<signed char>)     \
  WEFT_KERNEL(name##_i16, Arguments, Function<short>)          \
  WEFT_KERNEL(name##_i32, Arguments, Function<int>)            \
  WEFT_KERNEL(name##_i64, Arguments, Function<long>)           \
  WEFT_KERNEL(name##_u8, Arguments, Function<unsigned char>)   \
  WEFT_KERNEL(name##_u16, Arguments, Function<unsigned short>) \
  WEFT_KERNEL(name##_u32, Arguments, Function<unsigned>)       \
  WEFT_KERNEL(name##_u64, Arguments, Function<unsigned long>)  \
  WEFT_KERNEL(name##_f32, Arguments, Function<float>)          \
  WEFT_KERNEL(name##_f64, Arguments, Function<double>)
