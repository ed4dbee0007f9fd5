// Sees a sequence of launches as work on one grid of cells, in which each array that they write has
// an element for each cell, and each thread writes only its own cell's.
#pragma once

#include <optional>
#include <vector>

#include "core/plan/specialise/candidates.h"

namespace weft {

// SpecialisedKernel::Tiling has the meaning of these numbers.
struct CellGrid {
  int64_t Pitch(size_t level) const {
    return level == 0 ? 1 : domain[0] * (level == 1 ? 1 : domain[1]);
  }

  int64_t cells = 0;
  Coordinates domain = {1, 1, 1};
};

// One candidate's part.
struct CellStage {
  struct Use {
    BufferId buffer{};
    const ArrayFootprint* footprint = nullptr;
    Coordinates radius{};  // The farthest cell that it loads.
    bool is_whole = true;  // Each access is of a whole element.
  };

  SpecialisedKernel::Stage stage;  // With only its origin and axes.
  std::vector<Use> uses;           // Of the arrays that the sequence writes.
  Coordinates edge{};
  bool wraps = false;
};

struct CellSequence {
  CellGrid grid;
  std::vector<CellStage> stages;  // For as many of the first candidates as fit.
};

CellSequence FindCells(Candidates candidates, const Plan& plan);

}  // namespace weft
