// What a launch does to start before the one in front of it has ended.
#pragma once

namespace weft {

// The launch behind this one may start, and get ready, while this one runs.
__device__ __forceinline__ void LetNextLaunchStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every block waits, even an idle one, so that a launch's end implies that of all before it.
__device__ __forceinline__ void WaitForEarlierLaunches() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Decides whether the launch runs; see server/worker/backend/cuda/device/abi.h. Only the tested
// word can depend on earlier launches, so the rest is read before waiting for them.
class Predicate {
 public:
  __device__ __forceinline__ explicit Predicate(const unsigned long long* predicate) {
    if (predicate == nullptr) return;
    asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(word_) : "l"(predicate));
    asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(mask_) : "l"(predicate + 1));
    asm volatile("ld.global.nc.u64 %0, [%1];" : "=l"(verdict_) : "l"(predicate + 2));
  }

  __device__ __forceinline__ bool IsOpen(unsigned thread) const {
    if (word_ == nullptr) return true;
    const bool open = (*word_ & mask_) != 0;
    if (verdict_ != nullptr && thread + blockIdx.x + blockIdx.y == 0) *verdict_ = open;
    return open;
  }

 private:
  const unsigned long long* word_ = nullptr;
  unsigned long long mask_ = 0;
  unsigned long long* verdict_ = nullptr;
};

}  // namespace weft
