#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "client/transport/connection.h"

namespace weft::test {

// A stream of runs, whose events are read as they come. Waiting throws if the stream breaks.
class Pipeline {
 public:
  explicit Pipeline(client::Connection& connection);
  ~Pipeline();

  // Returns its number, which is also its tag.
  size_t Send(uint64_t graph_id, v1::RunOptions options);
  // Whatever is asked of the daemon after this comes after them. Returns the last one's job id.
  uint64_t WaitUntilAllAccepted();
  const client::JobResult& WaitFor(size_t run);

 private:
  struct Run {
    client::JobGatherer gatherer;
    bool accepted = false;
    bool finished = false;
    uint64_t job_id = 0;
  };

  void Read();
  Run& WaitFor(size_t run, bool Run::* flag);

  const std::unique_ptr<client::RunStream> stream_;
  absl::Mutex mutex_;  // Guards the next two.
  std::deque<Run> runs_;
  bool broken_ = false;
  std::jthread reader_;
};

}  // namespace weft::test
