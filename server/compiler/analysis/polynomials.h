// Arithmetic on a summary's polynomials. Each function returns nothing if its result would
// overflow, or grow too long to be of use.
#pragma once

#include <optional>

#include "core/graph/summary.h"

namespace weft::ptx {

Polynomial Constant(int64_t value);
std::optional<int64_t> AsConstant(const Polynomial& polynomial);
// Returns a + factor * b.
std::optional<Polynomial> Sum(const Polynomial& a, const Polynomial& b, int64_t factor = 1);
std::optional<Polynomial> Product(const Polynomial& a, const Polynomial& b);

}  // namespace weft::ptx
