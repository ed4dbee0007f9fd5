// The host function that distinct.yaml captures. From the repository's root:
//   nvcc -arch=native -shared -Xcompiler=-fPIC -Iserver/worker/backend/cuda/include
//        examples/distinct.cu -o examples/distinct.so
#include <weft/capture.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

// CUB is called twice: first to measure its temporary storage, then to launch.
template <typename Call>
cudaError_t WithScratch(const WeftCapture* capture, Call call) {
  size_t bytes = 0;
  if (cudaError_t error = call(nullptr, bytes)) return error;
  return call(capture->scratch(capture, bytes), bytes);
}

// Writes the distinct values of x to the start of `kept`, ascending, and their number to `count`.
extern "C" const char* distinct(const WeftCapture* capture) {
  if (capture->argument_count != 3) return "the arguments are x, kept and count";
  const WeftArgument& x = capture->arguments[0];
  const WeftArgument& kept = capture->arguments[1];
  const WeftArgument& count = capture->arguments[2];
  if (x.dtype != WEFT_I32 || kept.dtype != WEFT_I32 || kept.count != x.count) {
    return "x and kept must be i32, and of one size";
  }
  if (count.dtype != WEFT_I64) return "count must be i64";

  int* sorted = static_cast<int*>(capture->scratch(capture, x.count * sizeof(int)));
  cudaError_t error = WithScratch(capture, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, static_cast<const int*>(x.data), sorted,
                                          x.count, 0, 32, capture->stream);
  });
  if (error) return cudaGetErrorString(error);
  error = WithScratch(capture, [&](void* scratch, size_t& bytes) {
    return cub::DeviceSelect::Unique(scratch, bytes, sorted, static_cast<int*>(kept.data),
                                     static_cast<int64_t*>(count.data), x.count, capture->stream);
  });
  return error ? cudaGetErrorString(error) : nullptr;
}
