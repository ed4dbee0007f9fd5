// What a shared library needs in order to serve `capture` tasks. It links to nothing of Weft's.
//
//   extern "C" const char* twice(const WeftCapture* capture) {
//     const WeftArgument* x = &capture->arguments[0];
//     if (x->dtype != WEFT_F32) return "x must be f32";
//     twice_kernel<<<64, 256, 0, capture->stream>>>((float*)x->data, x->count);
//     return NULL;
//   }
//
// The function runs when Weft builds or updates a graph, and not each time that the graph runs. It
// returns NULL, or else text that fails the job. It may not synchronise, allocate device memory or
// use the default stream.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#include <cuda_runtime_api.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum WeftDType {
  WEFT_BOOL = 1,
  WEFT_I8,
  WEFT_I16,
  WEFT_I32,
  WEFT_I64,
  WEFT_U8,
  WEFT_U16,
  WEFT_U32,
  WEFT_U64,
  WEFT_F16,
  WEFT_BF16,
  WEFT_F32,
  WEFT_F64,
  WEFT_C64,
  WEFT_C128,
  WEFT_STRUCT
} WeftDType;

// Data, or else a value: a number, a parameter, a struct or null.
typedef struct WeftArgument {
  void* data;         // On the device, dense and row-major. NULL for a value, or for empty data.
  const void* value;  // On the host, until the function returns. NULL for data.
  size_t value_bytes;
  WeftDType dtype;
  int32_t rank;
  int64_t shape[4];
  int64_t count;  // Of elements: the product of the shape.
} WeftArgument;

typedef struct WeftCapture {
  // A cudaStream_t. Other streams may fork from it by events, and must join it again.
  struct CUstream_st* stream;
  const WeftArgument* arguments;
  size_t argument_count;
  // Gives device memory, aligned to 256 bytes, that no other step uses and that needs no freeing.
  // Its contents are undefined at the start of each run. NULL means that there is too little, and
  // the job fails.
  void* (*scratch)(const struct WeftCapture* capture, size_t bytes);
} WeftCapture;

typedef const char* WeftCaptureFunction(const WeftCapture* capture);

// A library may define this. It is called once for each GPU, with that GPU current and before the
// first capture, to do what a capture can't, such as cublasCreate. It returns NULL or an error.
const char* weft_set_up(void);

#ifdef CUDART_VERSION
// The CUDA runtime remembers a failed call, and CUB and Thrust would blame the next job for it.
// Weft calls this before each capture, since it can't reach the library's own copy of the runtime.
__attribute__((weak, visibility("default"))) void weft_forget_error(void) {
  (void)cudaGetLastError();
}
#endif

#ifdef __cplusplus
}
#endif
