// See ../completion_counter.h. This is its own module, so that a one-launch job has little to load.
#include "abi.h"

extern "C" __global__ void WeftCountCompletion(weft::cuda::device::CompletionCounterState* next) {
  *static_cast<volatile unsigned*>(next->word) = next->value++;
}
