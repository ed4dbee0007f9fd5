#include "failure.cuh"

// The driver supplies it.
extern "C" __device__ int cudaGraphLaunch(void* graph, void* stream);

namespace weft::cuda::device {

extern "C" __global__ void WeftLaunch(DeviceLaunchArguments launch) {
  constexpr U64 kTailLaunchStream = 0x0100000000000000;
  const int error = cudaGraphLaunch(launch.graph, reinterpret_cast<void*>(kTailLaunchStream));
  if (error != 0) Report(launch.failure, error);
}

}  // namespace weft::cuda::device
