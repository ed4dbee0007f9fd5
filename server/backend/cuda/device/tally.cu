// See tally.h. Every worker compiles this as it starts, so it is a module by itself.
#include "abi.h"

extern "C" __global__ void WeftTally(weft::cuda::device::TallyState* next) {
  *static_cast<volatile unsigned*>(next->word) = next->value++;
}
