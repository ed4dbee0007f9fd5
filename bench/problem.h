#pragma once

// Graphs of small tasks, their right answers and their timing, the same for every runner. C++17,
// for nvcc.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#ifndef __CUDACC__
#define __host__
#define __device__
#endif
#include "bench/cells.cuh"

namespace weft::bench {

inline constexpr int kElements = 128;  // of an array, and threads of a task
inline constexpr int kKinds = 8;       // of Cell
inline constexpr int kInputs = 4;      // that a changing problem's runs take in turn
inline constexpr unsigned kBusyFactor = 1664525;

// Which tasks of the step before a task depends on, after Task Bench.
enum class Pattern : int { kStencil, kFft, kTree, kSweep, kRandom };

struct Task {
  static constexpr int kForced = kKinds;
  static constexpr int kBusy = kKinds + 1;

  int kernel;                    // A kind of cell, or one of those two.
  int left, middle, right, out;  // Arrays.
};

// Rows of `width` arrays. A step reads one row and writes the next, and the last row is followed by
// the first. A stencil has two rows and one kernel; the other patterns a row a step and eight.
struct Problem {
  int width = 0;
  int steps = 0;
  Pattern pattern = Pattern::kStencil;
  int rounds = 0;    // With any, the tasks are busy for so long.
  int changing = 0;  // If 1, the first step adds an input times a gain, both new at each run.
  int first = 0;     // The column that each step lists first, which makes it another graph.

  int rows() const { return pattern == Pattern::kStencil ? 2 : steps; }
  int arrays() const { return rows() * width; }

  // For a command line.
  std::string Text() const {
    std::string text;
    for (const int number : {width, steps, static_cast<int>(pattern), rounds, changing}) {
      text += std::to_string(number) + ",";
    }
    return text;
  }
  static Problem FromText(const char* text) {
    std::vector<int> numbers;
    for (char* end = nullptr; *text != '\0'; text = end + 1) {
      numbers.push_back(static_cast<int>(std::strtol(text, &end, 10)));
    }
    return {numbers.at(0), numbers.at(1), static_cast<Pattern>(numbers.at(2)), numbers.at(3),
            numbers.at(4)};
  }

  std::vector<Task> Tasks() const {
    std::vector<Task> tasks;
    std::minstd_rand random;
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    int stride = 1;
    for (int step = 0; step < steps; ++step, stride = 2 * stride < width ? 2 * stride : 1) {
      const int from = step % rows() * width;
      const int to = (step + 1) % rows() * width;
      for (int column = 0; column < width; ++column) {
        const int x = (first + column) % width;
        const auto add = [&](int left, int middle, int right) {
          const int kernel = rounds > 0                     ? Task::kBusy
                             : changing != 0 && step == 0   ? Task::kForced
                             : pattern == Pattern::kStencil ? 0
                                                            : below(kKinds);
          // A sweep ends where the next begins, or its answer wouldn't depend on every run.
          const int out = pattern == Pattern::kSweep && step == steps - 1 ? 0 : to + x;
          tasks.push_back({kernel, from + left, from + middle, from + right, out});
        };
        if (pattern == Pattern::kStencil) {
          add((x + width - 1) % width, x, (x + 1) % width);
        } else if (pattern == Pattern::kFft) {
          add(x >= stride ? x - stride : x, x, x + stride < width ? x + stride : x);
        } else if (pattern == Pattern::kTree) {
          if (x >> std::min(step, 30) == 0) add(x / 2, x / 2, x / 2);
        } else if (pattern == Pattern::kSweep) {
          if (x <= step && x >= step + width - steps) add(std::max(x - 1, 0), x, x);
        } else {
          const int left = below(width);
          add(left, x, below(width));
        }
      }
    }
    return tasks;
  }
};

// Every array's elements, one array after another.
using Values = std::vector<uint32_t>;

// No element depends on another place in the arrays, and an array has only this many different
// ones, so the host needs little time for the answer.
inline constexpr int kLanes = 8;

inline Values RandomLanes(int arrays, uint32_t seed) {
  Values lanes(static_cast<size_t>(arrays) * kLanes);
  std::generate(lanes.begin(), lanes.end(), std::mt19937(seed));
  return lanes;
}

inline Values Spread(const Values& lanes) {
  Values values;
  for (size_t array = 0; array < lanes.size(); array += kLanes) {
    for (int i = 0; i < kElements; ++i) values.push_back(lanes[array + (i + i / 7) % kLanes]);
  }
  return values;
}

inline Values InitialValues(const Problem& problem) {
  return Spread(RandomLanes(problem.arrays(), 0));
}
inline Values InputValues(int number) { return Spread(RandomLanes(1, 1 + number)); }

// Run r, from 0, has the gain r and input r % kInputs.
inline Values ExpectedValues(const Problem& problem, int runs) {
  // All of a busy task's rounds together are one product and one sum.
  unsigned scale = 1;
  unsigned shift = 0;
  for (int round = 0; round < problem.rounds; ++round) {
    scale *= kBusyFactor;
    shift = (shift + round) * kBusyFactor;
  }
  Values lanes = RandomLanes(problem.arrays(), 0);
  const std::vector<Task> tasks = problem.Tasks();
  for (int run = 0; run < runs; ++run) {
    const Values input = RandomLanes(1, 1 + run % kInputs);
    for (const Task& task : tasks) {
      for (int i = 0; i < kLanes; ++i) {
        const auto at = [&](int array) -> uint32_t& { return lanes[array * kLanes + i]; };
        const unsigned cell = Cell(task.kernel < kKinds ? task.kernel : 0, at(task.left),
                                   at(task.middle), at(task.right));
        at(task.out) = scale * cell + shift + (task.kernel == Task::kForced ? run * input[i] : 0);
      }
    }
  }
  return Spread(lanes);
}

template <typename Work>
double MicrosecondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

// Microseconds a run, the median of several batches; nothing if the answer is wrong.
// `run(first, end)` submits those runs back to back, then waits. `download()` returns the Values.
// The timing starts once `run` has left `tuning` clear.
template <typename Run, typename Download>
std::optional<double> Measure(const Problem& problem, Run run, Download download,
                              const bool& tuning = false) {
  constexpr int kBatches = 5;
  constexpr double kMostRuns = 2000;
  constexpr double kBatchMicroseconds = 20'000;

  int done = 0;
  const auto time_a_run = [&](int runs) {
    done += runs;
    return MicrosecondsOf([&] { run(done - runs, done); }) / runs;
  };
  const auto runs_for = [&](double time) {
    return static_cast<int>(std::clamp(kBatchMicroseconds / time, 1.0, kMostRuns));
  };

  time_a_run(kInputs);  // compiles, instantiates and uploads
  do {
    // The host computes every run again for the check, so these are few.
    std::this_thread::sleep_for(std::chrono::milliseconds(tuning ? 10 : 0));
    time_a_run(kInputs);
  } while (tuning);
  const int runs = runs_for(time_a_run(runs_for(4 * time_a_run(1))));
  std::vector<double> times(kBatches);
  for (double& batch : times) batch = time_a_run(runs);

  if (download() != ExpectedValues(problem, done)) return std::nullopt;
  std::sort(times.begin(), times.end());
  return times[kBatches / 2];
}

}  // namespace weft::bench
