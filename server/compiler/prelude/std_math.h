// Stands in for <cmath>, and for the functions of <cstdlib> that a device has.
#pragma once

#include "server/compiler/prelude/math.h"

namespace std {
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign;
using ::cos, ::cosh, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin;
using ::fmod, ::frexp, ::hypot, ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma, ::log, ::log10;
using ::log1p, ::log2, ::lround, ::modf, ::nearbyint, ::pow, ::rint, ::round, ::signbit, ::sin;
using ::ptrdiff_t, ::size_t;
using ::remainder, ::lrint, ::llrint, ::llround, ::nextafter, ::fdim, ::scalbn, ::ilogb, ::logb;
using ::sinh, ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc;
using ::sqrtf, ::expf, ::logf, ::powf, ::sinf, ::cosf, ::fabsf, ::floorf, ::ceilf, ::fminf, ::fmaxf;
}  // namespace std
