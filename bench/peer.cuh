#pragma once

// What the peers share. Each is a program that times one shape and prints microseconds a task.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "bench/problem.h"
#include "bench/stencil_kernel.cu"

namespace weft::bench {

inline void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

// A shape's arrays on the device, and a stream to run on.
class Device {
 public:
  explicit Device(Shape shape) {
    const Values values = InitialValues(shape);
    size_ = values.size();
    Check(cudaMalloc(&memory_, bytes()));
    Check(cudaMemcpy(memory_, values.data(), bytes(), cudaMemcpyHostToDevice));
    Check(cudaDeviceSynchronize());
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    cudaStreamDestroy(stream_);
    cudaFree(memory_);
  }

  unsigned* array(int index) const { return memory_ + index * kElements; }
  cudaStream_t stream() const { return stream_; }

  Values Download() const {
    Values values(size_);
    Check(cudaMemcpy(values.data(), memory_, bytes(), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  size_t bytes() const { return size_ * sizeof(unsigned); }

  size_t size_;
  unsigned* memory_;
  cudaStream_t stream_;
};

// Returns the exit code.
inline int Report(std::optional<double> microseconds) {
  if (!microseconds) {
    std::fprintf(stderr, "the answer is wrong\n");
    return 1;
  }
  std::printf("%.9f\n", *microseconds);
  return 0;
}

}  // namespace weft::bench
