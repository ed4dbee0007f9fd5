// sort, scan and select.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

// Calls `visit` with a number of the type.
void WithNumberType(DType dtype, auto visit) {
  // clang-format off
  switch (dtype) {
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kU64: return visit(uint64_t{});
    case DType::kF32: return visit(float{});
    default: return visit(double{});
  }
  // clang-format on
}

// An unsigned number that sorts as the key should: NaNs last, and the two zeros alike.
template <typename T>
uint64_t Rank(T key) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(key)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(key == 0 ? 0.0 : key);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(key) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

using Order = std::vector<std::pair<uint64_t, int64_t>>;  // Pairs of a rank and an original index.

void Permute(const Order& order, char* elements, size_t bytes) {
  const std::string old(elements, order.size() * bytes);
  for (size_t i = 0; i < order.size(); ++i) {
    std::memcpy(elements + i * bytes, old.data() + order[i].second * bytes, bytes);
  }
}

// A GPU adds as a tree. A running sum is as exact only if it is kept in a wider type.
template <typename T>
void SumInWiderType(const T* x, int64_t n, T* y) {
  std::conditional_t<std::is_same_v<T, float>, double, long double> sum = -0.0;
  for (int64_t i = 0; i < n; ++i) y[i] = static_cast<T>(sum += x[i]);
}

template <typename T>
void Scan(ScanOp op, const T* x, int64_t n, T* y) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto scan = [&](auto combine) { std::partial_sum(x, x + n, y, combine); };
  if (op == ScanOp::kSum && std::is_floating_point_v<T>) {
    SumInWiderType(x, n, y);
  } else if (op == ScanOp::kSum) {
    scan([](Wrapping a, Wrapping b) { return static_cast<T>(a + b); });
  } else if (op == ScanOp::kProduct) {
    scan([](Wrapping a, Wrapping b) { return static_cast<T>(a * b); });
  } else if (op == ScanOp::kMin) {
    scan([](T a, T b) { return b < a || std::isnan(a) ? b : a; });
  } else {
    scan([](T a, T b) { return b > a || std::isnan(a) ? b : a; });
  }
}

absl::Status RunSort(const Call& call) {
  Order order(call.spec.n);
  WithNumberType(call.spec.dtype, [&]<typename T>(T) {
    for (int64_t i = 0; i < call.spec.n; ++i) order[i] = {Rank(call.operand<T>(0)[i]), i};
  });
  std::ranges::sort(order);
  Permute(order, call.operand<char>(0), DTypeBytes(call.spec.dtype));
  if (call.spec.value_bytes > 0) Permute(order, call.operand<char>(1), call.spec.value_bytes);
  return absl::OkStatus();
}

absl::Status RunScan(const Call& call) {
  WithNumberType(call.spec.dtype, [&]<typename T>(T) {
    Scan(call.spec.op, call.operand<T>(0), call.spec.n, call.operand<T>(1));
  });
  return absl::OkStatus();
}

absl::Status RunSelect(const Call& call) {
  const CallSpec& spec = call.spec;
  int64_t count = 0;
  WithNumberType(spec.dtype == DType::kBool ? DType::kU8 : spec.dtype, [&]<typename T>(T) {
    for (int64_t row = 0; row < spec.n; ++row) {
      if (call.operand<T>(1)[row] == 0 || count++ >= spec.m) continue;
      std::copy_n(call.operand<char>(0) + row * spec.value_bytes, spec.value_bytes,
                  call.operand<char>(2) + (count - 1) * spec.value_bytes);
    }
  });
  std::memcpy(call.operands[3], &count, DTypeBytes(spec.index_dtype));
  return count <= spec.m ? absl::OkStatus() : absl::FailedPreconditionError(OutputIsFull(spec));
}

const Routine kRoutines[] = {{"sort", RunSort}, {"scan", RunScan}, {"select", RunSelect}};

}  // namespace
}  // namespace weft::cpu
