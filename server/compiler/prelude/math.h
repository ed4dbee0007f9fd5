// Stands in for <math.h>, whose functions the other preludes have. The C++ library's own would
// bring in names that CUDA's lacks and that modules define themselves, such as lerp.
#pragma once

#include "server/compiler/prelude/constants.h"

#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif
