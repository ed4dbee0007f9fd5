// What a daemon may say of its stored data. After a failure that can be several things, so the
// model keeps every store that agrees with all that the daemon has said so far.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/transport/job_result.h"
#include "tests/random/job.h"

namespace weft::test {

// Each method takes what the daemon said, in the order asked, and fails if it can't be so. An
// error's first line says what kind of fault it is.
class Model {
 public:
  void Declared(const std::string& name, const v1::Layout& layout);
  void Froze(const std::string& name);
  absl::Status Uploaded(const std::string& name, std::string_view bytes,
                        const absl::Status& answer);
  absl::Status Downloaded(const std::string& name, const absl::StatusOr<client::Array>& answer);
  // With no job under way.
  absl::Status Inspected(const v1::DataInfo& answer);

  struct Hazards {
    bool cancelled = false;
    bool worker_killed = false;
  };
  // Returns how many launches it takes with no batching.
  absl::StatusOr<int64_t> Ran(const v1::Graph& graph, const v1::RunOptions& options,
                              Hazards hazards, const client::JobResult& answer);

 private:
  absl::Status Keep(const std::function<absl::Status(Store&)>& agrees);

  std::vector<Store> stores_ = {{}};
};

// The rules of MSIR, which hold at any time.
absl::Status CheckCoherence(const v1::DataInfo& data);

}  // namespace weft::test
