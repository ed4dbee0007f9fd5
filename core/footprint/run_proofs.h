// An index that depends on a parameter can't be proved when its graph is compiled. It often can be
// once a run gives the values, and that run then needs no checks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/footprint/known_footprints.h"
#include "core/graph/graph.h"

namespace weft {

// The checked kernels that have a task with an integer parameter, in order.
std::vector<KernelId> KernelsThatRunsMayProve(const Graph& graph);

class RunProofs {
 public:
  explicit RunProofs(const Graph& graph);

  // Of the kernels that have an unchecked form, returns in order those whose tasks all stay inside
  // their operands. `parameters` has kParameterBytes for each of the graph's.
  const std::vector<KernelId>& Proved(std::string_view parameters);

 private:
  struct Subject {
    TaskId task;
    std::vector<LoopCount> loops;
  };

  bool StaysInside(const Subject& subject);

  const Graph& graph_;
  std::vector<Subject> subjects_;  // They are grouped by kernel.
  std::string parameters_;
  std::vector<KernelId> proved_;  // With those.
  KnownFootprints known_;
  Launch launch_;
};

}  // namespace weft
