#pragma once

// The stencil, its right answer and its timing, the same for every runner. C++17, for nvcc.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace weft::bench {

inline constexpr int kElements = 128;  // of an array, and threads of a task

// The arrays that a task reads and writes.
struct Task {
  int left, middle, right, out;
};

// Two rows of `width` arrays, each a ring. A step reads one row and writes the other.
struct Shape {
  int width, steps;

  int arrays() const { return 2 * width; }

  std::vector<Task> Tasks() const {
    std::vector<Task> tasks;
    for (int step = 0; step < steps; ++step) {
      const int from = step % 2 * width;
      const int to = width - from;
      for (int x = 0; x < width; ++x) {
        tasks.push_back({from + (x + width - 1) % width, from + x, from + (x + 1) % width, to + x});
      }
    }
    return tasks;
  }
};

// Every array's elements, one array after another.
using Values = std::vector<uint32_t>;

inline Values InitialValues(Shape shape) {
  Values values(static_cast<size_t>(shape.arrays()) * kElements);
  uint32_t state = 1;
  for (uint32_t& value : values) value = state = state * 1664525 + 1013904223;
  return values;
}

// The coefficients' sum is odd, so a step loses nothing and an early mistake stays to the end.
inline Values ExpectedValues(Shape shape, int runs) {
  Values values = InitialValues(shape);
  const auto array = [&](int index) { return &values[static_cast<size_t>(index) * kElements]; };
  const std::vector<Task> tasks = shape.Tasks();
  for (int run = 0; run < runs; ++run) {
    for (const Task& task : tasks) {
      const uint32_t* left = array(task.left);
      const uint32_t* middle = array(task.middle);
      const uint32_t* right = array(task.right);
      uint32_t* __restrict out = array(task.out);
      for (int i = 0; i < kElements; ++i) out[i] = 3 * left[i] + 5 * middle[i] + 7 * right[i] + 1;
    }
  }
  return values;
}

// Microseconds a task, the median of several batches; nothing if the answer is wrong.
// `run(n)` submits n runs of the graph back to back, then waits. `download()` returns the Values.
template <typename Run, typename Download>
std::optional<double> Measure(Shape shape, Run run, Download download) {
  constexpr int kBatches = 5;
  constexpr double kMostRuns = 500;
  constexpr double kBatchSeconds = 1;

  int runs_done = 0;
  const auto seconds_a_run = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    run(runs);
    runs_done += runs;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  };

  seconds_a_run(3);  // compiles, instantiates and uploads
  const int runs = static_cast<int>(std::clamp(kBatchSeconds / seconds_a_run(3), 3.0, kMostRuns));
  std::vector<double> seconds(kBatches);
  for (double& batch : seconds) batch = seconds_a_run(runs);

  if (download() != ExpectedValues(shape, runs_done)) return std::nullopt;
  std::sort(seconds.begin(), seconds.end());
  return seconds[kBatches / 2] * 1e6 / (shape.width * shape.steps);
}

}  // namespace weft::bench
