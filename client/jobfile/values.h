// Reads the types, numbers and arrays of a job file. Each function throws a Refusal on an error.
#pragma once

#include "client/jobfile/document.h"
#include "client/jobfile/expression.h"
#include "client/transport/array.h"

namespace weft::client {

v1::DType ReadDType(const Node& node);
// Reads a scalar type or a struct, as a layout with no shape.
v1::Layout ReadElementType(const Node& node, Names& names);

// Reads a number or an integer expression, and checks that it fits `type` if that has a dtype.
v1::Scalar ReadScalar(const Node& node, const v1::Layout& type, Names& names);

// Reads nested lists. If `type` has no dtype, the values choose among bool, i64, f64 and c128.
Array ReadArray(const Node& node, const v1::Layout& type, Names& names);

}  // namespace weft::client
