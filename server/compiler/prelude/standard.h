// The everyday names of <stdint.h>, and the constants of the standard headers.
#pragma once

#include "server/compiler/prelude/constants.h"

#ifndef __CUDACC_RTC__
#include <assert.h>
#include <stdint.h>
#else

// These agree with libcu++'s.
using int64_t = long long;
using uint64_t = unsigned long long;
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using intptr_t = int64_t;
using uintptr_t = uint64_t;
using uint = unsigned;

namespace std {
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t, ::size_t;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
}  // namespace std

#endif
