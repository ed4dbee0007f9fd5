// Stands in for the headers of cuFFT, cuBLAS, cuSPARSE and cuSOLVER, of which device code can use
// only the number types.
#pragma once

#ifdef WEFT_CPU
#include "server/compiler/prelude/cpu/cu_complex.h"
#else
#include <cuComplex.h>
#endif

using cufftReal = float;
using cufftDoubleReal = double;
using cufftComplex = cuComplex;
using cufftDoubleComplex = cuDoubleComplex;
