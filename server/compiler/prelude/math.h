// Stands in for <math.h>, whose functions NVRTC has built in.
#pragma once

#include "server/compiler/prelude/constants.h"

#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif
