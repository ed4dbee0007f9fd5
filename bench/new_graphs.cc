// Graphs that are run once: the time from listing the tasks to having the result at the client.
//
// They are stencils of problem.h, whose kernel is compiled and whose data is on the device. Each is
// new to the daemon, and its answer is checked. The client writes the request's bytes itself, as
// the Python client does, and that is timed too. One row lists its tasks through the public C++
// library.
//
// - For 10,240 tasks a figure is the median of three graphs, beside the faster of CUDASTF's back
//   ends; see stencil_stf.cu.
// - The large graphs are 1,000 wide. The two sizes take turns, each graph on a daemon of its own,
//   and the figures are those of the median time of three. Memory is what the daemon and its worker
//   have gained in resident size: while they hold the graph and its plan, and at the most.

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "bench/library_runner.h"
#include "bench/rows.h"
#include "bench/runner_main.h"
#include "bench/weft_runner.h"
#include "client/transport/local_daemon.h"
#include "core/graph/error.h"

namespace weft::bench {
namespace {

// A field of /proc/PID/status, summed over a process and all that descend from it.
double Bytes(const std::string& pid, std::string_view field) {
  const std::filesystem::path directory = "/proc/" + pid;
  double bytes = 0;
  std::ifstream status(directory / "status");
  for (std::string word; status >> word;) {
    if (word == field && status >> bytes) bytes *= 1024;
  }
  std::error_code gone;
  for (const auto& thread : std::filesystem::directory_iterator(directory / "task", gone)) {
    std::ifstream children(thread.path() / "children");
    for (std::string child; children >> child;) bytes += Bytes(child, field);
  }
  return bytes;
}

struct Cost {
  double microseconds = 0;
  double held_bytes = 0;
  double peak_bytes = 0;
};

double Median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

absl::StatusOr<double> ThroughTheLibrary(const std::string& devices, const Problem& problem) {
  WEFT_ASSIGN_OR_RETURN(const auto daemon, client::LocalDaemon::Start({.devices = devices}));
  WEFT_ASSIGN_OR_RETURN(const std::vector<double> times,
                        TimeNewLibraryGraphs(daemon->address(), problem, 3));
  std::cerr << problem.Text() << " " << Median(times) << " µs through libweft\n";
  return Median(times);
}

absl::StatusOr<Cost> CostOf(const std::string& devices, const Problem& problem, int graphs) {
  // A spare worker that started meanwhile would count as the graph's memory.
  WEFT_ASSIGN_OR_RETURN(
      const auto daemon,
      client::LocalDaemon::Start({.devices = devices, .flags = {"--spare-workers", "0"}}));
  client::Connection connection(daemon->address());
  const std::string pid = absl::StrCat(daemon->pid());
  Cost before;
  const auto note = [&](Cost& cost) {
    cost.held_bytes = Bytes(pid, "VmRSS:") - before.held_bytes;
    cost.peak_bytes = Bytes(pid, "VmHWM:") - before.held_bytes;
  };
  WEFT_RETURN_IF_ERROR(
      TimeNewGraphs(connection, {problem.width, 4}, 1, [&] { note(before); }).status());
  Cost cost;
  WEFT_ASSIGN_OR_RETURN(std::vector<double> times,
                        TimeNewGraphs(connection, problem, graphs, [&] { note(cost); }));
  cost.microseconds = Median(std::move(times));
  std::cerr << problem.Text() << " " << cost.microseconds << " µs\n";
  return cost;
}

absl::Status Run(const std::string& devices, bool quick) {
  const Problem first = {128, 80};
  WEFT_ASSIGN_OR_RETURN(const Cost ours, CostOf(devices, first, 3));
  WEFT_ASSIGN_OR_RETURN(const double by_library, ThroughTheLibrary(devices, first));

  const int steps = quick ? 10 : 100;
  std::array<Cost, 3> smalls, larges;
  for (size_t round = 0; round < smalls.size(); ++round) {
    WEFT_ASSIGN_OR_RETURN(smalls[round], CostOf(devices, {1000, steps}, 1));
    WEFT_ASSIGN_OR_RETURN(larges[round], CostOf(devices, {1000, 10 * steps}, 1));
  }
  for (auto* costs : {&smalls, &larges}) std::ranges::sort(*costs, {}, &Cost::microseconds);
  const Cost& small = smalls[1];
  const Cost& large = larges[1];
  const double tasks = 10'000.0 * steps;
  const std::string work =
      quick ? "a new graph of 100,000 tasks" : "a new graph of 1,000,000 tasks";
  Row{.work = work,
      .peer = absl::StrCat("one of ", steps, ",000"),
      .unit = "ms",
      .weft = large.microseconds / 1000,
      .peer_value = small.microseconds / 1000}
      .PrintTimesTheTime(12);
  for (const auto& [name, bytes] : {std::pair(": memory held", &Cost::held_bytes),
                                    {": memory at the peak", &Cost::peak_bytes}}) {
    Row{.work = work + name,
        .peer = absl::StrCat("one of ", steps, ",000"),
        .unit = "MiB",
        .weft = large.*bytes / (1 << 20),
        .peer_value = small.*bytes / (1 << 20)}
        .PrintFigure(large.*bytes / tasks, "bytes a task", 1024, "lower");
  }

  if (!devices.starts_with("cuda")) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::vector<double> theirs,
                        TimePeer("stencil_stf", {{"stream", first}, {"graph", first}}));
  Row row{.work = "a graph never seen before, 10,240 tasks: build to result",
          .peer = theirs[0] < theirs[1] ? "CUDASTF, streams" : "CUDASTF, graphs",
          .unit = "ms",
          .weft = ours.microseconds / 1000,
          .peer_value = std::ranges::min(theirs) / 1000};
  row.PrintSpeedUp(4);
  row.work += ", listed through libweft";
  row.weft = by_library / 1000;
  row.PrintSpeedUp(4);
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunnerMain(
      argc, argv,
      {"new_graphs", "Times graphs that Weft has never seen, beside CUDASTF and each other.",
       "A tenth of the large graphs' tasks"},
      weft::bench::Run);
}
