// The steps of one block that use parts of one buffer.
#pragma once

#include <cstdint>
#include <vector>

#include "core/graph/layout.h"
#include "core/plan/plan.h"

namespace weft {

// A box of the array that a buffer holds.
struct Part {
  BufferId buffer{};
  Box box;
  bool write = false;
};

class PartUsers {
 public:
  size_t size() const { return uses_.size(); }

  // Appends the steps that a use of this part must wait for.
  void AppendConflicts(const Part& part, std::vector<StepId>& after) const;
  // The same for a use of the whole buffer.
  void AppendConflicts(bool write, auto& after) const {
    for (const Use& use : uses_) {
      if (write || use.write) after.push_back(use.step);
    }
  }
  void Record(const Part& part, StepId step);

 private:
  struct Use {
    // The range of the box's first dimension, which settles most tests.
    int64_t begin = 0;
    int64_t end = 0;
    StepId step{};
    bool write = false;
    Box box;
  };

  std::vector<Use> uses_;
};

}  // namespace weft
