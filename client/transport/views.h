// What a client can tell about a view without asking the daemon.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/v1/graph.pb.h"

namespace weft::client {

// This stands for an extent that is known only when the job runs.
inline constexpr int64_t kLateExtent = -1;

// Returns the shape that `view` gives to data of `shape`. An error doesn't name the data.
absl::StatusOr<std::vector<int64_t>> ShapeAfter(const std::vector<int64_t>& shape,
                                                const v1::View& view);

}  // namespace weft::client
