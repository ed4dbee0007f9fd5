#pragma once

#include "absl/status/statusor.h"
#include "bench/problem.h"
#include "client/cpp/connection.h"

namespace weft::bench {

// Microseconds a task, as a client sees it: the graph is registered once, over a session's data,
// and its runs are pipelined on one stream. A wrong answer is an error.
absl::StatusOr<double> TimeWeft(client::Connection& connection, Shape shape,
                                const v1::RunOptions& options);

}  // namespace weft::bench
