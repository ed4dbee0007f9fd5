#include "core/footprint/thread_footprint.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace weft {
namespace {

std::vector<Coordinates> ThreadsOf(const ThreadBox& box) {
  std::vector<Coordinates> threads;
  for (int64_t z = box.first[2]; z <= box.last[2]; ++z) {
    for (int64_t y = box.first[1]; y <= box.last[1]; ++y) {
      for (int64_t x = box.first[0]; x <= box.last[0]; ++x) threads.push_back({x, y, z});
    }
  }
  return threads;
}

bool Meet(const Touch& a, const Touch& b) {
  const auto start = [](const Touch& touch, const Coordinates& thread) {
    return std::inner_product(thread.begin(), thread.end(), touch.steps.begin(), int64_t{0});
  };
  for (const Coordinates& one : ThreadsOf(a.box)) {
    for (const Coordinates& other : ThreadsOf(b.box)) {
      const int64_t apart = start(a, one) - start(b, other);
      if (one != other && apart + a.begin < b.end && b.begin < apart + a.end) return true;
    }
  }
  return false;
}

TEST(ThreadFootprints, NeverMissAMeetingAndMostlyRuleOutTheRest) {
  std::mt19937 dice(1);
  const auto between = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(dice);
  };
  const auto any_steps = [&] {
    return Coordinates{between(-4, 4), between(-24, 24), between(-90, 90)};
  };
  const auto any_touch = [&](const Coordinates& steps) {
    Touch touch = {.steps = steps, .begin = between(0, 1) * between(-40, 40)};
    touch.end = touch.begin + between(1, 4);
    for (size_t d = 0; d < 3; ++d) {
      touch.box.first[d] = between(0, 2);
      touch.box.last[d] = touch.box.first[d] + between(0, 3);
    }
    return touch;
  };
  int apart = 0;
  int proved = 0;
  for (int round = 0; round < 50'000; ++round) {
    const Touch a = any_touch(any_steps());
    const Touch b = any_touch(between(0, 3) == 0 ? any_steps() : a.steps);
    const bool may_meet = MayMeetAcrossThreads(a, b);
    const bool meets = Meet(a, b);
    ASSERT_TRUE(may_meet || !meets) << round;
    apart += !meets;
    proved += !may_meet;
  }
  EXPECT_GT(proved, apart / 2);
}

}  // namespace
}  // namespace weft
