// Stands in for the headers of cuFFT, cuBLAS, cuSPARSE and cuSOLVER, of which device code can use
// only the number types.
#pragma once

#include <cuComplex.h>

using cufftReal = float;
using cufftDoubleReal = double;
using cufftComplex = cuComplex;
using cufftDoubleComplex = cuDoubleComplex;
