// The jobs that are raced, and what their answers may be. Each takes the stored array "x" through
// `n` passes of x = 5 x + p and then one more, so any order but the right one shows.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>

#include "client/transport/job_result.h"
#include "weft/v1/graph.pb.h"

namespace weft::test {

enum class Shape : uint8_t {
  kStraight,  // One kernel makes the n passes.
  kSpread,    // The same, and the last pass is on another device.
  kLoop,      // A loop of tasks makes them.
  kTalking,   // An emit, a signal and an await come before the last pass.
};
constexpr int kShapes = 4;

using Words = std::array<uint32_t, 8>;

v1::Layout RaceLayout();
v1::Graph RaceGraph(Shape shape, int devices);

struct RaceJob {
  Shape shape = Shape::kStraight;
  int64_t n = 0;
  uint32_t p = 0;
  bool atomic = false;
  double deadline_seconds = 0;

  v1::RunOptions Options() const;
};

// Every value that "x" may have, given all that the daemon has said. Each method takes what it said
// next, and throws if that can't be so.
class Possibilities {
 public:
  void Set(const Words& value) { values_ = {value}; }
  bool MayBeFailed() const { return values_.contains(std::nullopt); }

  // Without `has_values`, its emits and outputs went to nobody.
  void Succeeded(const RaceJob& job, const client::JobResult& result, bool has_values);
  void RefusedForFailedData();
  void Interrupted(const RaceJob& job, const client::JobResult& result);
  void Downloaded(const client::Array& array);

 private:
  using Values = std::set<std::optional<Words>>;  // Nothing stands for failed data.

  void Become(Values values, const char* otherwise);

  Values values_;
};

}  // namespace weft::test
