// Graphs of tiny tasks that are run again and again, beside hand-written CUDA graphs.
//
// A task is one block of 128 threads that reads three 512-byte arrays and writes one; problem.h has
// the patterns. Every runner compiles the same kernels, and starts with its data on the device.
// Weft is timed at a client in another process than the daemon, and a peer in its own. A batch is
// about 20 ms of runs, sent back to back and then awaited; a figure is the median of five batches,
// and counts only if all the arrays then equal the host's.
//
// - The hand-built graph has a node for each task, and only the edges that it needs.
// - The best hand-batched launches are the fastest of stencil_graph.cu's other three methods.
// - A run of 1000×1 doesn't read what the last wrote, so its answer can't show that all ran. Each
//   job's own success does.
// - With a new parameter and input, the 32 tasks of the first step take them, and the peer sets
//   just those nodes.
// - For METG each task does so many dependent multiplications. Efficiency is a task's own time,
//   from the largest tasks on the faster runner, over the time of a step. METG is the time of a
//   step where that is one half, interpolated.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "bench/rows.h"
#include "bench/runner_main.h"
#include "bench/weft_runner.h"
#include "client/transport/local_daemon.h"
#include "core/graph/error.h"

namespace weft::bench {
namespace {

using Passes = std::vector<std::string>;

constexpr char kGraph[] = "hand-built CUDA graph";
constexpr const char* kBatchedMethods[] = {"levels", "overlapped", "whole"};

struct Case {
  std::string name;
  Problem problem;
  double target = 0;
};

std::vector<Case> Stencils() {
  std::vector<Case> cases = {{"", {1, 1000}, 3},
                             {"", {8, 125}, 1.5},
                             {"", {32, 32}, 4},
                             {"", {128, 80}, 15},
                             {"", {1000, 1}, 30}};
  for (Case& one : cases)
    one.name = absl::StrCat("stencil ", one.problem.width, "×", one.problem.steps);
  return cases;
}

std::vector<Case> Patterns() {
  return {{"FFT 32×32, 8 kernels mixed", {32, 32, Pattern::kFft}, 2},
          {"tree 32×32, 8 kernels mixed", {32, 32, Pattern::kTree}, 2},
          {"sweep 32×64, 8 kernels mixed", {32, 64, Pattern::kSweep}, 2},
          {"random 32×32, 8 kernels mixed", {32, 32, Pattern::kRandom}, 2}};
}

const Case kChanging = {"stencil 32×32, a new parameter and input at each run",
                        {.width = 32, .steps = 32, .changing = 1},
                        3};

std::vector<Problem> BusyProblems(bool quick) {
  std::vector<Problem> problems;
  for (int rounds = 32; rounds <= (quick ? 64 : 1 << 16); rounds *= 2) {
    problems.push_back({.width = 128, .steps = quick ? 2 : 40, .rounds = rounds});
  }
  return problems;
}

const std::vector<Passes> kPassesLeftOut = {
    {"chain"}, {"batch"}, {"batch", "chain"}, {"batch", "chain", "prune"}};

// Microseconds a run, by method and problem. Weft's methods are the passes that it leaves out.
class Times {
 public:
  absl::Status AddWeft(client::Connection& connection, const Problem& problem,
                       const Passes& off = {}) {
    WEFT_ASSIGN_OR_RETURN(const double time, TimeWeft(connection, problem, off));
    Add(absl::StrJoin(off, " "), problem, time);
    return absl::OkStatus();
  }

  absl::Status AddPeer(const std::vector<std::pair<std::string, Problem>>& cases) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<double> times, TimePeer("stencil_graph", cases));
    for (size_t at = 0; at < cases.size(); ++at) Add(cases[at].first, cases[at].second, times[at]);
    return absl::OkStatus();
  }

  double Of(const std::string& method, const Problem& problem) const {
    return times_.at({method, problem.Text()});
  }
  double OfWeft(const Problem& problem, const Passes& off = {}) const {
    return Of(absl::StrJoin(off, " "), problem);
  }

 private:
  void Add(const std::string& method, const Problem& problem, double time) {
    std::cerr << problem.Text() << " [" << method << "] " << time << " µs a run\n";
    times_[{method, problem.Text()}] = time;
  }

  std::map<std::pair<std::string, std::string>, double> times_;
};

Row PerTask(const Case& one, std::string peer, double weft, double peer_value) {
  const auto tasks = static_cast<double>(one.problem.Tasks().size());
  return {.work = one.name,
          .peer = std::move(peer),
          .unit = "us a task",
          .weft = weft / tasks,
          .peer_value = peer_value / tasks};
}

// `steps` has the time of a step for each of `tasks`.
double Metg(const std::vector<double>& tasks, const std::vector<double>& steps) {
  size_t at = tasks.size() - 1;
  while (at > 0 && tasks[at - 1] / steps[at - 1] >= 0.5) --at;
  if (at == 0) return steps.front();
  const double below = tasks[at - 1] / steps[at - 1];
  const double share = std::min(1.0, (0.5 - below) / (tasks[at] / steps[at] - below));
  return 2 * std::lerp(tasks[at - 1], tasks[at], share);
}

void PrintMetg(const std::vector<Problem>& problems, const Times& times) {
  std::vector<double> ours;
  std::vector<double> theirs;
  for (const Problem& problem : problems) {
    ours.push_back(times.OfWeft(problem) / problem.steps);
    theirs.push_back(times.Of("nodes", problem) / problem.steps);
  }
  const double round = std::min(ours.back(), theirs.back()) / problems.back().rounds;
  std::vector<double> tasks;
  for (size_t at = 0; at < problems.size(); ++at) {
    const double task = tasks.emplace_back(round * problems[at].rounds);
    Row{"metg",          absl::StrFormat("tasks of %.3g us", task),
        kGraph,          "efficiency",
        task / ours[at], task / theirs[at]}
        .Print(absl::StrCat(R"("task_us": )", task));
  }
  Row{.work = "smallest task at 50% efficiency (METG), 128-wide stencil",
      .peer = kGraph,
      .weft = Metg(tasks, ours),
      .peer_value = Metg(tasks, theirs)}
      .PrintSpeedUp(10, "times smaller");
}

absl::Status Run(const std::string& devices, bool quick) {
  std::vector<Case> cases = Stencils();
  for (const Case& one : Patterns()) cases.push_back(one);
  cases.push_back(kChanging);
  const std::vector<Case> for_passes =
      quick ? std::vector<Case>() : std::vector{cases[0], cases[2], cases[8]};
  const std::vector<Problem> busy = BusyProblems(quick);

  Times times;
  {
    // The daemon goes before the peers start, so they have the card to themselves.
    WEFT_ASSIGN_OR_RETURN(const auto daemon, client::LocalDaemon::Start({.devices = devices}));
    client::Connection connection(daemon->address());
    for (const Case& one : cases) WEFT_RETURN_IF_ERROR(times.AddWeft(connection, one.problem));
    for (const Problem& problem : busy) WEFT_RETURN_IF_ERROR(times.AddWeft(connection, problem));
    for (const Case& one : for_passes) {
      for (const Passes& off : kPassesLeftOut)
        WEFT_RETURN_IF_ERROR(times.AddWeft(connection, one.problem, off));
    }
  }
  for (const Case& one : for_passes) {
    for (const Passes& off : kPassesLeftOut) {
      Row row = PerTask(one, "Weft without " + absl::StrJoin(off, ", "), times.OfWeft(one.problem),
                        times.OfWeft(one.problem, off));
      row.table = "passes";
      row.PrintSpeedUp(0);
    }
  }
  if (!devices.starts_with("cuda")) return absl::OkStatus();

  std::vector<std::pair<std::string, Problem>> peers;
  for (const Case& one : cases) peers.emplace_back("nodes", one.problem);
  for (const Problem& problem : busy) peers.emplace_back("nodes", problem);
  for (const Case& one : Stencils()) {
    for (const char* method : kBatchedMethods) peers.emplace_back(method, one.problem);
  }
  WEFT_RETURN_IF_ERROR(times.AddPeer(peers));
  for (const Case& one : cases) {
    PerTask(one, absl::StrCat(kGraph, one.problem.changing != 0 ? " with node setters" : ""),
            times.OfWeft(one.problem), times.Of("nodes", one.problem))
        .PrintSpeedUp(one.target);
  }
  for (const Case& one : Stencils()) {
    const auto time_of = [&](const char* method) { return times.Of(method, one.problem); };
    const char* best = std::ranges::min(kBatchedMethods, {}, time_of);
    PerTask(one, absl::StrCat("best hand-batched launches (", best, ")"), times.OfWeft(one.problem),
            time_of(best))
        .PrintTimesTheTime(1.5);
  }
  PrintMetg(busy, times);
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunnerMain(
      argc, argv,
      {"stencil", "Times graphs of tiny tasks on Weft and as hand-written CUDA graphs.",
       "Leave out the passes' table and the large tasks"},
      weft::bench::Run);
}
