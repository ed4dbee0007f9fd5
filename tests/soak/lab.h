// A private daemon with several tenants, and what every trial asks of it.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/transport/connection.h"
#include "client/transport/local_daemon.h"
#include "tests/random/player.h"
#include "tests/soak/gauges.h"
#include "tests/soak/trials.h"

namespace weft::test {

class Lab {
 public:
  // Each tenant is given by its entry in the config, without the braces.
  Lab(const SoakFlags& flags, const std::vector<std::string>& tenants, bool keeps_state = false);

  const std::filesystem::path& directory() const { return directory_.path(); }
  std::string address() const { return daemon_->address(); }
  pid_t pid() const { return daemon_->pid(); }
  int devices() const { return devices_; }
  const std::string& token(int tenant) const { return tokens_[tenant]; }
  client::Connection& connection(int tenant) { return connections_[tenant]; }

  // Waits for the daemon to end, and returns its exit code, or 128 + N after signal N.
  int AwaitExit();
  // Starts the next daemon on the same state, with new connections.
  void StartAgain();

  // Does `first` for each tenant, several at a time, and then fills its history of jobs.
  void WarmUp(absl::FunctionRef<void(int tenant)> first);

  Gauges& gauges() { return gauges_; }
  // `spared` are the tenants whose workers are never killed, and so must not grow either.
  void Sample(std::span<const int> spared = {});

  std::string DescribeUnfinishedJobs();

  // Once the clients have gone: judges what they left behind and the gauges, and ends the daemon.
  void Close(std::span<const WorkerKills> kills, Report& report);

 private:
  void Connect();
  std::string Leftovers();
  void JudgeExit(Report& report);

  const bool sanitized_;
  const client::TempDirectory directory_;
  client::LocalDaemon::Options options_;
  std::unique_ptr<client::LocalDaemon> daemon_;
  int devices_ = 0;
  bool on_cuda_ = false;
  pid_t device_manager_ = 0;
  std::vector<std::string> tokens_;
  std::deque<client::Connection> connections_;
  Gauges gauges_;
  size_t samples_ = 0;
  double descriptors_at_rest_ = 0;
};

}  // namespace weft::test
