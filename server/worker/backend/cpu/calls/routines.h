// What the CPU's library routines are written with.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "core/plan/plan.h"

namespace weft::cpu {

struct Call {
  const CallStep& step;
  const CallSpec& spec;
  const std::vector<void*>& operands;
  std::span<const void* const> factors;

  template <typename T>
  T* operand(int index) const {
    return static_cast<T*>(operands[index]);
  }
  // The calls of a batch have the same shapes and strides.
  const CallOperand& array(int index) const { return step.operands[index]; }
  int last() const { return static_cast<int>(operands.size()) - 1; }
  std::complex<double> alpha() const;
  std::complex<double> beta() const;
};

// Defining one of these adds a routine. It is never given a call with nothing to write.
struct Routine {
  using Run = absl::Status(const Call&);

  Routine(std::string_view name, Run* run);
};

template <typename T>
constexpr bool kIsComplex = !std::is_arithmetic_v<T>;

template <typename T>
T FactorAs(std::complex<double> factor) {
  if constexpr (kIsComplex<T>) {
    return T(factor);
  } else {
    return static_cast<T>(factor.real());
  }
}

// With a factor of 0 the old values are ignored, NaNs too.
template <typename T>
void Scale(T* values, int64_t count, T factor) {
  for (int64_t i = 0; i < count; ++i) values[i] = factor == T(0) ? T(0) : factor * values[i];
}

// Calls `visit` with a number of the type, which is f32, f64, c64 or c128.
absl::Status WithFloatType(DType dtype, auto visit) {
  if (dtype == DType::kF32) return visit(float{});
  if (dtype == DType::kF64) return visit(double{});
  return dtype == DType::kC64 ? visit(std::complex<float>()) : visit(std::complex<double>());
}

// Of one function for each of those types, in their order.
template <typename T>
auto Pick(auto... functions) {
  constexpr size_t kIndex =
      (kIsComplex<T> ? 2 : 0) + (sizeof(std::real(T())) == sizeof(double) ? 1 : 0);
  return std::get<kIndex>(std::tuple(functions...));
}

}  // namespace weft::cpu
