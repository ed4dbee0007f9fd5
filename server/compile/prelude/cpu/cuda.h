// All that CUDA code can use without an #include.
#pragma once

// clang-format off
#include "server/compile/prelude/cpu/language.h"
#include "server/compile/prelude/cpu/vectors.h"
// clang-format on

#include "server/compile/prelude/cpu/atomics.h"
#include "server/compile/prelude/cpu/intrinsics.h"
#include "server/compile/prelude/cpu/launch.h"
#include "server/compile/prelude/cpu/math.h"
#include "server/compile/prelude/cpu/warp.h"
