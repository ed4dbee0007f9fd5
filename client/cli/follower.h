#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "client/cli/commands.h"

namespace weft::client {

// Prints one job's events as they come, and at its end its outputs or its error.
class Follower {
 public:
  // Runs or watches the job.
  using Call = std::function<JobResult(const Client&, const JobListener&)>;

  // Throws if the results would have nowhere to go, so that the job doesn't run in vain.
  Follower(Context& context, const JobFlags& flags);

  // `id` is 0 for a new job.
  ExitCode Follow(uint64_t id, const Call& follow);

 private:
  JobResult Listen(const Call& follow);
  std::string Describe(const Client& daemon) const;
  void Print(std::string_view line);
  ExitCode Report(const JobResult& job);

  Context& context_;
  const JobFlags& flags_;
  std::atomic<uint64_t> id_ = 0;
  bool heard_ = true;
};

}  // namespace weft::client
