#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace weft::test {

// Uses none of the standard distributions, which differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Between(int64_t low, int64_t high) { return low + Bits() % (high - low + 1); }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  template <typename Range>
  auto& Among(Range& choices) {
    return choices[Between(0, choices.size() - 1)];
  }
  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace weft::test
