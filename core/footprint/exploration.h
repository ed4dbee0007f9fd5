// What the two halves of Case share.
#pragma once

#include <vector>

#include "core/footprint/cases.h"

namespace weft {

// The cases are found depth first: each starts afresh, and repeats the choices of the one before
// up to the last that can go another way.
struct Case::Exploration {
  // Bounds the recursion and its work, even if the expressions form a cycle.
  class Descent {
   public:
    explicit Descent(Exploration& exploration)
        : depth_(++exploration.depth), steps_(++exploration.steps) {}
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;
    ~Descent() { --depth_; }

    bool is_too_deep() const { return depth_ > 200 || steps_ > 20'000; }

   private:
    int& depth_;
    int64_t steps_;
  };

  bool ignores_alternatives = false;
  std::vector<bool> choices;
  size_t next = 0;
  int depth = 0;
  int64_t steps = 0;
};

// The form with the smallest numbers that has the same low bits.
inline LinearForm LowBitsOf(LinearForm form, uint32_t bits) {
  const uint32_t spare = 64 - bits;
  for (int64_t& step : form.steps) step = step << spare >> spare;
  form.constant = form.constant << spare >> spare;
  return form;
}

}  // namespace weft
