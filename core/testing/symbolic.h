// Two ways to run a Sketch on symbolic values, one number for each array: task by task as written,
// and step by step as planned. A task's results are a hash of its number and of all that it reads.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "core/testing/sketch.h"

namespace weft {

struct Outcome {
  std::vector<uint64_t> emits;
  std::vector<uint64_t> outputs;
  std::vector<std::vector<uint64_t>> stored;  // For each array, the value of each valid instance.
};

// Gives each stored array one value.
Outcome Interpret(const Sketch& sketch);
// Runs each block's steps in a random order that its edges allow.
Outcome Simulate(const Sketch& sketch, std::mt19937& random);
// Likewise, but it is suspended at some of its stops, and planned anew each time from only what a
// suspended job keeps. It adds their number to `suspensions`.
Outcome SimulateWithSuspensions(Sketch sketch, std::mt19937& random, int& suspensions);

}  // namespace weft
