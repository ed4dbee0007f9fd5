// All that CUDA code can use without an #include.
#pragma once

// clang-format off
#include "server/compiler/prelude/cpu/language.h"
#include "server/compiler/prelude/cpu/vectors.h"
// clang-format on

#include "server/compiler/prelude/cpu/atomics.h"
#include "server/compiler/prelude/cpu/intrinsics.h"
#include "server/compiler/prelude/cpu/launch.h"
#include "server/compiler/prelude/cpu/math.h"
#include "server/compiler/prelude/cpu/warp.h"
