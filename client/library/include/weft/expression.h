// Integers that are known only when a job runs, and the slices that they can bound.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "weft/types.h"

namespace weft::inline library {

class Data;
template <Element T>
class Array;

// A graph's parameter, or the index of one of its loops.
struct Variable {
  std::string name;
};

template <Element T>
struct Parameter : Variable {};

// An i64 that the daemon works out as the job runs, from numbers, integer parameters, loops'
// indices and data that is one integer. A new value builds nothing.
class Expression {
 public:
  template <std::integral T>
  Expression(T number) : number_(static_cast<int64_t>(number)) {}
  Expression(const Variable& variable);
  template <std::integral T>
  Expression(const Array<T>& scalar) : Expression(Of(scalar)) {}

 private:
  friend struct Internals;
  static Expression Of(const Data& scalar);

  int64_t number_ = 0;
  std::shared_ptr<const detail::ExpressionState> state_;  // Null for a number.
};

// These mean what they do for int64_t, but an overflow or a division by zero fails the job.
Expression operator+(const Expression& a, const Expression& b);
Expression operator-(const Expression& a, const Expression& b);
Expression operator*(const Expression& a, const Expression& b);
Expression operator/(const Expression& a, const Expression& b);
Expression operator%(const Expression& a, const Expression& b);
Expression Cdiv(const Expression& a, const Expression& b);  // a / b, rounded up.
Expression Min(const Expression& a, const Expression& b);
Expression Max(const Expression& a, const Expression& b);

// What a slice takes of one dimension: `{}` for all, `{begin, end}`, `{begin, end, step}`, or one
// position, which drops the dimension. A negative step goes down from end - 1.
struct Index {
  Index() = default;
  template <std::convertible_to<Expression> T>
  Index(const T& position) : at(position) {}
  Index(Expression from, Expression to, int64_t by = 1)
      : begin(std::move(from)), end(std::move(to)), step(by) {}
  Index(Range range) : Index(range.begin, range.end) {}

  std::optional<Expression> at;
  std::optional<Expression> begin;
  std::optional<Expression> end;
  int64_t step = 1;
};

}  // namespace weft::inline library
