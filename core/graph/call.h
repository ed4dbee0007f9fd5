// Library calls and captures, as tasks and steps both describe them.
#pragma once

#include <cstdint>
#include <string>

#include "core/graph/layout.h"

namespace weft {

enum class ScanOp : uint8_t { kSum, kProduct, kMin, kMax };

// server/daemon/check/calls lists the routines, and says what each one's operands and fields are.
// Any extent may be 0.
struct CallSpec {
  std::string name;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  uint32_t value_bytes = 0;  // Of an element that the routine only moves.
  DType dtype = DType::kF32;
  DType index_dtype = DType::kI32;
  bool trans_a = false;  // Also `trans`.
  bool trans_b = false;
  bool upper = false;
  bool right = false;
  bool unit = false;
  ScanOp op = ScanOp::kSum;
  uint8_t axes = 0;       // A bit for each dimension.
  bool may_fail = false;  // On account of its operands' values.
  // Its library waits for the device, so no CUDA graph can have it.
  bool waits = false;

  // Whether it stands for a copy or a fill task, or packs a view.
  bool IsMove() const { return name == "copy" || name == "fill" || name == "transpose"; }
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
