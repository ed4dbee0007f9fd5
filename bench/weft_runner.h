// Runs Problems on Weft and on its peers. A wrong answer is an error.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "bench/problem.h"
#include "client/transport/connection.h"

namespace weft::bench {

// Microseconds a run, as a client sees it: the graph is registered once, over a session's data, and
// its runs are pipelined on one stream.
absl::StatusOr<double> TimeWeft(client::Connection& connection, const Problem& problem,
                                const std::vector<std::string>& disabled_passes = {});

// Microseconds from making the graph's message to having its result, for each of `count` graphs
// that the daemon has never seen. It has compiled the kernels, and the data is on the device.
// `after_each` is called while the daemon still has the graph.
absl::StatusOr<std::vector<double>> TimeNewGraphs(client::Connection& connection, Problem problem,
                                                  int count, absl::FunctionRef<void()> after_each);

// Microseconds for each method and problem, by a program that lies beside this one; see peer.cuh.
absl::StatusOr<std::vector<double>> TimePeer(
    const std::string& program, const std::vector<std::pair<std::string, Problem>>& cases);

}  // namespace weft::bench
