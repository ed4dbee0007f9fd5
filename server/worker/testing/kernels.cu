// The tests' kernels, for NVRTC and for the host compiler. Each runs as one thread.

#ifdef __CUDACC__

#define WEFT_PARAMETERS long long *out, const long long *in, long long a, long long b
#define WEFT_KERNEL(name)                                                         \
  __device__ void name##Body(WEFT_PARAMETERS);                                    \
  extern "C" __global__ void name(WEFT_PARAMETERS) { name##Body(out, in, a, b); } \
  extern "C" __global__ void name##Rows(const char* table, unsigned row_bytes) {  \
    auto row = (const long long*)(table + blockIdx.x * row_bytes + 16);           \
    name##Body((long long*)row[0], (const long long*)row[1], row[2], row[3]);     \
  }                                                                               \
  __device__ void name##Body(WEFT_PARAMETERS)

extern "C" {
__constant__ long long variable;
}

extern "C" __global__ void UseSharedMemory(WEFT_PARAMETERS) {
  extern __shared__ volatile long long words[];
  words[b] = a;
  *out = words[b];
}

#else

#include "server/protocol/cpu_abi.h"

#define WEFT_PARAMETERS                                                  \
  [[maybe_unused]] long long *out, [[maybe_unused]] const long long *in, \
      [[maybe_unused]] long long a, [[maybe_unused]] long long b
#define WEFT_KERNEL(name)                                                     \
  static void name##Body(WEFT_PARAMETERS);                                    \
  extern "C" {                                                                \
  weft::cpu::Entry name = {[](const weft::cpu::Work& work) {                  \
    services = work.services;                                                 \
    auto row = (const long long*)work.arguments;                              \
    name##Body((long long*)row[0], (const long long*)row[1], row[2], row[3]); \
  }};                                                                         \
  weft::cpu::Entry name##Rows = name;                                         \
  }                                                                           \
  static void name##Body(WEFT_PARAMETERS)
#define assert(test) ((test) ? void() : services->fail("assert failed", __FILE__, __LINE__))

static thread_local const weft::cpu::Services* services;
static long long variable;
extern "C" {
void* variable_pointer = &variable;
}

WEFT_KERNEL(Crash) { *(volatile long long*)a = 1; }

#endif

WEFT_KERNEL(Add) { *out = *in + a; }
WEFT_KERNEL(Less) { *out = *in < a; }
WEFT_KERNEL(IsOdd) { *out = *in & 1; }
WEFT_KERNEL(AddVariable) { *out = *in + variable; }
WEFT_KERNEL(Assert) { assert(a != 0); }

// (in, a) is a loop index, and b is added to it.
WEFT_KERNEL(AppendIndex) { *out = *out * 10 + (in ? *in : a) + b; }

// Spins until the test sets *in, for at most `a` tries.
WEFT_KERNEL(Wait) {
  for (long long tries = 0; tries < a && *(const volatile long long*)in == 0; ++tries) {
  }
}
