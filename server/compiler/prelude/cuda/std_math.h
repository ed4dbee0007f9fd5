// Stands in for <cmath> and <cstdlib>, which NVRTC lacks.
#pragma once

#include "server/compiler/prelude/standard.h"

namespace std {
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign;
using ::cos, ::cosh, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin;
using ::fmod, ::frexp, ::hypot, ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma, ::log, ::log10;
using ::log1p, ::log2, ::lround, ::modf, ::nearbyint, ::pow, ::rint, ::round, ::signbit, ::sin;
using ::sinh, ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc;
}  // namespace std
