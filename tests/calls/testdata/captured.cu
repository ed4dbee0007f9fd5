// Host functions for the capture tests.
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <weft/capture.h>

#include <cub/device/device_reduce.cuh>
#include <cstdio>
#include <stdexcept>

namespace {

__global__ void add(int* x, long long count, int amount) {
  for (long long i = threadIdx.x; i < count; i += blockDim.x) x[i] += amount;
}

template <typename T>
T* Data(const WeftCapture* capture, int index) {
  return static_cast<T*>(capture->arguments[index].data);
}

void Add(const WeftCapture* capture, int index, int amount, cudaStream_t stream) {
  add<<<1, 128, 0, stream>>>(Data<int>(capture, index), capture->arguments[index].count, amount);
}

const char* Text(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

struct Scratch {
  using value_type = char;
  char* allocate(std::ptrdiff_t bytes) { return static_cast<char*>(capture->scratch(capture, bytes)); }
  void deallocate(char*, size_t) {}
  const WeftCapture* capture;
};

cudaStream_t side;
cudaEvent_t event;

void Order(cudaStream_t earlier, cudaStream_t later) {
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event);
}

}  // namespace

extern "C" {

const char* weft_set_up() {
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  return Text(cudaGetLastError());
}

const char* add_amount(const WeftCapture* capture) {
  Add(capture, 0, *static_cast<const int*>(capture->arguments[1].value), capture->stream);
  return Text(cudaGetLastError());
}

const char* cub_sum(const WeftCapture* capture) {
  const auto sum = [&](void* scratch, size_t& bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, Data<int>(capture, 0), Data<int>(capture, 1),
                                  int(capture->arguments[0].count), capture->stream);
  };
  size_t bytes = 0;
  if (const char* error = Text(sum(nullptr, bytes))) return error;
  return Text(sum(capture->scratch(capture, bytes), bytes));
}

const char* thrust_sort(const WeftCapture* capture) {
  Scratch scratch{capture};
  int* x = Data<int>(capture, 0);
  thrust::sort(thrust::cuda::par_nosync(scratch).on(capture->stream), x,
               x + capture->arguments[0].count);
  return nullptr;
}

const char* two_leaves(const WeftCapture* capture) {
  Order(capture->stream, side);
  Add(capture, 0, 1, capture->stream);
  Add(capture, 1, 2, side);
  Order(side, capture->stream);
  return Text(cudaGetLastError());
}

const char* nothing(const WeftCapture*) { return nullptr; }

const char* describe(const WeftCapture* capture) {
  static char text[500];
  char* end = text;
  for (size_t i = 0; i < capture->argument_count; ++i) {
    const WeftArgument& a = capture->arguments[i];
    end += sprintf(end, "(%s %d:", a.value ? "value" : a.data ? "data" : "empty", a.dtype);
    for (int d = 0; d < a.rank; ++d) end += sprintf(end, " %ld", a.shape[d]);
    if (a.value) end += sprintf(end, " %zu bytes", a.value_bytes);
    end += sprintf(end, ")");
  }
  return text;
}

// These ignore their errors, as careless code does.

const char* synchronises(const WeftCapture* capture) {
  Add(capture, 0, 1, capture->stream);
  cudaStreamSynchronize(capture->stream);
  return nullptr;
}

const char* synchronises_device(const WeftCapture*) {
  cudaDeviceSynchronize();
  return nullptr;
}

const char* allocates(const WeftCapture*) {
  void* memory;
  cudaMalloc(&memory, 100);
  return nullptr;
}

const char* allocates_on_stream(const WeftCapture* capture) {
  void* memory;
  cudaMallocAsync(&memory, 100, capture->stream);
  cudaFreeAsync(memory, capture->stream);
  return nullptr;
}

const char* uses_default_stream(const WeftCapture* capture) {
  Add(capture, 0, 1, 0);
  return nullptr;
}

const char* calls_back(const WeftCapture* capture) {
  cudaLaunchHostFunc(capture->stream, [](void*) {}, nullptr);
  return nullptr;
}

const char* never_joins(const WeftCapture* capture) {
  Order(capture->stream, side);
  Add(capture, 0, 1, side);
  return nullptr;
}

const char* throws(const WeftCapture*) { throw std::runtime_error("out of luck"); }

const char* wants_too_much(const WeftCapture* capture) {
  capture->scratch(capture, size_t{1} << 42);
  return nullptr;
}

}  // extern "C"
