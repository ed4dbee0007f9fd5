// Plays a scenario against a daemon, and holds all its answers against the model.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/transport/connection.h"
#include "tests/random/scenario.h"

namespace weft::test {

// How often things happened that the scenarios are meant to bring about.
using Tally = std::map<std::string, int64_t>;

struct Record {
  Tally tally;
  std::set<size_t> programs;  // A hash of each graph that has succeeded, with the right answers.
};

// Of one tenant's workers. Processes may share it.
struct WorkerKills {
  std::atomic<uint64_t> begun = 0;
  std::atomic<uint64_t> noticed = 0;  // By the daemon.
};

// Finds the tenant's worker, calls `first`, kills the worker, and waits until the daemon knows.
// Does none of that if there is no worker. One thread at a time may kill a tenant's workers.
bool KillWorker(client::Connection& connection, WorkerKills& kills,
                absl::FunctionRef<void()> first);

// Throws if the tenant uses more of a device than it may.
void CheckBudgets(const v1::DaemonStatus& status);

// A line for each of the tenant's unfinished jobs, with what it waits for.
std::string DescribeUnfinishedJobs(client::Connection& connection);

// Without `kills` the daemon has no other client. With it, others leave the scenario's stored data
// alone, and count there the tenant's workers that they kill. An error's first line says what kind
// of fault it is.
absl::Status Play(client::Connection& connection, const Scenario& scenario, Record& record,
                  WorkerKills* kills = nullptr);

}  // namespace weft::test
