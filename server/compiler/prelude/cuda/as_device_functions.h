// Turns the kernels that follow into device functions with their row's blockIdx and gridDim.
#pragma once

#include "server/compiler/prelude/cuda/batched.h"

#undef __global__
#define __global__ __device__
#undef __noinline__
#define __noinline__
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __maxnreg__
#define __maxnreg__(...)
#undef __cluster_dims__
#define __cluster_dims__(...)
#undef __grid_constant__
#define __grid_constant__
#define blockIdx (::weft::RowBlockIndex())
#define gridDim (::weft::RowGrid())
