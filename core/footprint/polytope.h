// The whole points that meet some linear inequalities. Questions are answered by Fourier-Motzkin
// elimination, with each inequality rounded to whole numbers. What would overflow or grow too large
// is dropped, so the set may seem larger than it is, but never smaller.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace weft {

constexpr size_t kMaxVariables = 24;
using Point = std::array<int64_t, kMaxVariables>;

// Its arithmetic wraps around at 64 bits, as a register's does.
struct LinearForm {
  static LinearForm Constant(int64_t value) { return {.constant = value}; }
  static LinearForm Variable(size_t number);

  bool is_constant() const { return steps == Point{}; }
  int64_t At(const Point& point) const;
  bool operator==(const LinearForm&) const = default;

  Point steps{};
  int64_t constant = 0;
};

LinearForm operator+(LinearForm a, const LinearForm& b);
LinearForm operator+(LinearForm a, int64_t b);
LinearForm operator*(LinearForm a, int64_t factor);
inline LinearForm operator-(const LinearForm& a) { return a * -1; }
inline LinearForm operator-(const LinearForm& a, const LinearForm& b) { return a + -b; }

__extension__ using Int128 = __int128;
Int128 FloorDivide(Int128 a, Int128 b);

struct Interval {
  Int128 least = 0;
  Int128 most = 0;
};

class Polytope {
 public:
  // Returns nothing if there is no room for another.
  std::optional<size_t> AddVariable(int64_t least, int64_t most);
  size_t variable_count() const { return count_; }
  Interval BoundsOf(size_t variable) const { return {least_[variable], most_[variable]}; }
  const std::vector<LinearForm>& inequalities() const { return inequalities_; }

  // Keeps the points at which the form isn't negative.
  void Require(LinearForm form);

  // The form's values over the variables' own bounds. This is quick.
  Interval Hull(const LinearForm& form) const;
  Interval Range(const LinearForm& form) const;
  // These say true only if it is sure.
  bool IsEmpty() const;
  bool IsPlainlyEmpty() const { return is_empty_; }
  bool IsNeverNegative(const LinearForm& form) const;
  // Prefers low values of the early variables. It may miss a point, and never gives a false one.
  std::optional<Point> FindPoint() const;

 private:
  void EliminateAllBut(std::optional<size_t> kept);
  void Eliminate(size_t variable);
  Interval ProjectOnto(size_t variable) const;
  bool Pin(size_t variable, int& tries);

  size_t count_ = 0;
  Point least_{};
  Point most_{};
  std::vector<LinearForm> inequalities_;  // Each has two variables or more.
  bool is_empty_ = false;
  bool has_dropped_ = false;
};

}  // namespace weft
