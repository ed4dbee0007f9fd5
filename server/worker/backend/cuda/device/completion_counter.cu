// See tally.h. It is a module by itself, so that a job of one launch has little to load.
#include "abi.h"

extern "C" __global__ void WeftTally(weft::cuda::device::TallyState* next) {
  *static_cast<volatile unsigned*>(next->word) = next->value++;
}
