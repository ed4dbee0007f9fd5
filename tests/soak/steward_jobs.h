// The steward's jobs: random programs that save their data at one point, and wait at another.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/transport/job_result.h"
#include "tests/random/generator.h"
#include "tests/random/interpreter.h"
#include "weft/v1/weft.pb.h"

namespace weft::test {

// The bytes of stored data, by name.
using Values = std::map<std::string, std::string>;

class StewardJob {
 public:
  // It is one that succeeds, on `stored` data with these values. It awaits the event `key` once.
  StewardJob(Dice& dice, const Limits& limits, const std::vector<Variable>& stored, Values values,
             const std::string& key);

  v1::SubmitRequest request() const;
  // Whether the emits and outputs are the interpreter's.
  absl::Status Check(const client::JobResult& result) const;
  Values After() const;
  // The whole values that the data has at any point at which the daemon may keep it.
  std::set<std::string> OnTheWay(const std::string& name) const;

 private:
  Store StoreBefore() const;

  std::vector<Variable> stored_;
  Values before_;
  v1::Graph graph_;  // Without its saves, of which the interpreter knows nothing.
  v1::RunOptions options_;
  int saves_at_ = 0;
  Meaning meaning_;
};

}  // namespace weft::test
