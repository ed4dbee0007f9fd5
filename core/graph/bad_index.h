// The error for an access outside an operand, whether it is found before the run or during it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/graph/graph.h"

namespace weft {

struct BadIndex {
  bool stores = false;
  std::optional<uint32_t> dimension;  // Without one, `index` is an offset in bytes.
  int64_t index = 0;
  std::string when;  // Such as " when i = 3", or empty.
};

absl::Status BadIndexError(const Graph& graph, TaskId task, const Operand& operand,
                           const BadIndex& bad);
absl::Status FrozenError(const Graph& graph, TaskId task, PieceRef data);

}  // namespace weft
