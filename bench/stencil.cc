// Times five stencil graphs on Weft and on its peers, and prints a Markdown table.

#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/weft_runner.h"
#include "client/cpp/local_daemon.h"
#include "core/graph/error.h"
#include "server/base/subprocess.h"

namespace weft::bench {
namespace {

constexpr Shape kShapes[] = {{1, 1000}, {8, 125}, {32, 32}, {128, 80}, {1000, 1}};

struct Flags {
  std::string devices = "cuda:0";
  bool no_peers = false;
  std::vector<std::string> disabled_passes;
};

// A figure for each shape; none where the runner failed.
struct Row {
  std::string name;
  std::vector<std::optional<double>> figures;
};

std::string ShapeName(Shape shape) { return absl::StrCat(shape.width, "×", shape.steps); }

Row TimeShapes(const std::string& name, const std::function<absl::StatusOr<double>(Shape)>& time) {
  Row row{name};
  for (Shape shape : kShapes) {
    const absl::StatusOr<double> figure = time(shape);
    std::cerr << name << ", " << ShapeName(shape) << ": "
              << (figure.ok() ? absl::StrCat(*figure, " µs") : figure.status().ToString()) << "\n";
    row.figures.push_back(figure.ok() ? std::optional(*figure) : std::nullopt);
  }
  return row;
}

// `command` starts with a program that lies beside this one.
absl::StatusOr<double> TimePeer(std::vector<std::string> command, Shape shape) {
  command[0] = std::filesystem::read_symlink("/proc/self/exe").replace_filename(command[0]);
  command.push_back(absl::StrCat(shape.width));
  command.push_back(absl::StrCat(shape.steps));
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const UniqueFd from_peer(ends[0]), to_us(ends[1]);
  WEFT_ASSIGN_OR_RETURN(Subprocess peer,
                        Subprocess::Spawn({.argv = command, .output = to_us.get()}));
  if (const Subprocess::Exit exit = peer.Wait(); !exit.ok()) {
    return absl::InternalError(exit.Describe());
  }
  char text[64] = {};
  double microseconds = 0;
  if (read(from_peer.get(), text, sizeof(text) - 1) < 0 || !absl::SimpleAtod(text, &microseconds)) {
    return absl::InternalError("it printed no time");
  }
  return microseconds;
}

Row Speedup(const Row& weft, const Row& peer) {
  Row row{"Weft's speed-up over " + peer.name};
  for (size_t i = 0; i < weft.figures.size(); ++i) {
    const std::optional<double> ours = weft.figures[i], theirs = peer.figures[i];
    row.figures.push_back(ours && theirs ? std::optional(*theirs / *ours) : std::nullopt);
  }
  return row;
}

void PrintRow(const Row& row, std::string_view unit) {
  std::cout << "| " << row.name << " |";
  for (const std::optional<double>& figure : row.figures) {
    std::cout << (figure ? absl::StrFormat(" %.4g%s |", *figure, unit) : " failed |");
  }
  std::cout << "\n";
}

void PrintTable(const std::string& card, const Row& weft, const std::vector<Row>& peers) {
  std::cout << card << ", µs a task\n\n| width × steps |";
  for (Shape shape : kShapes) std::cout << " " << ShapeName(shape) << " |";
  std::cout << "\n|---|";
  for (size_t i = 0; i < std::size(kShapes); ++i) std::cout << "---:|";
  std::cout << "\n";
  for (const Row& peer : peers) PrintRow(peer, "");
  PrintRow(weft, "");
  for (const Row& peer : peers) PrintRow(Speedup(weft, peer), "×");
}

struct WeftResult {
  v1::DaemonStatus::Device device;
  Row row;
};

// The daemon is gone on return, so the peers have the card to themselves.
absl::StatusOr<WeftResult> RunWeft(const Flags& flags) {
  WEFT_ASSIGN_OR_RETURN(const auto daemon, client::LocalDaemon::Start({.devices = flags.devices}));
  client::Connection connection(daemon->address());
  WEFT_ASSIGN_OR_RETURN(const v1::DaemonStatus status, connection.GetStatus());
  v1::RunOptions options;
  std::string name = "Weft";
  for (const std::string& pass : flags.disabled_passes) {
    options.add_disabled_passes(pass);
    absl::StrAppend(&name, ", no ", pass);
  }
  return WeftResult{status.devices(0), TimeShapes(name, [&](Shape shape) {
                      return TimeWeft(connection, shape, options);
                    })};
}

std::vector<Row> RunPeers() {
  return {
      TimeShapes("hand-built CUDA graph",
                 [](Shape shape) { return TimePeer({"stencil_graph"}, shape); }),
      TimeShapes("CUDASTF, graph replayed",
                 [](Shape shape) { return TimePeer({"stencil_stf", "replay"}, shape); }),
      TimeShapes("CUDASTF, tasks submitted again",
                 [](Shape shape) { return TimePeer({"stencil_stf", "resubmit"}, shape); }),
  };
}

bool Complete(const Row& row) {
  return std::count(row.figures.begin(), row.figures.end(), std::nullopt) == 0;
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Times stencil graphs on Weft, a hand-built CUDA graph and CUDASTF.");
  app.add_option("--devices", flags.devices, "Weft's devices; with cpu, the peers don't run")
      ->capture_default_str();
  app.add_flag("--no-peers", flags.no_peers, "Time Weft alone");
  app.add_option("--disable-pass", flags.disabled_passes, "A pass for Weft to leave out");
  CLI11_PARSE(app, argc, argv);

  const absl::StatusOr<WeftResult> weft = RunWeft(flags);
  if (!weft.ok()) {
    std::cerr << "stencil: " << weft.status().message() << "\n";
    return 1;
  }
  std::vector<Row> peers;
  if (!flags.no_peers && weft->device.backend() == "cuda") peers = RunPeers();
  PrintTable(weft->device.name(), weft->row, peers);
  return Complete(weft->row) && std::all_of(peers.begin(), peers.end(), Complete) ? 0 : 1;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv); }
