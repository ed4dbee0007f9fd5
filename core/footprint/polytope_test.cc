#include "core/footprint/polytope.h"

#include <gtest/gtest.h>

#include <random>

namespace weft {
namespace {

TEST(Polytope, AgreesWithTryingEveryPoint) {
  std::mt19937 dice(1);
  const auto within = [&](int size) {
    return static_cast<int64_t>(dice() % (2 * size + 1)) - size;
  };
  const auto random_form = [&] {
    return LinearForm{{within(4), within(4), within(9)}, within(12)};
  };
  int empty = 0, proved_empty = 0, occupied = 0, found = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Polytope polytope;
    for (int variable = 0; variable < 3; ++variable) polytope.AddVariable(-3, 4);
    std::vector<LinearForm> forms(1 + dice() % 5);
    for (LinearForm& form : forms) polytope.Require(form = random_form());
    const auto holds = [&](const Point& point) {
      return std::ranges::all_of(forms,
                                 [&](const LinearForm& form) { return form.At(point) >= 0; });
    };
    const LinearForm asked = random_form();
    const Interval range = polytope.Range(asked);
    const bool is_never_negative = polytope.IsNeverNegative(asked);
    bool has_point = false;
    for (int number = 0; number < 512; ++number) {
      const Point point = {number % 8 - 3, number / 8 % 8 - 3, number / 64 - 3};
      if (!holds(point)) continue;
      has_point = true;
      ASSERT_TRUE(range.least <= asked.At(point) && asked.At(point) <= range.most);
      ASSERT_TRUE(!is_never_negative || asked.At(point) >= 0);
    }
    ASSERT_FALSE(has_point && polytope.IsEmpty());
    const std::optional<Point> point = polytope.FindPoint();
    ASSERT_TRUE(!point || (has_point && holds(*point)));
    ++(has_point ? occupied : empty);
    found += point.has_value();
    proved_empty += polytope.IsEmpty();
  }
  EXPECT_GT(proved_empty, 0.95 * empty);
  EXPECT_GT(found, 0.95 * occupied);
}

}  // namespace
}  // namespace weft
