// Weft's C++ library. docs/users/cpp.md is its manual.
#pragma once

#include "weft/client.h"      // IWYU pragma: export
#include "weft/data.h"        // IWYU pragma: export
#include "weft/expression.h"  // IWYU pragma: export
#include "weft/graph.h"       // IWYU pragma: export
#include "weft/job.h"         // IWYU pragma: export
#include "weft/job_file.h"    // IWYU pragma: export
#include "weft/reports.h"     // IWYU pragma: export
#include "weft/types.h"       // IWYU pragma: export
#include "weft/value.h"       // IWYU pragma: export
