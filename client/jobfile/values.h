// Types, numbers and arrays, as a job file writes them.
#pragma once

#include <optional>

#include "client/jobfile/document.h"
#include "client/jobfile/expression.h"
#include "client/transport/array.h"

namespace weft::client {

v1::DType ReadDType(const Node& node);
// Also a struct. The layout has no shape.
v1::Layout ReadElementType(const Node& node, Names& names);

// A number or an integer expression. It is checked against `type`, unless that has no dtype.
v1::Scalar ReadScalar(const Node& node, const v1::Layout& type, Names& names);

// Nested lists. If `type` has no dtype, the values choose among bool, i64, f64 and c128.
Array ReadArray(const Node& node, const v1::Layout& type, Names& names);

}  // namespace weft::client
