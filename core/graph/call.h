// Library calls and captures, as tasks and steps both describe them.
#pragma once

#include <cstdint>
#include <string>

#include "core/graph/layout.h"

namespace weft {

// Matrices are dense and row-major. Each line gives the operands in order, then the factors. With
// a beta of 0 the result's old contents are ignored, NaNs too. Any extent may be 0.
enum class Routine : uint8_t {
  kGemm,  // a b c; alpha beta. c is m x n, and k the inner extent. f16 and bf16 have f32 factors.
  kGemv,  // a x y; alpha beta. a is m x n as stored.
  kSyrk,  // a c; alpha beta. c is n x n; a is n x k, or k x n if trans_a. The other triangle stays.
  kTrsm,  // a b; alpha. b is m x n.
  kPotrf,  // a, which is n x n. The other triangle stays.
  kFft,    // x y, both c64 or c128: m transforms of length n, along the last dimension.
  kIfft,   // The same, divided by n.
  kSpmv,   // row_start column value x y; alpha beta. m x n as stored, with k entries.
  kSort,   // keys, and values if there are any: n of them, ascending and stable, NaNs last.
  kScan,   // x y: n of them, inclusive.
};

struct CallSpec {
  Routine routine = Routine::kGemm;
  DType dtype = DType::kF32;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool trans_a = false;  // Also `trans`.
  bool trans_b = false;
  bool upper = false;
  bool right = false;
  bool unit = false;
  DType index_dtype = DType::kI32;  // spmv: i32 or i64.
  uint32_t value_bytes = 0;         // sort: 0, 1, 2, 4, 8 or 16.
  std::string op;                   // scan: sum, product, min or max.
};

constexpr DType FactorType(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBf16 ? DType::kF32 : dtype;
}

// One argument of a captured function.
struct CaptureArgument {
  uint32_t at = 0;  // In the argument bytes.
  uint32_t bytes = 0;
  bool is_data = false;  // If so, those bytes are its address.
  DType dtype = DType::kStruct;
  Extents shape;
};

}  // namespace weft
