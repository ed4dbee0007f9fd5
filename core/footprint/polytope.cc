#include "core/footprint/polytope.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace weft {
namespace {

constexpr size_t kMaxInequalities = 96;
constexpr int kTriesForAPoint = 48;

// Returns a * x + b * y, unless that is too large.
std::optional<LinearForm> Combine(int64_t a, const LinearForm& x, int64_t b, const LinearForm& y,
                                  size_t count) {
  bool fits = true;
  const auto combine = [&](int64_t first, int64_t second) {
    const Int128 sum = Int128{a} * first + Int128{b} * second;
    fits &= sum > INT64_MIN && sum <= INT64_MAX;
    return static_cast<int64_t>(sum);
  };
  LinearForm result = LinearForm::Constant(combine(x.constant, y.constant));
  for (size_t at = 0; at < count; ++at) result.steps[at] = combine(x.steps[at], y.steps[at]);
  return fits ? std::optional(result) : std::nullopt;
}

int64_t Wrap(uint64_t bits) { return static_cast<int64_t>(bits); }
uint64_t Bits(int64_t value) { return static_cast<uint64_t>(value); }

}  // namespace

LinearForm LinearForm::Variable(size_t number) {
  LinearForm form;
  form.steps[number] = 1;
  return form;
}

int64_t LinearForm::At(const Point& point) const {
  uint64_t sum = constant;
  for (size_t at = 0; at < kMaxVariables; ++at) sum += Bits(steps[at]) * Bits(point[at]);
  return Wrap(sum);
}

LinearForm operator+(LinearForm a, const LinearForm& b) {
  for (size_t at = 0; at < kMaxVariables; ++at)
    a.steps[at] = Wrap(Bits(a.steps[at]) + Bits(b.steps[at]));
  return a + b.constant;
}

LinearForm operator+(LinearForm a, int64_t b) {
  a.constant = Wrap(Bits(a.constant) + Bits(b));
  return a;
}

LinearForm operator*(LinearForm a, int64_t factor) {
  for (int64_t& step : a.steps) step = Wrap(Bits(step) * Bits(factor));
  a.constant = Wrap(Bits(a.constant) * Bits(factor));
  return a;
}

Int128 FloorDivide(Int128 a, Int128 b) {
  if (b == 1) return a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::optional<size_t> Polytope::AddVariable(int64_t least, int64_t most) {
  if (count_ == kMaxVariables) return std::nullopt;
  least_[count_] = least;
  most_[count_] = most;
  is_empty_ |= least > most;
  return count_++;
}

Interval Polytope::Hull(const LinearForm& form) const {
  // Terms are cut off here, on the safe side, so that their sum fits.
  constexpr Int128 kHuge = Int128{1} << 100;
  Interval hull = {form.constant, form.constant};
  bool is_huge = false;
  for (size_t at = 0; at < count_; ++at) {
    const Int128 step = form.steps[at];
    if (step == 0) continue;
    const Int128 low = step * (step > 0 ? least_[at] : most_[at]);
    const Int128 high = step * (step > 0 ? most_[at] : least_[at]);
    is_huge |= std::min(low, high) < -kHuge || std::max(low, high) > kHuge;
    if (!is_huge) hull = {hull.least + low, hull.most + high};
  }
  return is_huge ? Interval{-kHuge * kMaxVariables, kHuge * kMaxVariables} : hull;
}

void Polytope::Require(LinearForm form) {
  const Interval hull = Hull(form);
  is_empty_ |= hull.most < 0;
  if (is_empty_ || hull.least >= 0) return;
  int64_t divisor = 0;
  size_t used = 0;
  size_t last = 0;
  for (size_t at = 0; at < count_; ++at) {
    if (form.steps[at] == 0) continue;
    if (form.steps[at] == INT64_MIN) {
      has_dropped_ = true;
      return;
    }
    if (divisor != 1) divisor = std::gcd(divisor, form.steps[at]);
    ++used;
    last = at;
  }
  if (divisor > 1) {
    for (size_t at = 0; at <= last; ++at) form.steps[at] /= divisor;
    form.constant = static_cast<int64_t>(FloorDivide(form.constant, divisor));
  }
  if (used == 1 && form.constant != INT64_MIN) {
    if (form.steps[last] > 0) least_[last] = std::max(least_[last], -form.constant);
    if (form.steps[last] < 0) most_[last] = std::min(most_[last], form.constant);
    is_empty_ = least_[last] > most_[last];
  } else if (const auto twin = std::ranges::find(inequalities_, form.steps, &LinearForm::steps);
             twin != inequalities_.end()) {
    twin->constant = std::min(twin->constant, form.constant);
  } else if (inequalities_.size() < kMaxInequalities) {
    inequalities_.push_back(form);
  } else {
    has_dropped_ = true;
  }
}

void Polytope::Eliminate(size_t variable) {
  const LinearForm own = LinearForm::Variable(variable);
  std::vector<LinearForm> lower;
  std::vector<LinearForm> upper = {-own + most_[variable]};
  if (least_[variable] != INT64_MIN) lower.push_back(own + -least_[variable]);
  std::erase_if(inequalities_, [&](const LinearForm& form) {
    if (form.steps[variable] != 0) (form.steps[variable] > 0 ? lower : upper).push_back(form);
    return form.steps[variable] != 0;
  });
  // If there are too many, those that are dropped come from the variable's own bounds.
  for (auto low = lower.rbegin(); low != lower.rend(); ++low) {
    for (auto high = upper.rbegin(); high != upper.rend() && !is_empty_; ++high) {
      const int64_t a = low->steps[variable];
      const int64_t b = -high->steps[variable];
      const int64_t divisor = std::gcd(a, b);
      if (const auto sum = Combine(b / divisor, *low, a / divisor, *high, count_)) Require(*sum);
    }
  }
}

// A variable whose steps are small goes first: with steps of 1, rounding loses nothing.
void Polytope::EliminateAllBut(std::optional<size_t> kept) {
  while (!is_empty_) {
    std::optional<size_t> best;
    std::pair<int64_t, int> best_cost;
    for (size_t at = 0; at < count_; ++at) {
      int counts[2] = {};
      int64_t largest[2] = {};
      for (const LinearForm& form : inequalities_) {
        if (form.steps[at] == 0) continue;
        const int side = form.steps[at] > 0 ? 1 : 0;
        ++counts[side];
        largest[side] = std::max(largest[side], std::abs(form.steps[at]));
      }
      const std::pair cost(std::max<int64_t>(1, std::min(largest[0], largest[1])),
                           counts[0] * counts[1]);
      if (at == kept || counts[0] + counts[1] == 0 || (best && cost >= best_cost)) continue;
      best = at;
      best_cost = cost;
    }
    if (!best) return;
    Eliminate(*best);
  }
}

bool Polytope::IsEmpty() const {
  if (is_empty_ || inequalities_.empty()) return is_empty_;
  Polytope copy = *this;
  copy.EliminateAllBut(std::nullopt);
  return copy.is_empty_;
}

bool Polytope::IsNeverNegative(const LinearForm& form) const {
  if (is_empty_ || Hull(form).least >= 0) return true;
  if (inequalities_.empty() || std::ranges::contains(form.steps, INT64_MIN)) return false;
  LinearForm negative = -form;
  negative.constant = ~form.constant;
  Polytope copy = *this;
  copy.Require(negative);
  copy.EliminateAllBut(std::nullopt);
  return copy.is_empty_;
}

Interval Polytope::ProjectOnto(size_t variable) const {
  Polytope copy = *this;
  copy.EliminateAllBut(variable);
  return copy.is_empty_ ? Interval{0, -1} : copy.BoundsOf(variable);
}

Interval Polytope::Range(const LinearForm& form) const {
  const Interval hull = Hull(form);
  if (inequalities_.empty() || hull.least <= INT64_MIN || hull.most > INT64_MAX) return hull;
  Polytope copy = *this;
  const std::optional<size_t> value =
      copy.AddVariable(static_cast<int64_t>(hull.least), static_cast<int64_t>(hull.most));
  if (!value) return hull;
  copy.Require(form - LinearForm::Variable(*value));
  copy.Require(LinearForm::Variable(*value) - form);
  return copy.ProjectOnto(*value);
}

// Gives this variable and the later ones a value each.
bool Polytope::Pin(size_t variable, int& tries) {
  if (variable == count_) {
    return std::ranges::all_of(inequalities_,
                               [&](const LinearForm& form) { return Hull(form).least >= 0; });
  }
  if (least_[variable] == most_[variable]) return Pin(variable + 1, tries);
  constexpr int kValuesTried = 4;
  const Interval range = ProjectOnto(variable);
  for (Int128 value = range.least;
       value <= range.most && value < range.least + kValuesTried && --tries > 0; ++value) {
    Polytope copy = *this;
    copy.least_[variable] = copy.most_[variable] = static_cast<int64_t>(value);
    if (!copy.Pin(variable + 1, tries)) continue;
    *this = std::move(copy);
    return true;
  }
  return false;
}

std::optional<Point> Polytope::FindPoint() const {
  if (is_empty_ || has_dropped_) return std::nullopt;
  if (inequalities_.empty()) return least_;
  const bool has_corner = std::ranges::all_of(inequalities_, [&](const LinearForm& form) {
    const Interval hull = Hull(form);
    return hull.least >= INT64_MIN && hull.most <= INT64_MAX && form.At(least_) >= 0;
  });
  if (has_corner) return least_;
  Polytope copy = *this;
  int tries = kTriesForAPoint;
  return copy.Pin(0, tries) ? std::optional(copy.least_) : std::nullopt;
}

}  // namespace weft
