// What the transport benchmarks share. Any failure ends the program.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/subprocess.h"
#include "bench/transport/work.h"
#include "client/transport/connection.h"
#include "client/transport/local_daemon.h"

namespace weft::bench {

inline void Must(const absl::Status& status) {
  if (!status.ok()) Expect(false, status.ToString().c_str());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// [--quick] [--devices LIST] [PART]...
struct Flags {
  Flags(int argc, char** argv);
  bool Wants(std::string_view part) const;
  bool cuda() const { return devices.starts_with("cuda"); }

  bool quick = false;
  std::string devices = "cuda:0";
  std::vector<std::string> parts;  // None for all.
};

// From the text format.
v1::Graph ParseGraph(const std::string& text);

// The numbers that in_process prints.
std::vector<double> TimeInProcess(std::string_view work, uint64_t number);

class BareServer {
 public:
  explicit BareServer(uint64_t download_bytes);
  client::Connection Connect() const;

 private:
  const client::TempDirectory directory_;
  const std::string address_;
  const Subprocess process_;
};

// For a peer that needs a GPU where there is none. Its row then has only Weft's value.
constexpr double kNoPeer = 0;

// One line for bench/run.py. A target of 0 is none.
void PrintLatency(std::string_view work, std::string_view peer, double weft_us, double peer_us,
                  double target);
void PrintBandwidth(std::string_view work, std::string_view peer, uint64_t bytes, double weft_us,
                    double peer_us);

}  // namespace weft::bench
