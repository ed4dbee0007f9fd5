// See completion counter.h. It is a module by itself, so that a job of one launch has little to
// load.
#include "abi.h"

extern "C" __global__ void WeftCountCompletion(weft::cuda::device::CompletionCounterState* next) {
  *static_cast<volatile unsigned*>(next->word) = next->value++;
}
